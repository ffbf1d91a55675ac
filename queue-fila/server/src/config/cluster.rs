//! The `[cluster]` section.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use felix_fila_config::{HostPort, Json, Value, settings};
use felix_fila_wire::fila::limits::check_range;

use crate::limits;

settings! {
    /// The `[cluster]` section.
    pub struct Cluster {
        /// What this node is called in `cluster.peers`.
        node_id: u64 = 1, min = 1, max = 65_535;
        /// Where other nodes connect. Without it, the node is a cluster of one.
        listen_addr: Option<SocketAddr> = "";
        /// The nodes and where each is reached, this one included:
        /// `1=host:port,2=host:port,3=host:port`, or a table.
        peers: Peers = "";
        /// How many nodes keep each queue. A queue works while most of them do. Raising it adds
        /// copies to the queues that exist; lowering it takes none away.
        replicas: usize = 3, min = 1, max = 9;
        /// This node's certificate for other nodes, as PEM, naming its host in `cluster.peers`.
        /// Nodes need mutual TLS unless every address is loopback.
        cert_file: Option<PathBuf> = "";
        /// That certificate's private key, as PEM.
        key_file: Option<PathBuf> = "";
        /// The CAs of the nodes' certificates, as PEM. Whoever has a certificate from one can do
        /// anything, so it must not be the CA of clients.
        ca_file: Option<PathBuf> = "";
    }
}

/// Each node's id and address.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peers(pub BTreeMap<u64, String>);

impl Peers {
    pub(crate) fn get(&self, id: u64) -> Option<&str> {
        self.0.get(&id).map(String::as_str)
    }
}

impl Value for Peers {
    const LIST: bool = true;

    fn kind() -> String {
        "list of `ID=HOST:PORT`".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut peers = BTreeMap::new();
        for peer in text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let parts = peer
                .split_once('=')
                .and_then(|(id, addr)| Some((id.trim().parse().ok()?, addr.trim())));
            let (id, addr) = parts
                .ok_or("expected ID=HOST:PORT for each node, such as \"1=a:5557,2=b:5557\"")?;
            check_range("a node's id", Some(id), 1, 65_535).and(check_peer_addr(addr, true))?;
            if peers.values().any(|known| known == addr)
                || peers.insert(id, addr.to_owned()).is_some()
            {
                return Err(format!("node {id} or its address is given twice"));
            }
        }
        let too_many = || format!("a cluster has at most {} nodes", limits::NODES);
        (peers.len() <= limits::NODES).then_some(Self(peers)).ok_or_else(too_many)
    }

    fn show(&self) -> Json {
        self.0.iter().map(|(id, addr)| format!("{id}={addr}")).collect::<Vec<_>>().join(",").into()
    }
}

impl Cluster {
    /// The first key that does not fit the others, and why.
    pub(super) fn check(&self, client_ca: Option<&PathBuf>) -> Result<(), (&'static str, String)> {
        let files = [
            ("cluster.cert_file", &self.cert_file),
            ("cluster.key_file", &self.key_file),
            ("cluster.ca_file", &self.ca_file),
        ];
        let given = files.iter().find(|(_, file)| file.is_some());
        if let Some(((key, _), (missing, _))) =
            given.zip(files.iter().find(|(_, file)| file.is_none()))
        {
            return Err((key, format!("needs {missing} as well")));
        }
        if client_ca.is_some() && client_ca == self.ca_file.as_ref() {
            return Err((
                "cluster.ca_file",
                "is also tls.client_ca_file, so every client could pass for a node".into(),
            ));
        }
        let Some(listen_addr) = self.listen_addr else {
            let set = given
                .map(|(key, _)| *key)
                .or((!self.peers.0.is_empty()).then_some("cluster.peers"));
            return set
                .map_or(Ok(()), |key| Err((key, "needs cluster.listen_addr as well".into())));
        };
        if self.peers.get(self.node_id).is_none() {
            let key = if self.peers.0.is_empty() { "cluster.listen_addr" } else { "cluster.peers" };
            return Err((
                key,
                format!(
                    "cluster.peers must have this node, whose cluster.node_id is {}",
                    self.node_id
                ),
            ));
        }
        if given.is_none() && !listen_addr.ip().to_canonical().is_loopback() {
            return Err(("cluster.listen_addr", NEEDS_TLS.into()));
        }
        let check = |addr: &String| check_peer_addr(addr, given.is_some());
        self.peers.0.values().try_for_each(check).map_err(|why| ("cluster.peers", why))
    }
}

const NEEDS_TLS: &str =
    "beyond loopback, nodes need cluster.cert_file, cluster.key_file and cluster.ca_file";

/// Checks a node's address, which must be loopback unless nodes have `tls`.
pub(crate) fn check_peer_addr(addr: &str, tls: bool) -> Result<(), String> {
    let HostPort { host, port } = HostPort::parse(addr)?;
    let ip = host.parse::<IpAddr>().ok();
    if port == 0 || ip.is_some_and(|ip| ip.is_unspecified()) {
        return Err(format!("{addr} is not an address that other nodes can connect to"));
    }
    let is_loopback = ip.map_or(host == "localhost", |ip| ip.to_canonical().is_loopback());
    (tls || is_loopback).then_some(()).ok_or_else(|| NEEDS_TLS.into())
}
