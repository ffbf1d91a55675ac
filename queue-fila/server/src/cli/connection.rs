//! The flags that say which broker a client command talks to.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use felix_fila::fila::{Admin, Client, ConnectError, DEFAULT_ADDR};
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
}

impl Connection {
    pub(super) async fn client(&self) -> Result<Client> {
        let connected = Client::builder().addr(&self.addr).timeout(self.timeout).connect().await;
        connected.map_err(|error| match error {
            ConnectError::Unreachable(_) => {
                anyhow!("{error}; start it with `fila serve`, or set --addr or FILA_ADDR")
            }
            ConnectError::Incompatible(_) => anyhow!("{error}; check --addr or FILA_ADDR"),
            other => other.into(),
        })
    }

    pub(super) async fn admin(&self) -> Result<Admin> {
        Ok(self.client().await?.admin())
    }

    /// Keeps these flags out of the help of a command that does not connect.
    pub(super) fn hide(command: clap::Command) -> clap::Command {
        let flags = Self::augment_args(clap::Command::default());
        command.args(flags.get_arguments().map(|flag| flag.clone().hide(true)))
    }
}
