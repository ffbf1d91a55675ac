//! The servers of a run: Fila's nodes with one spare, and Felix's brokers.
//! A node's id is also its host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila::fila::{Client, ClientBuilder};
use felix_fila_harness::metric;
use felix_fila_tls::testing::Authority;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::brokers::Brokers;
use crate::history::{Event, Recorder, StreamEvent};
use crate::machine::Machine;
use crate::network::{Host, Network, address};
use crate::plan::Plan;
use crate::queues::{QUEUES, TOPIC};
use crate::server::{API_KEY, Server, get, persist};

pub(crate) const PEER_PORT: u16 = 5557;
/// What the meta group goes by among the queues.
pub(crate) const META: &str = "meta";

pub(crate) struct Cluster {
    pub(crate) network: Network,
    pub(crate) recorder: Recorder,
    pub(crate) brokers: Brokers,
    /// The nodes that are in the cluster, which each of them is given as its peers.
    pub(crate) members: BTreeSet<Host>,
    nodes: BTreeMap<Host, Server>,
    machines: BTreeMap<Host, Machine>,
    has_auth: bool,
}

impl Cluster {
    /// Makes the hosts and their certificates, and starts nothing.
    pub(crate) async fn new(
        plan: &Plan,
        binaries: &Path,
        network: Network,
        recorder: Recorder,
    ) -> Result<Self> {
        let (authority, mut nodes) = (Authority::new(Path::new("tls"), "ca"), BTreeMap::new());
        let mut machines = BTreeMap::new();
        for id in 1..=plan.nodes() + 1 {
            let name = format!("fila-{id}");
            network.add(id).await?;
            authority.issue(&name, &[&address(id).to_string()]);
            machines.insert(id, Machine::new(&name).await?);
            nodes.insert(id, Server::new(name, id, binaries.join("fila")));
        }
        let brokers = Brokers::new(plan, binaries, &network, &authority).await?;
        let members = (1..=plan.nodes()).collect();
        Ok(Self { network, recorder, brokers, members, nodes, machines, has_auth: plan.has_auth() })
    }

    pub(crate) fn node(&mut self, id: Host) -> &mut Server {
        self.nodes.get_mut(&id).expect("a node of this run")
    }

    pub(crate) fn machine(&mut self, id: Host) -> &mut Machine {
        self.machines.get_mut(&id).expect("a node of this run")
    }

    pub(crate) fn all(&self) -> Vec<Host> {
        self.members.iter().copied().collect()
    }

    pub(crate) fn others(&self, these: &[Host]) -> Vec<Host> {
        self.members.iter().copied().filter(|id| !these.contains(id)).collect()
    }

    pub(crate) fn spare(&self) -> Option<Host> {
        self.nodes.keys().copied().find(|id| !self.members.contains(id))
    }

    /// Starts a member, unless it runs.
    pub(crate) fn start(&mut self, id: Host) -> Result<()> {
        let peers: Vec<_> =
            self.members.iter().map(|id| format!("{id}={}", peer_addr(*id))).collect();
        let name = self.node(id).name.clone();
        let mut settings = vec![
            ("FILA_SERVER_LISTEN_ADDR", client_addr(id)),
            ("FILA_CLUSTER_NODE_ID", id.to_string()),
            ("FILA_CLUSTER_LISTEN_ADDR", peer_addr(id)),
            ("FILA_CLUSTER_PEERS", peers.join(",")),
            ("FILA_CLUSTER_CA_FILE", "tls/ca.pem".into()),
            ("FILA_CLUSTER_CERT_FILE", format!("tls/{name}.crt")),
            ("FILA_CLUSTER_KEY_FILE", format!("tls/{name}.key")),
            // So that a minute's traffic brings compaction, snapshots and reads from disk.
            ("FILA_STORAGE_SEGMENT_SIZE", "256KiB".into()),
            ("FILA_STORAGE_CACHE_SIZE", "256KiB".into()),
        ];
        settings.extend(self.machine(id).variables()?);
        if self.has_auth {
            settings.push(("FILA_AUTH_ENABLED", "true".into()));
            settings.push(("FILA_AUTH_BOOTSTRAP_APIKEY", API_KEY.into()));
        }
        self.node(id).start(settings)
    }

    /// Sends them all SIGKILL at once, and waits for their ends.
    pub(crate) async fn kill(&mut self, ids: &[Host]) -> Result<()> {
        ids.iter().try_for_each(|id| self.node(*id).signal(Signal::KILL))?;
        for &node in ids {
            self.recorder.note(Event::Killed { node });
            self.node(node).wait().await?;
        }
        Ok(())
    }

