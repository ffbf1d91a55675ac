//! A group's answers to its other members.

use std::io;

use bytes::Bytes;
use felix_fila_wire::fila::WireError;
use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};

use super::{
    group::Consensus,
    rpc::{Ballot, Id, RaftAnswer, RaftCall, SnapshotHead, failed},
    state_machine::SnapshotData,
    types::{self, LogId, Snapshot},
};
use crate::transport::{Stream, bulk, write_json};

impl Consensus {
    pub(crate) async fn answer(
        &self,
        call: RaftCall,
        mut data: Bytes,
    ) -> Result<RaftAnswer, WireError> {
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
                    Ok(_) => RaftAnswer::Done,
                    Err(AppendError::Conflict { .. }) => RaftAnswer::Conflict,
                    Err(AppendError::HigherVote(vote)) => RaftAnswer::Higher(vote.into()),
                }
            }
            RaftCall::Vote { vote, last, trial, handed_over, handed_over_by } => {
                // A node of level 1 does not say by whom.
                let followed =
                    || handed_over.then(|| self.log.vote()).flatten().map(types::load_vote);
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(LogId::from),
                    leadership_transfer_from: handed_over_by.map(Into::into).or_else(followed),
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

    /// Installs the snapshot that `stream` brings, and answers its sender. It is first read into a
    /// spare machine, while the group goes on with the state that it has.
    pub(crate) async fn receive_snapshot(
        &self,
        head: SnapshotHead,
        mut stream: Stream,
    ) -> io::Result<()> {
        let (mut spare, log) = ((self.spare)(), self.storage.log.clone());
        let import = move |input: &mut dyn io::Read| {
            let mut blobs = log.import();
            spare.import(head.applied.map(Into::into), input, &mut blobs)?;
            Ok(SnapshotData { captured: spare.capture(), _kept: Box::new(blobs.finish()?) })
        };
        let data = self.storage.executor.consume(bulk::receive(&mut stream), import).await?;
        let snapshot = Snapshot { meta: data.captured.meta.clone(), snapshot: data };
        let installed = self.raft.install_full_snapshot(head.vote.into(), snapshot).await;
        let vote = installed.map(|response| Ballot::from(response.vote)).map_err(failed);
        write_json(&mut stream, vote).await.map_err(io::Error::other)
    }
}
