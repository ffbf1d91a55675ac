//! The Felix brokers of a run, which have the Fila nodes as their control plane.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use felix_fila::felix::{ClientConfig, ClusterClient, ReconnectPolicy};
use felix_fila_tls::testing::Authority;
use rustix::process::Signal;

use crate::network::{Host, Network, address};
use crate::plan::Plan;
use crate::server::{API_KEY, HTTP_PORT, Server, persist};

pub(crate) const BROKERS: [Host; 3] = [11, 12, 13];

/// There are none if the plan leaves Felix out.
pub(crate) struct Brokers {
    servers: BTreeMap<Host, Server>,
    settings: Vec<(&'static str, String)>,
}

impl Brokers {
    pub(crate) async fn new(
        plan: &Plan,
        binaries: &Path,
        network: &Network,
        authority: &Authority,
    ) -> Result<Self> {
        let mut servers = BTreeMap::new();
        for host in BROKERS.into_iter().filter(|_| plan.has_felix()) {
            let name = format!("felix-{host}");
            network.add(host).await?;
            authority.issue(&name, &[&address(host).to_string()]);
            servers.insert(host, Server::new(name, host, binaries.join("felix")));
        }
        let urls = (1..=plan.nodes() + 1).map(|id| format!("http://{}:{HTTP_PORT}", address(id)));
        let mut settings = vec![("FELIX_CONTROLPLANE_URL", urls.collect::<Vec<_>>().join(","))];
        if plan.has_auth() {
            settings.push(("FELIX_CONTROLPLANE_API_KEY", API_KEY.into()));
        }
        Ok(Self { servers, settings })
    }

    pub(crate) fn get(&mut self, host: Host) -> &mut Server {
        self.servers.get_mut(&host).expect("a broker of this run")
    }

    pub(crate) fn all(&mut self) -> impl Iterator<Item = &mut Server> {
        self.servers.values_mut()
    }

    /// Has every broker run.
    pub(crate) fn revive(&mut self) -> Result<()> {
        for (host, server) in &mut self.servers {
            let name = &server.name;
            let own = [
                ("FELIX_STATE_DIR", name.clone()),
                ("FELIX_QUIC_BIND", quic_addr(*host)),
                ("FELIX_METRICS_BIND", format!("{}:{HTTP_PORT}", address(*host))),
                ("FELIX_TLS_CERT_FILE", format!("tls/{name}.crt")),
                ("FELIX_TLS_KEY_FILE", format!("tls/{name}.key")),
            ];
            server.signal(Signal::CONT)?;
            server.start([&self.settings[..], &own].concat())?;
        }
        Ok(())
    }
}

/// A client at its defaults that is given one broker, and must find the others.
pub(crate) async fn client(seed: Host) -> Result<ClusterClient> {
    let config = ClientConfig::default().ca_file("tls/ca.pem");
    let connect =
        || ClusterClient::connect([quic_addr(seed)], config.clone(), ReconnectPolicy::default());
    persist(async || Ok(connect().await?)).await
}

fn quic_addr(host: Host) -> String {
    format!("{}:5000", address(host))
}
