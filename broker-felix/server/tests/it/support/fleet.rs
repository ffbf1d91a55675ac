//! Brokers that share a control plane and a certificate.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use felix_fila::felix::{Client, ClientConfig, ClusterClient, ReconnectPolicy};
use felix_fila_harness::{Broker, BrokerBuilder, PATIENCE, wait_until};
use felix_fila_tls::Identity;
use felix_fila_wire::felix::cluster::Owners;
use tempfile::TempDir;

use super::{Plane, setup};

pub(crate) struct Fleet {
    brokers: Vec<Broker>,
    pub(crate) plane: Plane,
    yaml: String,
    identity: TempDir,
}

impl Fleet {
    /// Returns once each of `count` brokers knows of the others.
    pub(crate) async fn start(count: usize, yaml: &str) -> Self {
        let identity = tempfile::tempdir().unwrap();
        Identity::development(identity.path(), &[]).unwrap();
        let plane = Plane::start().await;
        let mut fleet = Self { brokers: Vec::new(), plane, yaml: yaml.into(), identity };
        (0..count).for_each(|_| fleet.add());
        fleet
    }

    pub(crate) fn setup(&self) -> BrokerBuilder {
        let setup = setup(&self.yaml)
            .env("FELIX_CONTROLPLANE_URL", &self.plane.url)
            .env("FELIX_CONTROLPLANE_API_KEY", Plane::KEY)
            .env("FELIX_CONTROLPLANE_SYNC_INTERVAL_MS", "100");
        std::fs::create_dir(setup.data_dir()).unwrap();
        let name = "dev-identity.pem";
        std::fs::copy(self.identity.path().join(name), setup.data_dir().join(name)).unwrap();
        setup
    }

    /// Starts one more broker, and waits until all know of it.
    pub(crate) fn add(&mut self) {
        self.brokers.push(self.setup().start());
        self.wait_for_view(0..self.brokers.len());
    }

    /// Waits until these brokers count as many as the control plane does.
    pub(crate) fn wait_for_view(&self, brokers: impl IntoIterator<Item = usize>) {
        for broker in brokers.into_iter().map(|index| &self.brokers[index]) {
            let count = || Some(self.plane.view().brokers.len() as f64);
            wait_until("a view", || broker.metric("felix_cluster_brokers") == count());
        }
    }

    pub(crate) fn id(&self, broker: usize) -> String {
        self.brokers[broker].addr().to_string()
    }

    /// Names under `prefix` that belong to `broker` in the control plane's view.
    pub(crate) fn names(
        &self,
        broker: usize,
        prefix: &str,
    ) -> impl Iterator<Item = String> + use<> {
        let ids = Vec::from_iter(self.plane.view().brokers.into_iter().map(|broker| broker.id));
        let (owners, id, prefix) = (Owners::new(&ids), self.id(broker), prefix.to_owned());
        let names = (0..10_000).map(move |n| format!("{prefix}.{n}"));
        names.filter(move |name| ids[owners.of(name.as_bytes())] == id)
    }

    pub(crate) fn name(&self, broker: usize, prefix: &str) -> String {
        self.names(broker, prefix).next().unwrap()
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.identity.path().join("dev-cert.pem")
    }

    pub(crate) fn config(&self) -> ClientConfig {
        ClientConfig::default().ca_file(self.certificate())
    }

    /// A client of the cluster, seeded with one broker.
    pub(crate) async fn client(&self, seed: usize) -> ClusterClient {
        let policy = ReconnectPolicy::default().deadline(PATIENCE);
        ClusterClient::connect([self.id(seed)], self.config(), policy).await.unwrap()
    }

    /// A client of one broker alone.
    pub(crate) async fn plain(&self, broker: usize) -> Client {
        Client::connect(self.id(broker), self.config()).await.unwrap()
    }
}

impl Deref for Fleet {
    type Target = Vec<Broker>;

    fn deref(&self) -> &Vec<Broker> {
        &self.brokers
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Vec<Broker> {
        &mut self.brokers
    }
}
