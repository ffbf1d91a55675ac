//! What nodes say to each other, as JSON. Bulk data follows a call as raw bytes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The random number of a data directory.
pub type MemberId = u64;
/// What an operator calls a node.
pub type NodeId = u64;

/// The version of the protocol between nodes.
pub(crate) const VERSION: u32 = 1;

/// The first thing on a connection. The answer is the [`Status`] of whoever took it, or a fault.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    pub(crate) cluster: Option<u64>,
    pub(crate) from: MemberId,
    /// The sender's node id, if it has set damaged data aside. Nobody may know its member id.
    pub(crate) rebuilding: Option<NodeId>,
    /// Whom it is meant for. A heartbeat takes whichever member has the node id.
    pub(crate) to: (NodeId, Option<MemberId>),
    /// A [`Purpose`], or one of the layer above.
    pub(crate) purpose: serde_json::Value,
}

/// What follows the hello.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose<S> {
    /// Calls and their answers.
    Calls,
    /// A Raft snapshot, to the one who took the connection.
    Snapshot(S),
}

/// This crate's calls. Any other is for the layer above.
///
/// A connection can outlast its caller's being blank, so each names the cluster again.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call<R> {
    /// Gives a [`Status`], without `leads` if the caller has that version of them.
    #[serde(rename = "pulse")]
    Heartbeat {
        cluster: Option<u64>,
        leads_version: u64,
    },
    Raft {
        cluster: Option<u64>,
        group: u64,
        call: R,
    },
}

/// Where clients reach a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub internal: Option<String>,
    /// For those that come from outside, such as through a published port.
    pub external: Option<String>,
}

/// How a node is doing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub member: MemberId,
    /// Its name and release.
    pub server: String,
    /// The highest level of features that it understands, if that is not 1.
    pub level: Option<u32>,
    /// Where clients reach it.
    pub addresses: Addresses,
    /// It has never been in a cluster and never had data.
    pub blank: bool,
    /// It has caught up since it started.
    pub ready: bool,
    /// It is about to stop, and wants to lead nothing.
    pub stopping: bool,
    /// It has lately confirmed its plans with the meta group's leader.
    pub fresh: bool,
    /// The groups that it leads, and in which terms.
    pub leads: Option<BTreeMap<u64, u64>>,
    pub leads_version: u64,
    /// The members of those groups, other than the meta group.
    pub in_use: BTreeSet<MemberId>,
    /// The members that one of those groups is still catching up, or waits to make a voter.
    pub behind: BTreeSet<MemberId>,
    /// An index of the meta group, if those groups have just the members that were planned
    /// for them by then, and all of these know it.
    pub settled: Option<u64>,
}

impl Status {
    /// That of a node which has only just started.
    pub fn new(member: MemberId, level: u32, addresses: Addresses) -> Self {
        let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
        let (level, leads) = (Some(level), Some(BTreeMap::new()));
        Self { member, server, level, addresses, leads, leads_version: 1, ..Self::default() }
    }

    pub fn level(&self) -> u32 {
        self.level.unwrap_or(1)
    }

    pub fn leads(&self, group: u64) -> bool {
        self.leads.as_ref().is_some_and(|leads| leads.contains_key(&group))
    }

    /// A copy for a peer that has `known` of the leads.
    pub(crate) fn since(&mut self, known: u64) -> Self {
        let leads = self.leads.take_if(|_| known == self.leads_version);
        let copy = self.clone();
        self.leads = leads.or(self.leads.take());
        copy
    }
}
