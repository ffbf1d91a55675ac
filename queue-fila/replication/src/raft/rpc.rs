//! Raft's messages as they cross the wire.

use bytes::Bytes;
use felix_fila_wire::fila::{Code, WireError};
use fila_log::EntryId;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use super::types::{self, LogId, Types, Vote};
use crate::transport::MemberId;

/// What a snapshot's connection says first.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SnapshotHead {
    pub(crate) group: u64,
    pub(super) vote: Ballot,
    pub(super) applied: Option<Id>,
}

/// An entry's term, the member that led in it, and its index.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Id(u64, MemberId, u64);

/// A vote's term, whom it is for, and whether a quorum has granted it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ballot(pub(super) u64, pub(super) MemberId, pub(super) bool);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RaftCall {
    /// The entries' data follows, with these lengths.
    Append {
        vote: Ballot,
        previous: Option<Id>,
        commit: Option<Id>,
        entries: Vec<(Id, usize)>,
    },
    /// With `trial`, it only asks whether it would get the vote.
    Vote {
        vote: Ballot,
        last: Option<Id>,
        trial: bool,
        handed_over: bool,
    },
    HandOver {
        vote: Ballot,
        last: Option<Id>,
        successor: MemberId,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RaftAnswer {
    Done,
    Conflict,
    Higher(Ballot),
    Voted { vote: Ballot, last: Option<Id>, granted: bool },
}

impl From<LogId> for Id {
    fn from(id: LogId) -> Self {
        Self(id.leader_id.term, id.leader_id.node_id, id.index)
    }
}

impl From<EntryId> for Id {
    fn from(id: EntryId) -> Self {
        Self(id.term, id.node, id.index)
    }
}

impl From<Id> for EntryId {
    fn from(Id(term, node, index): Id) -> Self {
        Self { term, node, index }
    }
}

impl From<Id> for LogId {
    fn from(id: Id) -> Self {
        types::log_id(id.into())
    }
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self(vote.leader_id.term, vote.leader_id.node_id, vote.committed)
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot(term, node, committed): Ballot) -> Self {
        types::load_vote(fila_log::Vote { term, node, committed })
    }
}

impl RaftCall {
    /// Whether it asks for a vote that the leader has not called for.
    pub(crate) fn is_challenge(&self) -> bool {
        matches!(self, Self::Vote { handed_over: false, .. })
    }

    pub(super) fn append(request: AppendEntriesRequest<Types>) -> (Self, Vec<Bytes>) {
        let split = |entry: types::Entry| {
            let (id, (_, data)) = (entry.log_id.into(), types::store_entry(entry));
            ((id, data.len()), data)
        };
        let (entries, data) = request.entries.into_iter().map(split).unzip();
        let (previous, commit) =
            (request.prev_log_id.map(Id::from), request.leader_commit.map(Id::from));
        (Self::Append { vote: request.vote.into(), previous, commit, entries }, data)
    }

    pub(super) fn vote(request: &VoteRequest<Types>) -> Self {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Id::from));
        Self::Vote {
            vote,
            last,
            trial: false,
            handed_over: request.leadership_transfer_from.is_some(),
        }
    }
}

pub(super) fn failed(why: impl ToString) -> WireError {
    WireError::refused(Code::UNAVAILABLE, why.to_string())
}
