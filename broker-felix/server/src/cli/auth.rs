//! `felix auth`, which edits the key file and signs tokens. A running broker follows that file.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::Subcommand;
use felix_fila_auth::{Credential, Grant, Key};
use felix_fila_cli::{note, parse_duration, print, table};
use felix_fila_config::Env;
use felix_server::{key_file, tokens};
use serde_json::{Value, json};

const GRANTS: &str = "\
Grants:
  publish:STREAMS     publish to them
  subscribe:STREAMS   subscribe to them, or to a pattern within them
  group:NAMES         join those groups of subscribers
  cache:KEYS          put, get and delete
  config:KEYS         read and change the runtime store
  admin:*             stats

Examples:
  felix auth create feed --grant 'publish:prices.>'
  felix auth create web.example.com --certificate --grant 'subscribe:prices.*'";

#[derive(Debug, clap::Args)]
pub(super) struct Auth {
    /// The key file [default: the broker's auth_keys_file]
    #[arg(long, global = true, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Use this configuration file instead of looking for one
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const TOKEN_EXAMPLES: &str = "\
Examples:
  felix auth token --grant 'subscribe:user.42.>' --ttl 10m";

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Keys(KeyCommand),
    /// Sign a token with the broker's auth_token_secret, as an application's backend would
    #[command(after_help = TOKEN_EXAMPLES)]
    Token {
        /// Something that it may publish to, subscribe to or cache; repeat for more
        #[arg(long = "grant", value_name = "KIND:PATTERN", required = true)]
        grants: Vec<Grant>,
        /// How long it lasts
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
        ttl: Duration,
        /// Whom it is for, as the audit log will say
        #[arg(long, value_name = "NAME")]
        subject: Option<String>,
    },
}

#[derive(Debug, Subcommand)]
enum KeyCommand {
    /// Make a key and print its secret, which is never shown again
    #[command(after_help = GRANTS)]
    Create {
        /// What the key is for
        name: String,
        /// Something that it may do; repeat for more
        #[arg(long = "grant", value_name = "KIND:PATTERN")]
        grants: Vec<Grant>,
        /// Make no secret: the key stands for the client certificates that bear NAME
        #[arg(long)]
        certificate: bool,
        /// Print its id and secret as JSON
        #[arg(long)]
        json: bool,
    },
    /// List the keys and their grants
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Change a key's grants
    #[command(after_help = GRANTS)]
    Grant {
        /// The key's id
        id: String,
        /// What it may now do as well
        #[arg(value_name = "KIND:PATTERN", required_unless_present_any = ["flagged", "remove"])]
        grants: Vec<Grant>,
        /// The same, as `create` takes it
        #[arg(long = "grant", value_name = "KIND:PATTERN")]
        flagged: Vec<Grant>,
        /// A grant to take away, with the subscriptions that rest on it
        #[arg(long, value_name = "KIND:PATTERN")]
        remove: Vec<Grant>,
    },
    /// Delete a key, which closes its connections
    Revoke {
        /// The key's id
        id: String,
    },
}

impl Auth {
    pub(super) fn run(self) -> Result<()> {
        let config =
            || super::serve::load(&Env::process(), self.config.as_deref()).map(|it| it.config);
        let missing = "there is no key file; set auth_keys_file, or give --file";
        match (self.command, self.file) {
            (Command::Token { grants, ttl, subject }, _) => {
                Ok(print(tokens::sign(&config()?, subject, &grants, ttl)? + "\n")?)
            }
            (Command::Keys(command), Some(file)) => command.run(file),
            (Command::Keys(command), None) => {
                command.run(config()?.auth_keys_file.context(missing)?)
            }
        }
    }
}

impl KeyCommand {
    fn run(self, file: PathBuf) -> Result<()> {
        let output = match self {
            Self::Create { name, grants, certificate, json } => {
                create(&file, &name, grants, certificate, json)?
            }
            Self::List { json: true } => {
                key_file::read(&file)?.iter().map(object).collect::<Value>().to_string()
            }
            Self::List { json: false } => {
                let rows = key_file::read(&file)?.into_iter().map(row);
                return Ok(print(table(["ID", "NAME", "TYPE", "CREATED", "GRANTS"], rows))?);
            }
            Self::Grant { id, grants, flagged, remove } => key_file::edit(&file, |keys| {
                let index = find(keys, &id)?;
                keys[index].regrant(&[grants, flagged].concat(), &remove)?;
                Ok(format!("changed the grants of key {id}"))
            })?,
            Self::Revoke { id } => key_file::edit(&file, |keys| {
                keys.remove(find(keys, &id)?);
                Ok(format!("revoked key {id}"))
            })?,
        };
        Ok(print(output + "\n")?)
    }
}

fn create(
    file: &Path,
    name: &str,
    grants: Vec<Grant>,
    certificate: bool,
    json: bool,
) -> Result<String> {
    let now_ms = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
    let (key, secret) = match certificate {
        true => (Key::for_certificate(name, name, grants, now_ms)?, None),
        false => Key::mint(name, grants, now_ms).map(|(key, secret)| (key, Some(secret)))?,
    };
    let id = key.id.clone();
    key_file::edit(file, |keys| {
        keys.push(key);
        Ok(())
    })?;
    Ok(match secret.as_ref().map(|secret| secret.expose()) {
        secret if json => json!({ "id": id, "secret": secret }).to_string(),
        Some(secret) => {
            note(format_args!("created key {id}; its secret is shown only now"));
            secret.into()
        }
        None => format!("created key {id}"),
    })
}

/// The error leaves `id` out, in case a secret was given for it.
fn find(keys: &[Key], id: &str) -> Result<usize> {
    let found = keys.iter().position(|key| key.id == id.trim());
    found.context("no key has that id; `felix auth list` shows them")
}

fn row(key: Key) -> [String; 5] {
    /// The last moment that RFC 3339 can show.
    const LAST_MS: u64 = 253_402_300_799_000;
    let kind = match key.credential {
        Credential::Sha256(_) => "secret",
        Credential::Certificate(_) => "certificate",
        Credential::Sqs(_) => "sqs",
    };
    let created = UNIX_EPOCH + Duration::from_millis(key.created_at_ms.min(LAST_MS));
    let created = humantime::format_rfc3339_seconds(created).to_string();
    let grants: Vec<_> = key.grants.iter().map(Grant::to_string).collect();
    [key.id, key.name, kind.into(), created, grants.join(" ")]
}

fn object(key: &Key) -> Value {
    json!({
        "id": key.id,
        "name": key.name,
        "certificate": matches!(key.credential, Credential::Certificate(_)),
        "grants": key.grants,
        "created_at": key.created_at_ms,
    })
}
