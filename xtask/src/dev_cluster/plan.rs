//! Which brokers run, on which ports, with which files.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use felix_fila_harness::Kind;

use super::{FELIX_PORT, Options};

/// One broker to start.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) kind: &'static Kind,
    pub(super) program: PathBuf,
    pub(super) client_port: u16,
    pub(super) http_port: u16,
    /// Where it keeps its files, if not in its default place.
    pub(super) dir: Option<PathBuf>,
}

pub(super) fn nodes(options: &Options, binaries: &Path, dir: &Path) -> Vec<Plan> {
    let plan = |kind: &'static Kind, client_port, http_port| Plan {
        kind,
        program: binaries.join(kind.name),
        client_port,
        http_port,
        dir: Some(dir.join(kind.name)),
    };
    let mut felix = plan(Kind::FELIX, options.felix_port, options.felix_metrics_port);
    // A client with no configuration looks for the certificate in the default place. A Felix on
    // another port is likely a second one, and cannot share that place.
    if options.felix_port == FELIX_PORT && options.dir.is_none() {
        felix.dir = None;
    }
    vec![plan(Kind::FILA, options.fila_port, options.fila_http_port), felix]
}

/// Binds every port at once, which also catches two flags that name the same one.
pub(super) fn check_ports(options: &Options) -> Result<()> {
    let udp = |port| ("UDP", port, UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).map(OwnedFd::from));
    let tcp =
        |port| ("TCP", port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(OwnedFd::from));
    let faults: Vec<_> = [
        ("--felix-port", udp(options.felix_port)),
        ("--felix-metrics-port", tcp(options.felix_metrics_port)),
        ("--fila-port", tcp(options.fila_port)),
        ("--fila-http-port", tcp(options.fila_http_port)),
    ]
    .into_iter()
    .filter_map(|(flag, (protocol, port, bound))| {
        let state = match bound.err()? {
            error if error.kind() == std::io::ErrorKind::AddrInUse => "is in use".into(),
            error => format!("cannot be used ({error})"),
        };
        Some(format!("{protocol} port {port} {state}: move it with {flag} PORT"))
    })
    .collect();
    if faults.is_empty() { Ok(()) } else { Err(anyhow!(faults.join("; "))) }
}
