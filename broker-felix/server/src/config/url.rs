//! The address of an HTTP server.

use std::fmt;

use felix_fila_config::{HostPort, Json, Value};

/// `http://` or `https://`, a host and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseUrl {
    pub(crate) tls: bool,
    pub(crate) addr: HostPort,
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.addr)
    }
}

impl Value for BaseUrl {
    fn kind() -> String {
        "URL".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("{why}; write it like \"http://localhost:5556\"");
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (tls, port) = match scheme.to_lowercase().as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(refuse("must start with http:// or https://")),
        };
        let rest = rest.trim_end_matches('/');
        if rest.contains(['/', '?', '#']) {
            return Err(refuse("must have no path"));
        }
        let addr = HostPort::parse(rest).or_else(|_| HostPort::parse(&format!("{rest}:{port}")));
        Ok(Self { tls, addr: addr.map_err(|_| refuse("has no valid host and port"))? })
    }

    fn show(&self) -> Json {
        self.to_string().into()
    }
}
