//! The flags that say which broker a client command talks to.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::builder::FalseyValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args};
use felix_fila::fila::{Admin, Client, ConnectError, DEFAULT_ADDR};
use felix_fila_auth::Secret;
use felix_fila_cli::parse_duration;

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection", about = None)]
pub(super) struct Connection {
    /// The broker, or several addresses with commas between
    #[arg(long, global = true, env = "FILA_ADDR", default_value = DEFAULT_ADDR)]
    #[arg(value_name = "HOST:PORT")]
    addr: String,
    /// How long a call goes on reconnecting and resending
    #[arg(long, global = true, default_value = "30s", value_parser = parse_duration)]
    #[arg(value_name = "DURATION")]
    timeout: Duration,
    /// The API key. Other users can see a flag, so prefer the variable or the file
    #[arg(
        long,
        global = true,
        env = "FILA_API_KEY",
        hide_env_values = true,
        value_name = "SECRET"
    )]
    #[arg(allow_hyphen_values = true, value_parser = |text: &str| Ok::<_, String>(Secret::new(text)))]
    api_key: Option<Secret>,
    /// A file that holds the API key
    #[arg(long, global = true, env = "FILA_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<OsString>,
    /// Use TLS, and trust the system's CAs
    #[arg(long, global = true, env = "FILA_TLS", value_parser = FalseyValueParser::new())]
    tls: bool,
    /// Use TLS, and trust only the CAs in this PEM file
    #[arg(long, global = true, env = "FILA_CA", value_name = "FILE")]
    ca: Option<OsString>,
    /// The client certificate, as PEM
    #[arg(long, global = true, env = "FILA_CERT", value_name = "FILE")]
    cert: Option<OsString>,
    /// Its private key, as PEM, unless that is in the same file
    #[arg(long, global = true, env = "FILA_CERT_KEY", value_name = "FILE")]
    cert_key: Option<OsString>,
}

impl Connection {
    pub(super) async fn client(&self) -> Result<Client> {
        let mut builder = Client::builder().addr(&self.addr).timeout(self.timeout);
        let api_key = self.api_key.as_ref().map(Secret::expose).filter(|key| !key.is_empty());
        match (api_key, given(&self.api_key_file)) {
            (Some(_), Some(_)) => bail!(
                "give --api-key (FILA_API_KEY) or --api-key-file (FILA_API_KEY_FILE), not both"
            ),
            (Some(secret), None) => builder = builder.api_key(secret),
            (None, Some(file)) => builder = builder.api_key_file(file),
            (None, None) => {}
        }
        if self.tls {
            builder = builder.tls();
        }
        if let Some(ca) = given(&self.ca) {
            builder = builder.ca_file(ca);
        }
        match (given(&self.cert), given(&self.cert_key)) {
            (Some(cert), key) => builder = builder.client_cert(cert, key.unwrap_or(cert)),
            (None, Some(_)) => bail!("--cert-key needs --cert, the certificate that it belongs to"),
            (None, None) => {}
        }
        builder.connect().await.map_err(|error| match error {
            ConnectError::Unreachable(_) => {
                anyhow!("{error}; start it with `fila serve`, or set --addr or FILA_ADDR")
            }
            ConnectError::Incompatible(_) => anyhow!("{error}; check --addr or FILA_ADDR"),
            ConnectError::Tls(_) => anyhow!("{error}; check --tls, --ca and --cert"),
            ConnectError::Unauthenticated(_) => anyhow!("{error}; check --api-key or FILA_API_KEY"),
            other => other.into(),
        })
    }

    pub(super) async fn admin(&self) -> Result<Admin> {
        Ok(self.client().await?.admin())
    }

    /// The first of these flags that was typed.
    pub(super) fn typed(matches: &ArgMatches) -> Option<String> {
        let flags = Self::augment_args(clap::Command::default());
        let is_typed = |flag: &&Arg| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        flags.get_arguments().find(is_typed).and_then(Arg::get_long).map(str::to_owned)
    }

    /// Keeps these flags out of the help of a command that does not connect.
    pub(super) fn hide(command: clap::Command) -> clap::Command {
        let flags = Self::augment_args(clap::Command::default());
        command.args(flags.get_arguments().map(|flag| flag.clone().hide(true)))
    }
}

/// An empty variable, as a template leaves one, is not set.
fn given(file: &Option<OsString>) -> Option<&OsString> {
    file.as_ref().filter(|file| !file.is_empty())
}
