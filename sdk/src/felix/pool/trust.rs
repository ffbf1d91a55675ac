//! The TLS of one connection: whom it trusts, and what it presents.

use std::net::IpAddr;

use felix_fila_config::Env;
use felix_fila_quic as quic;
use felix_fila_tls::{ClientTls, Error, dev};
use felix_fila_wire::felix::ALPN;

use crate::felix::config::Trust;
use crate::felix::{ClientConfig, ConfigError, ConnectError};

/// The TLS for `seed`, whose `host` is at `ip`, and the name that its certificate must have.
pub(super) fn choose<'a>(
    config: &ClientConfig,
    seed: &str,
    host: &'a str,
    ip: IpAddr,
) -> Result<(quinn::ClientConfig, &'a str), ConnectError> {
    let identity = config.credentials.certificate.clone();
    let is_any = host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    let name = if is_any { dev::SERVER_NAME } else { host };
    let (ca, name) = match &config.trust {
        Trust::Custom(_) if identity.is_some() => {
            let why = "a client that brings its own quinn configuration puts its certificate there";
            return Err(ConfigError::new(why).into());
        }
        Trust::Custom(quinn) => return Ok((quinn.clone(), name)),
        Trust::File(path) => (Some(path.clone()), name),
        Trust::Default if ip.to_canonical().is_loopback() => {
            let state_dir = dev::state_dir(&Env::process(), "FELIX_STATE_DIR", "felix");
            (Some(dev::certificate_path(&state_dir)), dev::SERVER_NAME)
        }
        Trust::Default => (None, name),
    };
    let tls = ClientTls { ca, identity };
    match tls.config(Some(ALPN)).and_then(quic::client) {
        Ok(quinn) => Ok((quinn, name)),
        Err(ref error @ (Error::Io { ref path, .. } | Error::Content { ref path, .. }))
            if Some(path) != tls.ca.as_ref() =>
        {
            Err(ConfigError::new(error).into())
        }
        Err(error) => Err(untrusted(config, seed, error.to_string())),
    }
}

pub(super) fn untrusted(config: &ClientConfig, seed: &str, mut reason: String) -> ConnectError {
    if matches!(config.trust, Trust::Default) {
        reason += "; name a file with its CA, or with what `felix cert` prints there, in FELIX_CA \
                   or --ca";
    }
    ConnectError::Untrusted { addr: seed.into(), reason }
}
