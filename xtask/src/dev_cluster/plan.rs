//! Which brokers run, on which ports, with which files.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use felix_fila_harness::Kind;

use super::Options;

/// How far each node's ports are above those of the node before.
const PORT_STEP: u16 = 10;

/// The key of Felix's HTTP API.
const FELIX_API: &str = "http_bind";

/// One broker to start.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) kind: &'static Kind,
    /// `fila` for the only one, or `fila-2`.
    pub(super) name: String,
    pub(super) program: PathBuf,
    /// Values by key.
    pub(super) settings: Vec<(&'static str, OsString)>,
    /// Where it keeps its files, if not in its default place.
    pub(super) dir: Option<PathBuf>,
}

impl Plan {
    /// The key of the listener with its HTTP API.
    pub(super) fn api_key(&self) -> &'static str {
        if self.kind == Kind::FELIX { FELIX_API } else { self.kind.http_key }
    }
}

/// Fila's nodes and Felix's brokers. Fails if one of their ports is taken.
pub(super) fn nodes(options: &Options, binaries: &Path, dir: &Path) -> Result<[Vec<Plan>; 2]> {
    let count = if options.single { 1 } else { 3 };
    let mut ports = Ports { count, held: Vec::new() };
    let plans = |kind: &'static Kind, listeners: &[(&'static str, &[String])]| {
        let plan = |index: usize| {
            let name = match options.single {
                true => kind.name.to_owned(),
                false => format!("{}-{}", kind.name, index + 1),
            };
            let settings = listeners.iter().map(|(key, addrs)| (*key, (&addrs[index]).into()));
            let (program, dir) = (binaries.join(kind.name), Some(dir.join(&name)));
            Plan { kind, name, program, settings: settings.collect(), dir }
        };
        (0..count.into()).map(plan).collect::<Vec<_>>()
    };

    let clients = ports.claim("--fila-port", Protocol::Tcp, options.fila_port)?;
    let http = ports.claim("--fila-http-port", Protocol::Tcp, options.fila_http_port)?;
    let listeners = [(Kind::FILA.client_key, &*clients), (Kind::FILA.http_key, &*http)];
    let mut fila = plans(Kind::FILA, &listeners);
    if !options.single {
        let addrs = ports.fix("--fila-cluster-port", Protocol::Tcp, options.fila_cluster_port)?;
        let peers: Vec<_> = (1..).zip(&addrs).map(|(id, addr)| format!("{id}={addr}")).collect();
        for ((id, plan), addr) in (1..).zip(&mut fila).zip(&addrs) {
            plan.settings.extend([
                ("cluster.node_id", format!("{id}").into()),
                ("cluster.listen_addr", addr.into()),
                ("cluster.peers", peers.join(",").into()),
            ]);
        }
    }

    let clients = ports.claim("--felix-port", Protocol::Udp, options.felix_port)?;
    let metrics = ports.claim("--felix-metrics-port", Protocol::Tcp, options.felix_metrics_port)?;
    let http = ports.claim("--felix-http-port", Protocol::Tcp, options.felix_http_port)?;
    let felix = Kind::FELIX;
    let listeners =
        [(felix.client_key, &*clients), (felix.http_key, &*metrics), (FELIX_API, &*http)];
    let mut felix = plans(felix, &listeners);
    if options.is_felix_alone() && options.is_the_usual_felix() {
        felix[0].dir = None;
    }
    Ok([fila, felix])
}

#[derive(Debug, Clone, Copy)]
enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    fn bind(self, port: u16) -> io::Result<(u16, OwnedFd)> {
        let addr = (Ipv4Addr::LOCALHOST, port);
        match self {
            Self::Tcp => TcpListener::bind(addr)
                .and_then(|socket| Ok((socket.local_addr()?.port(), socket.into()))),
            Self::Udp => UdpSocket::bind(addr)
                .and_then(|socket| Ok((socket.local_addr()?.port(), socket.into()))),
        }
    }
}

/// Holds every port until the plan is whole, which also catches two flags that name the same one.
struct Ports {
    count: u16,
    held: Vec<OwnedFd>,
}

impl Ports {
    /// An address for each node. Port 0 is left for the brokers to resolve, which cannot race.
    fn claim(&mut self, flag: &str, protocol: Protocol, first: u16) -> Result<Vec<String>> {
        match first {
            0 => Ok(vec!["127.0.0.1:0".into(); self.count.into()]),
            _ => self.fix(flag, protocol, first),
        }
    }

    /// An address for each node, with a real port, since others must know it before they start.
    fn fix(&mut self, flag: &str, protocol: Protocol, first: u16) -> Result<Vec<String>> {
        let step = if first == 0 { 0 } else { PORT_STEP };
        let name = format!("{protocol:?}").to_uppercase();
        let claim = |index: u16| {
            let port = first.checked_add(index * step);
            let port = port.with_context(|| format!("{flag} {first} leaves no room for three"))?;
            let bound = protocol.bind(port);
            ensure!(
                !bound.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse),
                "{name} port {port} is in use: move it with {flag} PORT"
            );
            let (port, socket) = bound.with_context(|| {
                format!("{name} port {port} cannot be used: move it with {flag} PORT")
            })?;
            self.held.push(socket);
            Ok(format!("127.0.0.1:{port}"))
        };
        (0..self.count).map(claim).collect()
    }
}
