//! Addresses: one to listen on, resolved at once, and one to hand to others, left as written.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};

use crate::{Json, Value};

const FORM: &str =
    "expected HOST:PORT, such as \"0.0.0.0:5000\", \"[::1]:5000\" or \"localhost:5000\"";

/// A host name or IP address with a port, resolved by whoever connects to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// The name or address, without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Value for HostPort {
    fn kind() -> String {
        "address".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or(FORM)?;
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if !host.is_empty() && host.chars().all(in_name) => host,
            _ => return Err(FORM.into()),
        };
        let port = port.parse().map_err(|_| format!("{FORM}, with a port up to 65535"))?;
        Ok(Self { host: host.into(), port })
    }

    fn show(&self) -> Json {
        self.to_string().into()
    }
}

/// A name is resolved, to IPv4 if it has both kinds. `:5000` is every IPv4 interface.
impl Value for SocketAddr {
    fn kind() -> String {
        HostPort::kind()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let any_host = if text.starts_with(':') { "0.0.0.0" } else { "" };
        if let Ok(address) = format!("{any_host}{text}").parse() {
            return Ok(address);
        }
        let HostPort { host, port } = HostPort::parse(text)?;
        // The resolver would read "127.1" or "010.0.0.1" by rules that few people mean.
        if host.bytes().all(|b| b.is_ascii_digit() || b == b'.') {
            return Err(format!("{host} is not an IP address"));
        }
        let found = (host.as_str(), port).to_socket_addrs();
        let found = found.map_err(|error| format!("cannot resolve {host}: {error}"))?;
        found.min_by_key(Self::is_ipv6).ok_or_else(|| format!("{host} has no address"))
    }

    fn show(&self) -> Json {
        self.to_string().into()
    }
}
