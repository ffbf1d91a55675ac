//! What nodes say to each other, as JSON. Bulk data follows a call as raw bytes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{MemberId, NodeId};
use crate::{
    raft::{RaftCall, SnapshotHead},
    tokens::DrawCall,
};

/// The version of the protocol between nodes.
pub(crate) const VERSION: u32 = 1;

/// The first thing on a connection. The answer is the [`Status`] of whoever took it, or a fault.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    pub(crate) cluster: Option<u64>,
    pub(crate) from: MemberId,
    /// The sender's node id, if it has set damaged data aside. The roster may not know its member id.
    pub(crate) rebuilding: Option<NodeId>,
    /// Whom it is meant for. A pulse takes whichever member has the node id.
    pub(crate) to: (NodeId, Option<MemberId>),
    pub(crate) purpose: Purpose,
}

/// What follows the hello.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// [`Call`]s and their answers.
    Calls,
    /// The client protocol, without its handshake, for a client whose grants have been checked.
    Session,
    /// A Raft snapshot, to the one who took the connection.
    Snapshot(SnapshotHead),
    /// A group's part of a backup, from the one who took the connection, or a fault in its place.
    Export(u64),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    /// Gives a [`Status`], without `leads` if the caller has that version of them.
    Pulse {
        cluster: Option<u64>,
        leads_version: u64,
    },
    /// A connection can outlast its caller's being blank, so these two name the cluster again.
    Raft {
        cluster: Option<u64>,
        group: u64,
        call: RaftCall,
    },
    /// Gives an index of the meta group that covers everything committed so far.
    ReadIndex,
    /// Commits the change that follows, which says what it was decided on.
    Propose,
    /// Returns once the node has caught up with the meta group to this index, or is stopping.
    CatchUp(u64),
    Draw(DrawCall),
    /// Answers the admin call that follows, whose grants have been checked.
    Admin,
    /// Takes the Felix broker's report that follows, whose grant has been checked.
    BrokerReport,
}

/// How a node is doing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) member: MemberId,
    /// Its name and release.
    pub(crate) server: String,
    /// The newest format that it reads, if that is not 1.
    pub(crate) format: Option<u32>,
    /// Where clients reach it.
    pub(crate) addresses: crate::session::Addresses,
    /// It has never been in a cluster and never had data.
    pub(crate) blank: bool,
    /// It has caught up since it started.
    pub(crate) ready: bool,
    /// It is about to stop, and wants to lead nothing.
    pub(crate) stopping: bool,
    /// It has lately confirmed its registry with the meta group's leader.
    pub(crate) fresh: bool,
    /// The groups that it leads, and in which terms.
    pub(crate) leads: Option<BTreeMap<u64, u64>>,
    pub(crate) leads_version: u64,
    /// The members of those groups.
    pub(crate) in_use: BTreeSet<MemberId>,
    /// The members that one of those groups is still catching up, or waits to make a voter.
    pub(crate) behind: BTreeSet<MemberId>,
    /// An index of the meta group, if those groups have just the members that the registry gave
    /// them by then, and all of these know it.
    pub(crate) settled: Option<u64>,
}

impl Status {
    pub(super) fn new(member: MemberId) -> Self {
        let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
        let (format, leads) = (Some(fila_log::FORMAT), Some(BTreeMap::new()));
        Self { member, server, format, leads, leads_version: 1, ..Self::default() }
    }

    pub(crate) fn reads(&self, format: u32) -> bool {
        self.format.unwrap_or(1) >= format
    }

    pub(crate) fn leads(&self, group: u64) -> bool {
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
