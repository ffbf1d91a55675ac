//! A group's answers to its other members.

use bytes::Bytes;
use felix_fila_wire::fila::WireError;
use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};

use super::{
    group::Consensus,
    rpc::{Id, RaftAnswer, RaftCall, failed},
    types::{self, LogId},
};
use crate::format::entry::META_GROUP;

impl Consensus {
    pub(crate) async fn answer(
        &self,
        call: RaftCall,
        mut data: Bytes,
    ) -> Result<RaftAnswer, WireError> {
        let raft = self.raft().map_err(failed)?;
        Ok(match call {
            RaftCall::Append { vote, previous, commit, entries } => {
                let split =
                    |(_, len): &(Id, usize)| (*len <= data.len()).then(|| data.split_to(*len));
                let data: Option<Vec<Bytes>> = entries.iter().map(split).collect();
                let data = data.ok_or_else(|| failed("an entry is cut short"))?;
                let needs_room = !data.is_empty() && self.id != META_GROUP;
                let _arriving =
                    needs_room.then(|| self.storage.admit(&data)).transpose().map_err(failed)?;
                let entry = |((id, _), data): ((Id, usize), Bytes)| {
                    types::load_entry(id.into(), data, None).map_err(failed)
                };
                let request = AppendEntriesRequest {
                    entries: entries.into_iter().zip(data).map(entry).collect::<Result<_, _>>()?,
                    vote: vote.into(),
                    prev_log_id: previous.map(LogId::from),
                    leader_commit: commit.map(LogId::from),
                };
                let _turn = self.turn_if_blank().await;
                match raft.append_entries(request).await.map_err(failed)? {
                    Ok(_) => RaftAnswer::Done,
                    Err(AppendError::Conflict { .. }) => RaftAnswer::Conflict,
                    Err(AppendError::HigherVote(vote)) => RaftAnswer::Higher(vote.into()),
                }
            }
            RaftCall::Vote { vote, last, trial: true, .. } => self.answer_trial(vote, last),
            RaftCall::Vote { vote, last, .. } => {
                // The caller has checked that nobody claims to lead, so openraft's lease is waived.
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(LogId::from),
                    leadership_transfer_from: self.log.vote().map(types::load_vote),
                };
                let response = raft.vote(request).await;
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
                raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
                RaftAnswer::Done
            }
        })
    }
}