    pub(crate) async fn kill_broker(&mut self, broker: Host) -> Result<()> {
        self.brokers.get(broker).signal(Signal::KILL)?;
        self.recorder.note(Event::Stream(StreamEvent::Killed { broker }));
        self.brokers.get(broker).wait().await.map(drop)
    }

    /// Kills a node and empties its disk.
    pub(crate) async fn wipe(&mut self, id: Host) -> Result<()> {
        self.kill(&[id]).await?;
        Ok(std::fs::remove_dir_all(self.machine(id).data_dir())?)
    }

    /// Heals the network and the machines, and has every server run.
    pub(crate) async fn revive(&mut self) -> Result<()> {
        self.network.heal().await?;
        for id in self.all() {
            self.machine(id).heal().await?;
            self.node(id).signal(Signal::CONT)?;
            self.start(id)?;
        }
        self.brokers.revive()
    }

    /// Ends every fault, and waits until every server is ready.
    pub(crate) async fn mend(&mut self) -> Result<()> {
        self.revive().await?;
        for id in self.all() {
            self.node(id).wait_until_ready().await?;
        }
        for broker in self.brokers.all() {
            broker.wait_until_ready().await?;
        }
        Ok(())
    }

    pub(crate) fn check_running(&mut self) -> Result<()> {
        self.nodes.values_mut().chain(self.brokers.all()).try_for_each(Server::check_running)
    }

    /// A client that knows every node, and tries them from the `first`.
    pub(crate) async fn client(&self, first: usize) -> Result<Client> {
        let ids = self.nodes.keys().cycle().skip(first).take(self.nodes.len());
        self.client_of(&ids.copied().collect::<Vec<_>>(), Duration::from_secs(30)).await
    }

    pub(crate) async fn client_of(&self, ids: &[Host], timeout: Duration) -> Result<Client> {
        persist(async || Ok(self.builder(ids, timeout).connect().await?)).await
    }

    pub(crate) fn builder(&self, ids: &[Host], timeout: Duration) -> ClientBuilder {
        let mut builder = Client::builder().timeout(timeout);
        if self.has_auth {
            builder = builder.api_key(API_KEY);
        }
        ids.iter().fold(builder, |builder, id| builder.addr(client_addr(*id)))
    }

    /// The node that leads a queue, the topic or [`META`], once there is one.
    pub(crate) async fn leader(&self, group: &str) -> Result<Host> {
        let leader = async || leaders(&self.all()).await.remove(group).context("it has none");
        persist(leader).await.with_context(|| format!("cannot find the leader of {group}"))
    }

    /// Records the leader of each group whenever it is another.
    pub(crate) fn watch_leaders(&self) -> AbortOnDropHandle<()> {
        let (recorder, ids) =
            (self.recorder.clone(), self.nodes.keys().copied().collect::<Vec<_>>());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut known = BTreeMap::new();
            loop {
                for (group, node) in leaders(&ids).await {
                    if known.insert(group, node) != Some(node) {
                        recorder.note(Event::Leader { group: group.into(), node });
                    }
                }
                sleep(Duration::from_secs(1)).await;
            }
        }))
    }
}

pub(crate) fn peer_addr(id: Host) -> String {
    format!("{}:{PEER_PORT}", address(id))
}

fn client_addr(id: Host) -> String {
    format!("{}:5555", address(id))
}

/// The groups that just one node claims. The series of a queue or a topic are on its leader alone.
async fn leaders(ids: &[Host]) -> BTreeMap<&'static str, Host> {
    let pages = join_all(ids.iter().map(|id| get(*id, "/metrics"))).await;
    let leader = |group| {
        let claims = |page: &str| match group {
            META => metric(page, "fila_cluster_meta_leader") == Some(1.0),
            TOPIC => metric(page, &format!("fila_topic_records{{topic=\"{group}\"}}")).is_some(),
            _ => metric(page, &format!("fila_queue_depth{{queue=\"{group}\"}}")).is_some(),
        };
        let mut claimants =
            ids.iter().zip(&pages).filter(|(_, page)| page.as_deref().is_some_and(claims));
        claimants.next().filter(|_| claimants.next().is_none()).map(|(id, _)| (group, *id))
    };
    QUEUES.iter().map(|queue| queue.name).chain([TOPIC, META]).filter_map(leader).collect()
}
