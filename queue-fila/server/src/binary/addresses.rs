//! Where clients reach this node, and by which of its addresses one came.

use std::net::{IpAddr, SocketAddr};

use felix_fila_config::{HostPort, Value};
use fila_replication::transport::Addresses;

use crate::config::Config;

/// The addresses of a node whose clients' listener is `bound`. One that has no peers needs none.
pub(crate) fn of(config: &Config, bound: SocketAddr) -> Addresses {
    let among_peers =
        config.cluster.peers.get(config.cluster.node_id).and_then(|own| HostPort::parse(own).ok());
    let guess = among_peers.map(|own| match bound.ip().is_unspecified() {
        true => format!("{}:{}", own.host, bound.port()),
        false => bound.to_string(),
    });
    let [internal, external] = [&config.server.advertise_addr, &config.server.external_addr]
        .map(|address| address.as_ref().map(HostPort::to_string));
    Addresses { internal: internal.or(guess), external }
}

/// Whether a client that dialled `address` came by the external one. A wrong guess only costs
/// it a dial.
pub(super) fn is_external(own: &Addresses, address: &str) -> bool {
    let parse = |address: Option<&str>| HostPort::parse(address?).ok();
    let (dialled, internal) = (parse(Some(address)), parse(own.internal.as_deref()));
    let Some((dialled, external)) = dialled.zip(parse(own.external.as_deref())) else {
        return false;
    };
    let internal_port = internal.as_ref().is_some_and(|own| own.port == dialled.port);
    match internal_port {
        true if internal.is_some_and(|own| same_host(&own, &dialled)) => false,
        true => same_host(&external, &dialled),
        false => same_host(&external, &dialled) || external.port == dialled.port,
    }
}

fn same_host(a: &HostPort, b: &HostPort) -> bool {
    let is_loopback =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    a.host.eq_ignore_ascii_case(&b.host) || (is_loopback(&a.host) && is_loopback(&b.host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_external_by_the_host_or_the_port_that_it_dialled() {
        for (internal, external, dialled, is_external) in [
            ("fila-1:5555", "localhost:15555", "127.0.0.1:15555", true),
            ("fila-1:5555", "localhost:15555", "192.0.2.1:15555", true),
            ("fila-1:5555", "localhost:15555", "fila:5555", false),
            ("fila-1:5555", "localhost:5555", "[::1]:5555", true),
            ("fila-1:5555", "mq-1.example:5555", "MQ-1.example:5555", true),
            ("fila-1:5555", "mq-1.example:5555", "fila-1:5555", false),
            ("127.0.0.1:5555", "localhost:15555", "localhost:5555", false),
            ("fila-1:5555", "localhost:15555", "no address", false),
        ] {
            let own =
                Addresses { internal: Some(internal.into()), external: Some(external.into()) };
            assert_eq!(super::is_external(&own, dialled), is_external, "{dialled} at {own:?}");
        }
    }
}
