//! `fila auth`: API keys and their grants.

use anyhow::Result;
use clap::Subcommand;
use felix_fila::fila::KeySummary;
use felix_fila_cli::{note, print, table};
use humantime::format_rfc3339_seconds;
use serde_json::{Value, json};

use super::Connection;

const GRANTS: &str = "\
Grants:
  produce:QUEUES   enqueue
  consume:QUEUES   consume, ack and nack
  admin:QUEUES     create, change, inspect and delete; admin:* also manages the server and its keys
  throttle:NAMES   declare or set throttles
  config:KEYS      read and change the runtime store
  metrics:NAMES    see those queues and throttles by name in /metrics

Examples:
  fila auth create mailer --grant consume:emails --grant throttle:smtp
  fila auth create celery --sqs --grant 'produce:celery*' --grant 'consume:celery*'
  fila auth create billing.example.com --certificate --grant 'produce:billing.*'";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a key and print its secret, which is never shown again
    #[command(after_help = GRANTS)]
    Create {
        /// What the key is for
        name: String,
        /// Something that it may do; repeat for more
        #[arg(long = "grant", value_name = "KIND:PATTERN")]
        grants: Vec<String>,
        /// Make no secret: the key stands for the client certificates that bear NAME
        #[arg(long)]
        certificate: bool,
        /// Make credentials for SQS clients, printed as the variables that AWS SDKs read
        #[arg(long, conflicts_with = "certificate")]
        sqs: bool,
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
    /// Add to a key's grants, or take some away
    #[command(after_help = GRANTS)]
    Grant {
        /// The key's id
        id: String,
        /// What it may now do as well
        #[arg(value_name = "KIND:PATTERN", required_unless_present_any = ["flagged", "remove"])]
        grants: Vec<String>,
        /// The same, as `create` takes it
        #[arg(long = "grant", value_name = "KIND:PATTERN")]
        flagged: Vec<String>,
        /// A grant to take away, spelled as `fila auth list` shows it
        #[arg(long, value_name = "KIND:PATTERN")]
        remove: Vec<String>,
    },
    /// Delete a key, and close its connections
    Revoke {
        /// The key's id
        id: String,
    },
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let admin = connection.admin().await?;
        let output = match self {
            Self::Create { name, grants, certificate: true, json, .. } => {
                let id = admin.create_certificate_key(&name, grants).await?;
                match json {
                    true => json!({ "id": id, "secret": null }).to_string(),
                    false => format!("created key {id}"),
                }
            }
            Self::Create { name, grants, sqs, json, .. } => {
                let key = match sqs {
                    true => admin.create_sqs_key(&name, grants).await?,
                    false => admin.create_key(&name, grants).await?,
                };
                if json {
                    json!({ "id": key.id, "secret": key.secret() }).to_string()
                } else {
                    note(format_args!("created key {}; its secret is shown only now", key.id));
                    let (id, secret) = (&key.id, key.secret());
                    match sqs {
                        true => format!("AWS_ACCESS_KEY_ID={id}\nAWS_SECRET_ACCESS_KEY={secret}"),
                        false => secret.to_owned(),
                    }
                }
            }
            Self::List { json: true } => {
                admin.list_keys().await?.into_iter().map(object).collect::<Value>().to_string()
            }
            Self::List { .. } => {
                let rows = admin.list_keys().await?.into_iter().map(row);
                return Ok(print(table(["ID", "NAME", "TYPE", "CREATED", "GRANTS"], rows))?);
            }
            Self::Grant { id, grants, flagged, remove } => {
                // Adding comes first, so that swapping a grant for a narrower one ends no consumer
                // that the narrower one covers.
                admin.grant(&id, grants.into_iter().chain(flagged)).await?;
                if !remove.is_empty() {
                    admin.remove_grants(&id, remove).await?;
                }
                format!("changed the grants of key {id}")
            }
            Self::Revoke { id } => {
                admin.revoke_key(&id).await?;
                format!("revoked key {id}")
            }
        };
        Ok(print(output + "\n")?)
    }
}

fn row(key: KeySummary) -> [String; 5] {
    let kind = match (key.certificate, key.sqs) {
        (true, _) => "certificate",
        (_, true) => "sqs",
        _ => "secret",
    };
    let created = format_rfc3339_seconds(key.created_at).to_string();
    [key.id, key.name, kind.into(), created, key.grants.join(" ")]
}

fn object(key: KeySummary) -> Value {
    json!({
        "id": key.id,
        "name": key.name,
        "certificate": key.certificate,
        "sqs": key.sqs,
        "grants": key.grants,
        "created_at": super::show::unix_millis(key.created_at),
    })
}
