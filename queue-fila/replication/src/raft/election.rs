//! Standing for election. A candidate first makes a trial, which changes nobody's term.
//!
//! openraft's own trial waits out a fixed lease. Here it is the nodes' heartbeats that say whether
//! a group has a leader.

use std::collections::BTreeSet;

use fila_log::{EntryId, Vote};
use futures_util::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use openraft::{EntryPayload, raft::AppendEntriesRequest};
use tokio::sync::MutexGuard;

use super::{
    group::{Consensus, Engine, Raft},
    rpc::{Ballot, Id, RaftAnswer, RaftCall},
    types,
};
use crate::transport::{Call, MemberId};

impl Consensus {
    /// Stands for election if a quorum would vote for this node. A group that has no log yet is
    /// founded with `founders`, which every one of them must give alike.
    pub async fn stand(&self, founders: &BTreeSet<MemberId>) {
        match &self.engine {
            Engine::Raft(raft, _) => Box::pin(self.campaign(raft, founders)).await,
            Engine::Solo(solo) => {
                solo.stand(founders);
                self.standing.send_modify(|_| ());
            }
        }
    }

    async fn campaign(&self, raft: &Raft, founders: &BTreeSet<MemberId>) {
        // These fail only when another member was quicker, or the group has stopped.
        if self.is_blank() && founders.contains(&self.mesh.me) {
            match self.log.vote().filter(|vote| vote.term > 0) {
                Some(vote) => self.found_after(raft, vote, founders).await,
                None => _ = raft.initialize(founders.clone()).await,
            }
        } else if !self.is_blank() && !self.is_damaged() && self.would_win().await {
            _ = raft.trigger().elect(false).await;
        }
    }

    /// Appends the first entry as `initialize` would, which openraft refuses to a node that has
    /// voted. The founder that it voted for may be gone without having sent that entry to anyone.
    async fn found_after(&self, raft: &Raft, vote: Vote, founders: &BTreeSet<MemberId>) {
        // It would replace any entries that a leader has just sent.
        let _turn = self.founding.lock().await;
        let is_blank = raft.with_raft_state(|state| state.log_ids.last().is_none()).await;
        if !is_blank.unwrap_or_default() {
            return;
        }
        let log_id = types::log_id(EntryId { term: 0, node: self.mesh.me, index: 0 });
        let members = types::Membership::new_with_defaults(vec![founders.clone()], []);
        let request = AppendEntriesRequest {
            // Under a real leader's vote, the entry would count as matching that leader's log.
            vote: types::load_vote(Vote { term: vote.term + 1, node: 0, committed: true }),
            prev_log_id: None,
            entries: vec![types::Entry { log_id, payload: EntryPayload::Membership(members) }],
            leader_commit: None,
        };
        _ = raft.append_entries(request).await;
    }

    pub(super) async fn turn_if_blank(&self) -> Option<MutexGuard<'_, ()>> {
        OptionFuture::from(self.is_blank().then(|| self.founding.lock())).await
    }

    pub(super) fn answer_trial(&self, Ballot(term, ..): Ballot, theirs: Option<Id>) -> RaftAnswer {
        let (own, last) = (self.log.vote().unwrap_or_default(), self.log.last());
        let granted = term > own.term && theirs.map(EntryId::from) >= last;
        let vote = Ballot(own.term, own.node, own.committed);
        RaftAnswer::Voted { vote, last: last.map(Id::from), granted }
    }

    /// Whether a quorum knows of no leader, and has no later log. A member's higher term does not
    /// count against this node, which learns it from the real vote.
    async fn would_win(&self) -> bool {
        let (mesh, status) = (&self.mesh, self.status());
        let (vote, last) = (self.log.vote(), self.log.last());
        let call = RaftCall::Vote {
            vote: Ballot(vote.map_or(0, |Vote { term, .. }| term) + 1, mesh.me, false),
            last: last.map(Id::from),
            trial: true,
            handed_over: false,
        };
        let call = &Call::Raft { cluster: mesh.cluster.get().copied(), group: self.id, call };
        let ask = |voter: MemberId| async move {
            let answer = mesh.member(voter)?.call(call, Vec::new()).await.ok()?;
            let RaftAnswer::Voted { last: theirs, .. } = answer else { return None };
            (theirs.map(EntryId::from) <= last).then_some(voter)
        };
        let mut answers: FuturesUnordered<_> = status.voters().map(ask).collect();
        let mut willing = BTreeSet::from([mesh.me]);
        while !status.has_quorum(|voter| willing.contains(&voter)) {
            let Some(answer) = answers.next().await else { return false };
            willing.extend(answer);
        }
        // If it has voted meanwhile, another election is under way.
        self.log.vote() == vote
    }
}
