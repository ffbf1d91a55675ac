//! Brokers whose control plane is a real Fila.

use std::path::{Path, PathBuf};

use felix_fila::felix::{ClientConfig, ClusterClient, ReconnectPolicy};
use felix_fila::fila::{self, TopicSettings};
use felix_fila_harness::{Broker, PATIENCE, wait_until};
use felix_fila_tls::Identity;
use tempfile::TempDir;

use super::{HTTP, setup};

pub(crate) struct Joined {
    pub(crate) brokers: Vec<Broker>,
    pub(crate) node: Broker,
    pub(crate) fila: fila::Client,
    identity: TempDir,
}

/// Testing the workspace builds it beside `felix`.
fn fila_program() -> PathBuf {
    let program = Path::new(env!("CARGO_BIN_EXE_felix")).with_file_name("fila");
    assert!(program.exists(), "this test needs both brokers: run `cargo xtask test`");
    program
}

impl Joined {
    /// `count` brokers, and the topic `orders`, which claims `orders.>`.
    pub(crate) async fn start(count: usize, yaml: &str) -> Self {
        let (mut node, identity) =
            (Broker::fila(fila_program()).start(), tempfile::tempdir().unwrap());
        Identity::development(identity.path(), &[]).unwrap();
        let http = node.listener("http.listen_addr").unwrap();
        node.set_env("FILA_HTTP_LISTEN_ADDR", http.to_string());
        let url = format!("http://{http}");
        let start = |_| {
            let setup = setup(&format!("{HTTP}{yaml}")).env("FELIX_CONTROLPLANE_URL", &url);
            let (setup, name) =
                (setup.env("FELIX_CONTROLPLANE_SYNC_INTERVAL_MS", "500"), "dev-identity.pem");
            std::fs::create_dir(setup.data_dir()).unwrap();
            std::fs::copy(identity.path().join(name), setup.data_dir().join(name)).unwrap();
            setup.start()
        };
        let brokers = Vec::from_iter((0..count).map(start));
        for broker in &brokers {
            wait_until("a view", || broker.metric("felix_cluster_brokers") == Some(count as f64));
        }
        let fila = fila::Client::builder().addr(node.addr().to_string()).timeout(PATIENCE);
        let fila = fila.connect().await.unwrap();
        let settings = TopicSettings::new().streams(["orders.>"]);
        fila.admin().create_topic("orders", settings).await.unwrap();
        Self { brokers, node, fila, identity }
    }

    /// A client of the cluster, seeded with one broker.
    pub(crate) async fn client(&self, seed: usize) -> ClusterClient {
        let config = ClientConfig::default().ca_file(self.identity.path().join("dev-cert.pem"));
        let (seed, policy) = (self.brokers[seed].addr(), ReconnectPolicy::default());
        ClusterClient::connect([seed.to_string()], config, policy.deadline(PATIENCE)).await.unwrap()
    }

    /// The sum of a series over all brokers.
    pub(crate) fn metric(&self, series: &str) -> f64 {
        self.brokers.iter().filter_map(|broker| broker.metric(series)).sum()
    }
}
