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
    pub(crate) start: Option<Start>,
    /// Whom it is meant for. A heartbeat takes whichever member has the node id.
    pub(crate) to: (NodeId, Option<MemberId>),
    /// A [`Purpose`], or one of the layer above.
    pub(crate) purpose: serde_json::Value,
}

/// One start of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// A random number.
    pub id: u64,
    /// Where its log then ended.
    pub log_end: u64,
}

/// What follows the hello.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose<S> {
    /// Calls and their answers.
    Calls,
    /// A Raft snapshot, to the one who took the connection.
    Snapshot(S),
    /// A group's applied state, from the one who took the connection.
    Replica(u64),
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
    /// Asks for what is damaged on the caller's disk.
    Fetch {
        cluster: Option<u64>,
        group: u64,
        wanted: Wanted,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wanted {
    /// The entry with this term, leader and index, and some that follow it.
    Entries(u64, MemberId, u64),
    /// The blobs that the group's machine knows by these keys.
    Blobs(Vec<u64>),
}

/// Where clients reach a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub internal: Option<String>,
    /// For those that come from outside, such as through a published port.
    pub external: Option<String>,
}

/// What a node has found damaged since it started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// The groups in which it takes no part until it has their damaged entries again.
    pub groups: BTreeSet<u64>,
    /// The blobs that it has fetched again, and those that no member had intact.
    pub healed: u64,
    pub lost: u64,
    /// The damaged blobs that it is still asking for.
    pub waiting: u64,
    /// The scrubs that it has finished, and how much of the one under way, in percent.
    pub scrubs: u64,
    pub scrubbing: Option<u8>,
}

/// A node's clocks, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    /// Its system's.
    pub wall: u64,
    /// The time that it goes by, and whether that has been borne out.
    pub time: u64,
    pub is_confirmed: bool,
}

/// How a node is doing. An earlier release leaves out what it does not know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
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
    pub start: Option<Start>,
    /// How far its log is synced.
    pub synced: u64,
    /// About the longest that a commit of its log has lately taken.
    pub commit_ms: u64,
    /// A commit is taking far longer, so it takes part in no group.
    pub hung: bool,
    /// The bytes of new messages that its disk has room for.
    pub room: Option<u64>,
    /// It has lately refused entries for lack of room.
    pub full: bool,
    /// How much its queues take of the memory that they may.
    pub index_percent: u64,
    /// The members that answer it, and itself.
    pub reaches: Option<BTreeSet<MemberId>>,
    /// For some seconds its peers have reached a member that it does not.
    pub has_cut_link: bool,
    pub damage: Damage,
    pub clocks: Option<Clocks>,
    /// The backups that it is taking.
    pub backups: BTreeSet<u64>,
}

impl Status {
    /// That of a node which has only just started.
    pub fn new(member: MemberId, log_end: u64, level: u32, addresses: Addresses) -> Self {
        let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
        let (level, leads) = (Some(level), Some(BTreeMap::new()));
        let start = Some(Start { id: fastrand::u64(..), log_end });
        Self { member, server, level, addresses, leads, leads_version: 1, start, ..Self::default() }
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
