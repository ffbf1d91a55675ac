//! The types that openraft works with, and how each maps to what is stored.

use std::{fmt, io};

use bytes::Bytes;
use fila_log::EntryId;
use openraft::{EmptyNode, EntryPayload, impls::leader_id_adv::LeaderId};

use crate::format::entry::{self, Members, Preface};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = bool,
        Node = EmptyNode,
);

pub(super) type LogId = openraft::LogId<LeaderId<u64, u64>>;
pub(super) type Entry = <Types as openraft::RaftTypeConfig>::Entry;
pub(super) type Vote = <Types as openraft::RaftTypeConfig>::Vote;
pub(super) type Membership = openraft::Membership<u64, EmptyNode>;
pub(super) type StoredMembership = openraft::StoredMembership<LeaderId<u64, u64>, Membership>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<LeaderId<u64, u64>, Membership>;
pub(super) type Snapshot<D> = openraft::Snapshot<LeaderId<u64, u64>, Membership, D>;

/// The bytes of an entry, which only its group's machine reads.
#[derive(Clone)]
pub(crate) struct Proposal {
    pub(super) data: Bytes,
    /// Where this node's log keeps them. It is known once the entry has been read back, as every
    /// entry is before it is applied.
    pub(super) at: Option<u64>,
}

impl Proposal {
    pub(super) fn new(data: Bytes) -> Self {
        Self { data, at: None }
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.data.len())
    }
}

/// Payloads stay out of logs.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) fn log_id(id: EntryId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.node }, id.index)
}

pub(super) fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
}

pub(super) fn store_vote(vote: &Vote) -> fila_log::Vote {
    fila_log::Vote {
        term: vote.leader_id.term,
        node: vote.leader_id.node_id,
        committed: vote.committed,
    }
}

pub(super) fn load_vote(vote: fila_log::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.node }, committed: vote.committed }
}

pub(super) fn store_entry(entry: Entry) -> (EntryId, Bytes) {
    let data = match entry.payload {
        EntryPayload::Blank => Bytes::from_static(&[entry::BLANK]),
        EntryPayload::Membership(membership) => {
            entry::encode(entry::MEMBERS, &members(&membership))
        }
        EntryPayload::Normal(proposal) => proposal.data,
    };
    (entry_id(entry.log_id), data)
}

/// `at` is where this node's log keeps `data`, if it does yet.
pub(super) fn load_entry(id: EntryId, data: Bytes, at: Option<u64>) -> io::Result<Entry> {
    let payload = match data.first() {
        Some(&entry::BLANK) => EntryPayload::Blank,
        Some(&entry::MEMBERS) => {
            EntryPayload::Membership(membership(entry::decode(entry::MEMBERS, &data)?))
        }
        _ => EntryPayload::Normal(Proposal { data, at }),
    };
    Ok(Entry { log_id: log_id(id), payload })
}

pub(super) fn store_membership(stored: &StoredMembership) -> Preface {
    let since = stored.log_id().map(entry_id).map(|id| (id.term, id.node, id.index));
    Preface { members_since: since, members: members(stored.membership()) }
}

pub(super) fn load_membership(preface: Preface) -> StoredMembership {
    let since =
        preface.members_since.map(|(term, node, index)| log_id(EntryId { term, node, index }));
    StoredMembership::new(since, membership(preface.members))
}

fn members(membership: &Membership) -> Members {
    let nodes = membership.nodes().map(|(id, _)| *id).collect();
    Members { voters: membership.get_joint_config().clone(), nodes }
}

fn membership(members: Members) -> Membership {
    Membership::new_with_defaults(members.voters, members.nodes)
}
