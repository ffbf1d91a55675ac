//! Steering single jobs, and waking those who wait for them.

use std::collections::BTreeMap;

use felix_fila_wire::fila::Response;
use fila_core::{Seq, Unsteerable};
use tokio::sync::oneshot;

use super::Driver;
use crate::queue::Steering;

#[derive(Default)]
pub(super) struct Followers {
    /// The requests that wait for a command about their job to be applied.
    deferred: BTreeMap<Seq, Vec<Steering>>,
    /// Dropping one says that its job has ended.
    watches: BTreeMap<Seq, Vec<oneshot::Sender<()>>>,
    /// How many more may be added before those that nobody listens to are dropped.
    until_sweep: usize,
}

impl Followers {
    fn watch(&mut self, seq: Seq, watch: oneshot::Sender<()>) {
        if self.until_sweep == 0 {
            self.watches.values_mut().for_each(|some| some.retain(|it| !it.is_closed()));
            self.watches.retain(|_, some| !some.is_empty());
            self.until_sweep = 64 + self.watches.values().map(Vec::len).sum::<usize>();
        }
        self.until_sweep -= 1;
        self.watches.entry(seq).or_default().push(watch);
    }
}

impl Driver {
    pub(super) fn steer(&mut self, seq: Seq, steering: Steering) {
        let now = self.clock.now();
        let outcome = self.queue.read(|ledger| self.leader.steer(ledger, seq, steering.steer, now));
        self.leader.outputs().moved.get_or_insert_default();
        if outcome == Err(Unsteerable::Moving) {
            return self.followers.deferred.entry(seq).or_default().push(steering);
        }
        self.count_command(None);
        steering.watch.into_iter().for_each(|watch| self.followers.watch(seq, watch));
        let watches = self.take_watches_if_ended(seq);
        let lease = self.leader.outputs().cancelled.pop();
        let worker = lease.and_then(|it| Some((self.subscribers.get(&it.holder)?.clone(), it)));
        self.open.push(Box::new(move || {
            drop(watches);
            if let Some((outbox, lease)) = worker {
                outbox.tell(Response::Cancelled { consumer: lease.holder, token: lease.token });
            }
            _ = steering.answer.send(outcome);
        }));
    }

    /// Follows up on the jobs that an applied batch has deleted or put back.
    pub(super) fn follow_jobs(&mut self) {
        let Some(moved) = self.leader.outputs().moved.take() else { return };
        for seq in moved {
            self.take_watches_if_ended(seq);
            for steering in self.followers.deferred.remove(&seq).unwrap_or_default() {
                self.steer(seq, steering);
            }
        }
        let Followers { deferred, watches, .. } = &self.followers;
        self.leader.outputs().moved = (!deferred.is_empty() || !watches.is_empty()).then(Vec::new);
    }

    fn take_watches_if_ended(&mut self, seq: Seq) -> Option<Vec<oneshot::Sender<()>>> {
        self.followers.watches.get(&seq)?;
        let is_open = |ledger: &_| {
            self.leader.is_unfinished(ledger, seq) && !self.leader.is_cancelled(ledger, seq)
        };
        (!self.queue.read(is_open)).then(|| self.followers.watches.remove(&seq))?
    }
}
