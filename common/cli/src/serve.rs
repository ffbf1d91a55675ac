//! The flags of `serve`, and binding its listeners.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use felix_fila_config::{Loaded, Settings, variable_name};

use crate::{OutputError, note, print};

/// Runs the broker.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ServeArgs {
    /// Read this configuration file instead of looking for one
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Validate the configuration and exit
    #[arg(long)]
    pub check: bool,
    /// Print each setting and where it came from, and exit
    #[arg(long)]
    pub print_config: bool,
    /// Print the settings as JSON
    #[arg(long, requires = "print_config")]
    pub json: bool,
}

impl ServeArgs {
    /// Whether the flags ask for a [`report`](Self::report) instead of a running broker.
    pub fn only_reports(&self) -> bool {
        self.check || self.print_config
    }

    /// Answers `--check` or `--print-config` for a configuration that passed every check.
    pub fn report<T: Settings>(&self, loaded: &Loaded<T>) -> Result<(), OutputError> {
        for warning in &loaded.warnings {
            note(format_args!("warning: {warning}"));
        }
        match (self.print_config, self.json) {
            (true, true) => print(format!("{:#}\n", loaded.to_json())),
            (true, false) => print(loaded.to_text()),
            (false, _) => {
                note("the configuration is valid");
                Ok(())
            }
        }
    }
}

/// A listener that could not be bound, and how to move it.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {addr}: {cause}; choose another address with {key} or {variable}")]
pub struct BindError {
    addr: SocketAddr,
    key: String,
    variable: String,
    cause: io::Error,
}

impl BindError {
    /// `key` gave `addr`, and its variable starts with `prefix`.
    pub fn new(addr: SocketAddr, prefix: &str, key: &str, cause: io::Error) -> Self {
        Self { addr, key: key.into(), variable: variable_name(prefix, key), cause }
    }
}

/// Binds the address that `key` gave, ready for `tokio::net::TcpListener::from_std`.
pub fn bind_tcp(addr: SocketAddr, prefix: &str, key: &str) -> Result<TcpListener, BindError> {
    felix_fila_host::tcp::bind(addr).map_err(|cause| BindError::new(addr, prefix, key, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_use_names_the_address_and_the_way_to_move_it() {
        let bind = |addr| bind_tcp(addr, "FILA_", "server.listen_addr");
        let taken = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let addr = taken.local_addr().unwrap();
        let message = bind(addr).unwrap_err().to_string();
        assert!(message.starts_with(&format!("cannot listen on {addr}: Address already in use")));
        assert!(message.ends_with("with server.listen_addr or FILA_SERVER_LISTEN_ADDR"));
    }
}
