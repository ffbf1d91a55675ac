//! Raft's messages as they cross the wire, and a group's answers to them.

use bytes::Bytes;
use felix_fila_wire::fila::{Code, Fault};
use fila_log::EntryId;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::{
    Consensus,
    types::{self, LogId, Types, Vote},
};
use crate::mesh::MemberId;

/// An entry's term, the member that led in it, and its index.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Id(u64, MemberId, u64);

/// A vote's term, whom it is for, and whether a quorum has granted it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ballot(u64, MemberId, bool);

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
    Partial(Option<Id>),
    Conflict,
    Higher(Ballot),
    Voted { vote: Ballot, last: Option<Id>, granted: bool },
}

impl From<LogId> for Id {
    fn from(id: LogId) -> Self {
        Self(id.leader_id.term, id.leader_id.node_id, id.index)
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

    pub(super) fn vote(request: &VoteRequest<Types>, trial: bool) -> Self {
        let (last, handed_over) = (request.last_log_id.map(Id::from), request.leadership_transfer);
        Self::Vote { vote: request.vote.into(), last, trial, handed_over }
    }
}

impl Consensus {
    pub(crate) async fn answer(
        &self,
        call: RaftCall,
        mut data: Bytes,
    ) -> Result<RaftAnswer, Fault> {
        Ok(match call {
            RaftCall::Append { vote, previous, commit, entries } => {
                let entry = |(id, len): (Id, usize)| {
                    let data = (len <= data.len())
                        .then(|| data.split_to(len))
                        .ok_or_else(|| failed("an entry is cut short"))?;
                    types::load_entry(id.into(), data, None).map_err(failed)
                };
                let request = AppendEntriesRequest {
                    entries: entries.into_iter().map(entry).collect::<Result<_, _>>()?,
                    vote: vote.into(),
                    prev_log_id: previous.map(LogId::from),
                    leader_commit: commit.map(LogId::from),
                };
                match self.raft.append_entries(request).await.map_err(failed)? {
                    AppendEntriesResponse::Success => RaftAnswer::Done,
                    AppendEntriesResponse::PartialSuccess(last) => {
                        RaftAnswer::Partial(last.map(Id::from))
                    }
                    AppendEntriesResponse::Conflict => RaftAnswer::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => RaftAnswer::Higher(vote.into()),
                }
            }
            RaftCall::Vote { vote, last, trial, handed_over } => {
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(LogId::from),
                    leadership_transfer: handed_over,
                };
                let response = if trial {
                    self.raft.pre_vote(request).await
                } else {
                    self.raft.vote(request).await
                };
                let VoteResponse { vote, vote_granted, last_log_id } = response.map_err(failed)?;
                RaftAnswer::Voted {
                    vote: vote.into(),
                    last: last_log_id.map(Id::from),
                    granted: vote_granted,
                }
            }
            RaftCall::HandOver { vote, last, successor } => {
                let request =
                    TransferLeaderRequest::new(vote.into(), successor, last.map(LogId::from));
                self.raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
                RaftAnswer::Done
            }
        })
    }
}

pub(super) fn failed(why: impl ToString) -> Fault {
    Fault::refused(Code::UNAVAILABLE, why.to_string())
}
