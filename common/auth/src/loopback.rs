//! The rule that keeps other hosts out of a listener that nobody has opened to them.

use std::net::SocketAddr;
use std::sync::Arc;

use felix_fila_config::variable_name;

use crate::audit;

/// Admits only loopback peers. A listener has one while auth is off and its address is the default.
#[derive(Debug, Clone)]
pub struct LoopbackOnly {
    refusal: Remote,
}

/// The refusal of a peer on another host. It names both ways to let that peer in.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Remote(Arc<str>);

impl LoopbackOnly {
    /// The rule for the listener at `addr`, which the setting `addr_key` would name. `auth_key` is
    /// the setting that turns auth on, and the variables of both start with `prefix`.
    pub fn new(prefix: &str, auth_key: &str, addr_key: &str, addr: SocketAddr) -> Self {
        let [auth_variable, addr_variable] =
            [auth_key, addr_key].map(|key| variable_name(prefix, key));
        let message = format!(
            "auth is off, so this listener serves only loopback peers; on the server, turn keys on \
             with {auth_key} ({auth_variable}=true), or let everyone in by naming the address in \
             {addr_key} ({addr_variable}={addr})"
        );
        Self { refusal: Remote(message.into()) }
    }

    /// Logs the rule, for whoever starts the server.
    pub fn announce(&self) {
        tracing::info!("{}", self.refusal);
    }

    /// Refuses `peer`, and logs that, unless it is on loopback.
    pub fn check(&self, peer: SocketAddr) -> Result<(), Remote> {
        // An IPv6 socket shows an IPv4 peer as `::ffff:127.0.0.1`.
        if peer.ip().to_canonical().is_loopback() { Ok(()) } else { Err(self.refuse(peer)) }
    }

    /// Logs and gives the refusal of a `peer` that speaks for another host, as a proxy does.
    pub fn refuse(&self, peer: SocketAddr) -> Remote {
        audit::refused(None, peer, "connect", &self.refusal);
        self.refusal.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_loopback_is_let_in_and_nothing_else() {
        let rule = LoopbackOnly::new("A_", "auth.on", "web.addr", ([0, 0, 0, 0], 80).into());
        let check = |host: &str| rule.check(format!("{host}:1").parse().unwrap());
        for host in ["127.0.0.1", "127.9.8.7", "[::1]", "[::ffff:127.0.0.1]"] {
            assert_eq!(check(host), Ok(()), "{host}");
        }
        for host in ["10.0.0.1", "0.0.0.0", "[::]", "[fe80::1]", "[::ffff:10.0.0.1]", "[::7f00:1]"]
        {
            let why = check(host).unwrap_err().to_string();
            assert!(why.contains("auth.on (A_AUTH_ON=true)"), "{why}");
            assert!(why.contains("web.addr (A_WEB_ADDR=0.0.0.0:80)"), "{why}");
        }
    }
}
