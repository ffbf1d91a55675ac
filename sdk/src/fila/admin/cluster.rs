//! Looking at the cluster, and adding and removing its nodes.

use felix_fila_wire::fila::admin::{self as wire, Call};

use super::{Admin, AdminError};

/// One node of the cluster, as the node that was asked sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeReport {
    /// Its `cluster.node_id`.
    pub id: u64,
    /// Where other nodes reach it. A cluster of one needs no such address.
    pub addr: Option<String>,
    /// How it is doing.
    pub state: NodeState,
    /// Whether it leads the meta group, which holds the queues' settings and grants throttle tokens.
    pub meta_leader: bool,
    /// How many queues it keeps a copy of.
    pub queues_kept: u64,
    /// How many of those it leads.
    pub queues_led: u64,
    /// Its name and release, if it is up.
    pub server: Option<String>,
    /// The level of features that it understands. A cluster uses those that every node has.
    pub level: Option<u32>,
    /// What it has found of the messages on its disk, if it is up.
    pub scrub: Option<ScrubReport>,
    /// Why it counts as down.
    pub error: Option<String>,
}

/// What a node has found of the messages on its disk, since it started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScrubReport {
    /// How often it has read and checked them all.
    pub finished: u64,
    /// How far it is, while it is doing that.
    pub percent: Option<u8>,
    /// The damaged ones that it has fetched from another node.
    pub healed: u64,
    /// Those that it is still asking for.
    pub waiting: u64,
    /// Those that no node had intact. Each becomes a dead letter without contents.
    pub lost: u64,
}

/// How a node is doing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// It answers, and has caught up.
    Up,
    /// It answers, and is still getting what it missed.
    CatchingUp,
    /// It takes no part in some queues until it has their damaged entries from another node.
    Damaged,
    /// It has no room for what the other nodes send it.
    DiskFull,
    /// A sync is taking far too long, so it takes part in no queue.
    DiskHung,
    /// It is handing over what it leads.
    Stopping,
    /// It is being removed.
    Leaving,
    /// It does not answer.
    Down,
    /// A state that this release does not know.
    Other(String),
}

impl NodeState {
    /// Its name in the protocol.
    ///
    /// ```
    /// # use felix_fila::fila::NodeState;
    /// assert_eq!(NodeState::CatchingUp.as_str(), "catching_up");
    /// ```
    pub fn as_str(&self) -> &str {
        match self {
            Self::Up => "up",
            Self::CatchingUp => "catching_up",
            Self::Damaged => "damaged",
            Self::DiskFull => "disk_full",
            Self::DiskHung => "disk_hung",
            Self::Stopping => "stopping",
            Self::Leaving => "leaving",
            Self::Down => "down",
            Self::Other(name) => name,
        }
    }
}

impl Admin {
    /// Every node, by id. This works without a quorum.
    ///
    /// ```no_run
    /// # use felix_fila::fila::NodeState;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for node in admin.cluster_status().await?.iter().filter(|it| it.state != NodeState::Up) {
    ///     println!("node {} is {}", node.id, node.state.as_str());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn cluster_status(&self) -> Result<Vec<NodeReport>, AdminError> {
        let nodes: Vec<wire::NodeReport> = self.call(Call::ClusterStatus {}).await?;
        let report =
            |wire::NodeReport {
                 id,
                 addr,
                 state,
                 meta_leader,
                 queues_kept,
                 queues_led,
                 server,
                 level,
                 scrub,
                 error,
             }| {
                use NodeState::*;
                let known = [Up, CatchingUp, Damaged, DiskFull, DiskHung, Stopping, Leaving, Down]
                    .into_iter()
                    .find(|one| one.as_str() == state);
                NodeReport {
                    id,
                    addr,
                    state: known.unwrap_or(Other(state)),
                    meta_leader,
                    queues_kept,
                    queues_led,
                    server,
                    level,
                    scrub: scrub.map(
                        |wire::ScrubReport { finished, percent, healed, waiting, lost }| {
                            ScrubReport { finished, percent, healed, waiting, lost }
                        },
                    ),
                    error,
                }
            };
        Ok(nodes.into_iter().map(report).collect())
    }

    /// Adds a node that is running with an empty data directory, and returns once it has caught up.
    /// Other nodes reach it at `addr`.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.add_node(4, "fila-4:5557").await?; // its `cluster.node_id` and `cluster.listen_addr`
    /// # Ok(()) }
    /// ```
    pub async fn add_node(&self, id: u64, addr: &str) -> Result<(), AdminError> {
        self.call(Call::AddNode { id, addr: addr.into() }).await
    }

    /// Moves a node's queues to the others, and returns once it is out of the cluster. It may be
    /// down.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // To replace a node, add the new one first.
    /// admin.add_node(4, "fila-4:5557").await?;
    /// admin.remove_node(1).await?;
    /// # Ok(()) }
    /// ```
    pub async fn remove_node(&self, id: u64) -> Result<(), AdminError> {
        self.call(Call::RemoveNode { id }).await
    }
}
