//! The certificate that the broker presents.

use felix_fila_tls::{Identity, ServerTls};

use crate::config::{self, Config};
use crate::error::Error;

/// The development identity of the broker that `config` describes, made if there is none yet.
pub fn identity(config: &Config) -> Result<Identity, Error> {
    let ip = Some(config.quic_bind.ip()).filter(|ip| !ip.is_unspecified());
    let given = config.advertise_addr.iter().chain(&config.external_addr);
    let mut names: Vec<_> = given.map(|addr| addr.host.clone()).collect();
    names.extend(ip.map(|ip| ip.to_string()).into_iter().chain([config::host_name()]));
    Identity::development(&config.state_path(), &names).map_err(Error::State)
}

/// The configured certificate, or else the development one.
pub(crate) fn tls(config: &Config) -> Result<ServerTls, Error> {
    let client_ca = config.tls_client_ca_file.as_deref();
    let loaded = match config.tls_cert_file.as_deref().zip(config.tls_key_file.as_deref()) {
        Some((cert, key)) => ServerTls::load(cert, key, client_ca),
        None => ServerTls::fixed(identity(config)?.certified()?, client_ca),
    };
    Ok(loaded?)
}
