//! Purges and redrives, a slice at a time between other work.

use super::{Fate, Leader, SLICE, hold::Stage};
use crate::{Command, Fields, JobState, Key, Ledger, Seq, Side};

/// A change to many messages. It covers those that wait when their turn comes, oldest first, and
/// none that were enqueued after it began.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bulk {
    /// Deletes the messages of one side, or those of one key.
    Purge(Side, Option<Key>),
    /// Deletes the messages of one side, leased ones too.
    PurgeAll(Side),
    /// Forgets the idempotency keys.
    Forget,
    /// Moves dead letters, or those of one key, back to the main side, up to a number.
    Redrive(Option<Key>, Option<u64>),
}

#[derive(Debug)]
pub(super) struct Job {
    id: u64,
    bulk: Bulk,
    next: Seq,
    last: Seq,
    done: u64,
}

impl<B: Fields> Leader<B> {
    /// Starts a bulk job. Its end is put out under `id`.
    pub fn start(&mut self, id: u64, bulk: Bulk) {
        self.jobs.push_back(Job { id, bulk, next: 0, last: self.pending.confirmed(), done: 0 });
    }

    /// Does one slice of the job whose turn it is.
    pub(super) fn run_job(&mut self, ledger: &Ledger) {
        let Some(mut job) = self.jobs.pop_front() else { return };
        let (side, key, most) = match &job.bulk {
            Bulk::Purge(side, key) => (*side, key, u64::MAX),
            Bulk::PurgeAll(side) => (*side, &None, u64::MAX),
            Bulk::Redrive(key, most) => (Side::Dead, key, most.unwrap_or(u64::MAX)),
            Bulk::Forget => return self.forget_slice(ledger, job),
        };
        let mut messages =
            ledger.messages(side).from(job.next).take_while(|(seq, _)| *seq <= job.last);
        for _ in 0..SLICE {
            let Some((seq, message)) = messages.next().filter(|_| job.done < most) else {
                return self.outputs.finished.push((job.id, job.done));
            };
            if let Bulk::PurgeAll(_) = job.bulk {
                match self.moving.get(&seq) {
                    // It is about to be waiting again, and is met again once it is.
                    Some(Fate::Waiting) => break,
                    Some(Fate::Deleted | Fate::Cancelled) => {}
                    None => self.revoke(seq),
                }
            }
            job.next = seq + 1;
            if key.as_ref().is_some_and(|key| *key != message.key) {
                continue;
            }
            // One that is only picked has no lease, and its throttle may well deny it one.
            if self.holds.get(&seq).is_some_and(|hold| hold.stage == Stage::Drawing) {
                self.give_back(ledger, [seq]);
            }
            if !self.holds.contains_key(&seq) && !self.moving.contains_key(&seq) {
                match job.bulk {
                    Bulk::Redrive(..) => self.redrive(ledger, seq),
                    _ => self.end(ledger, seq, JobState::Purged),
                }
                job.done += 1;
            }
        }
        self.jobs.push_back(job);
    }

    fn forget_slice(&mut self, ledger: &Ledger, mut job: Job) {
        let keys = ledger.image().seen.from(job.next).take_while(|(seq, _)| *seq <= job.last);
        let Some((last, _)) = keys.take(4 * SLICE).last() else {
            return self.outputs.finished.push((job.id, 0));
        };
        self.commands.push(Command::Forget(last));
        job.next = last + 1;
        self.jobs.push_back(job);
    }
}
