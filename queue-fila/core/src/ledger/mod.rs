//! The replicated state of a queue. Applying reads no clock, random number or hash order.

mod dedup;
mod footprint;
mod key_counts;
mod outcomes;
mod rewind;

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use self::{dedup::Dedup, key_counts::KeyCounts, outcomes::Outcomes};
pub use dedup::Producer;

use crate::{
    Batch, Body, Cause, Command, Extra, JobFields, JobState, Key, Lease, Message, Millis, Note,
    Outcome, Progress, Schedule, Seen, Seq, Side, Submission, Table, Token,
};

/// Weights other than 1 outlive their key's messages, up to this many.
const REMEMBERED_WEIGHTS: usize = 100_000;

/// Everything that a checkpoint or snapshot holds. A clone shares the large parts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// The serial of the last batch.
    pub serial: u64,
    /// The time of the last batch.
    pub time: Millis,
    /// While that may come from a wrong clock, the last time that did not.
    pub trusted_time: Option<Millis>,
    /// The highest message number given out.
    pub last_seq: Seq,
    /// The highest token given out.
    pub last_token: Token,
    /// The messages of each [`Side`].
    pub messages: [Table<Message>; 2],
    /// The live leases.
    pub leases: HashMap<Seq, Lease>,
    /// The weights other than 1.
    pub weights: Arc<HashMap<Key, u16>>,
    /// The producers, the longest silent first.
    pub producers: Table<Producer>,
    /// The idempotency keys, by the message that first had each.
    pub seen: Table<Seen>,
    /// What is kept of messages that were deleted.
    pub outcomes: Table<Outcome>,
    /// Until when keys are held. Those whose time is over are dropped now and then.
    pub held_keys: Arc<BTreeMap<(Side, Key), Millis>>,
    /// The schedules, by name.
    pub schedules: Arc<BTreeMap<Arc<str>, Arc<Schedule>>>,
    /// How far the bindings have come, by their ids.
    pub bindings: BTreeMap<u64, Progress>,
}

/// An [`Image`] and the indexes derived from it.
#[derive(Debug, Default)]
pub struct Ledger {
    image: Image,
    key_counts: [KeyCounts; 2],
    dedup: Dedup,
    outcomes: Outcomes,
    live_bytes: u64,
    /// The messages' part of the footprint.
    message_bytes: u64,
    /// That of the schedules.
    schedule_bytes: u64,
}

impl Ledger {
    /// How many messages to [`warm`](Self::warm) at a time.
    pub(crate) const WARMED: usize = 32;

    /// The ledger that `image` was taken of.
    pub fn restore(image: Image) -> Self {
        let mut ledger = Self {
            dedup: Dedup::of(&image),
            outcomes: Outcomes::of(&image),
            schedule_bytes: image.schedules.values().map(|one| footprint::of_schedule(one)).sum(),
            ..Self::default()
        };
        for (key_counts, messages) in ledger.key_counts.iter_mut().zip(&image.messages) {
            for (_, message) in messages.iter() {
                key_counts.add(message.key.clone());
                ledger.live_bytes += u64::from(message.body.len);
                ledger.message_bytes += footprint::of_message(message);
            }
        }
        Self { image, ..ledger }
    }

    /// Its state, to read or to clone.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The length of all bodies.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes + self.outcomes.body_bytes
    }

    /// The messages of one side.
    pub fn messages(&self, side: Side) -> &Table<Message> {
        &self.image.messages[side as usize]
    }

    /// A message, on whichever side it is.
    pub fn message(&self, seq: Seq) -> Option<&Message> {
        self.image.messages.iter().find_map(|messages| messages.get(seq))
    }

    /// Brings messages into the processor's cache. One key's messages lie far apart when many keys
    /// enqueue at once, and in a loop this short the waits for them overlap.
    pub(crate) fn warm(&self, seqs: impl Iterator<Item = Seq>) {
        let main = self.messages(Side::Main);
        std::hint::black_box(
            seqs.filter(|seq| main.get(*seq).is_some_and(|it| it.extra.is_some())).count(),
        );
    }

    /// The weight last given for `key`.
    pub fn weight(&self, key: &Key) -> u16 {
        self.image.weights.get(key).copied().unwrap_or(1)
    }

    /// How many messages `key` has on one side, leased ones included.
    pub fn backlog(&self, side: Side, key: &Key) -> u64 {
        self.key_counts[side as usize].count(key)
    }

    /// Each key of one side and its number of messages, in no order.
    pub fn keys(&self, side: Side) -> impl ExactSizeIterator<Item = (&Key, u64)> {
        self.key_counts[side as usize].iter()
    }

    /// Notes that compaction moved a body. This is the one change that is not replicated.
    pub fn relocate(&mut self, seq: Seq, from: Body, to: Body) {
        if let Some(message) = self.message_mut(seq).filter(|message| message.body == from) {
            message.body = to;
        } else if let Some(outcome) = self.image.outcomes.get_mut(seq)
            && outcome.message.body == from
        {
            outcome.message.body = to;
        }
    }

    /// The same for a result.
    pub fn relocate_result(&mut self, seq: Seq, from: Body, to: Body) {
        if let Some(outcome) = self.image.outcomes.get_mut(seq).filter(|it| it.result == Some(from))
        {
            outcome.result = Some(to);
        }
    }

    /// Drops a message or its outcome without a trace, as a repair must if its contents are lost.
    pub fn erase(&mut self, seq: Seq) {
        self.take(seq);
        self.outcomes.remove(&mut self.image, seq);
    }

    /// Applies a batch, unless it was planned on top of another that never came.
    ///
    /// A command about a message that is not there does nothing, so that no log can stop a replica.
    #[must_use = "the leader that planned a skipped batch is out of step"]
    pub fn apply(&mut self, batch: Batch<Body>) -> bool {
        let follows = batch.serial == self.image.serial + 1;
        if follows {
            self.apply_unchecked(batch);
        }
        follows
    }

    /// Applies a batch even across a hole in the log, as a repair must.
    pub fn apply_unchecked(&mut self, batch: Batch<Body>) {
        self.image.serial = batch.serial;
        // These two say how the batch's time is to be taken.
        match batch.commands.first() {
            Some(Command::Doubt(trusted)) => self.image.trusted_time = *trusted,
            Some(Command::Rewind(window)) => {
                rewind::rewind(&mut self.image, batch.time, *window);
                self.outcomes = Outcomes::of(&self.image);
            }
            _ => {}
        }
        self.image.time = self.image.time.max(batch.time);
        self.dedup.forget_old(&mut self.image, batch.commands.len());
        self.outcomes.forget_old(&mut self.image, batch.commands.len());
        let mut commands = batch.commands.into_iter();
        while commands.len() > 0 {
            self.warm(commands.as_slice().iter().take(Self::WARMED).filter_map(|command| {
                match command {
                    Command::Lease(seq, _) | Command::Remove(seq) => Some(*seq),
                    _ => None,
                }
            }));
            commands.by_ref().take(Self::WARMED).for_each(|command| self.execute(command));
        }
    }

    fn execute(&mut self, command: Command<Body>) {
        match command {
            Command::Enqueue(seq, submission) => self.enqueue(seq, submission),
            Command::Receipt { producer, oldest, receipt } => {
                self.dedup.note_receipt(&mut self.image, producer, oldest, receipt);
            }
            Command::Lease(seq, lease) => {
                self.image.last_token = self.image.last_token.max(lease.token);
                if self.message(seq).is_some() {
                    self.image.leases.insert(seq, lease);
                }
            }
            Command::Remove(seq) => self.end(seq, JobState::Succeeded, 0, None),
            Command::End(seq, state, keep, result) => {
                self.end(seq, state, keep, result.map(|it| *it))
            }
            Command::Note(seq, note) => {
                let time = self.image.time;
                self.edit(seq, |message| {
                    message.edit_job(|job| match note {
                        Note::Keep(span) => job.keep = job.keep.max(span),
                        Note::Progress(done) => job.progress = Some(done),
                        Note::Cancel => job.cancelled_at = Some(time),
                    });
                });
            }
            Command::HoldKey(side, key, until) => self.hold_key(side, key, until),
            Command::Schedule(name, schedule) => self.put_schedule(name, schedule),
            Command::Ticked(name, ticks) => {
                if let Some(terms) = self.image.schedules.get(&name).map(|it| it.terms.clone()) {
                    self.put_schedule(name, Some(Arc::new(Schedule { terms, ticks: *ticks })));
                }
            }
            Command::Bound(id, Some(progress)) => _ = self.image.bindings.insert(id, progress),
            Command::Bound(id, None) => _ = self.image.bindings.remove(&id),
            Command::Return(seq) => drop(self.image.leases.remove(&seq)),
            Command::Retry(seq, due, error) => {
                let leased_at = self.image.leases.remove(&seq).map(|lease| lease.given_at());
                self.edit(seq, |message| {
                    message.attempts = message.attempts.saturating_add(1);
                    message.edit(|extra| {
                        extra.due = due;
                        extra.first_leased_at = extra.first_leased_at.or(leased_at);
                        extra.last_error = error.or(extra.last_error.take());
                        extra.job = extra.job.take().and_then(|job| without_progress(*job));
                    });
                });
            }
            Command::Bury(seq, cause) => self.change_side(seq, Some(cause), None),
            Command::Redrive(seq, expires) => self.change_side(seq, None, expires),
            Command::Reschedule(seq, due) => {
                self.edit(seq, |message| message.edit(|extra| extra.due = due));
            }
            Command::Forget(last) => self.dedup.forget_up_to(&mut self.image, last),
            Command::Doubt(trusted) => self.image.trusted_time = trusted,
            Command::Rewind(_) => {}
        }
    }

    fn enqueue(&mut self, seq: Seq, submission: Submission<Body>) {
        if seq <= self.image.last_seq {
            return;
        }
        self.image.last_seq = seq;
        let Submission { key, weight, extra, seen, body } = submission;
        if let Some(weight) = weight.filter(|weight| *weight != self.weight(&key)) {
            let weights = Arc::make_mut(&mut self.image.weights);
            match weight {
                1 => weights.remove(&key),
                _ => weights.insert(key.clone(), weight),
            };
        }
        if let Some(seen) = seen {
            self.dedup.note_seen(&mut self.image, seq, *seen);
        }
        self.put(seq, Message { key, enqueued_at: self.image.time, attempts: 0, body, extra });
    }

    fn end(&mut self, seq: Seq, state: JobState, keep: Millis, result: Option<Body>) {
        let Some((message, lease)) = self.take(seq) else { return };
        self.forget_weight(&message.key);
        let keep = message.job().map_or(keep, |job| job.keep.max(keep));
        if keep > 0 {
            // A job ends once, whatever then deletes its message.
            let state = match (message.side(), message.cancelled_at()) {
                (Side::Dead, _) => JobState::Dead,
                (Side::Main, Some(_)) => JobState::Cancelled,
                (Side::Main, None) => state,
            };
            let (leased_at, deleted_at) = (lease.map(|lease| lease.given_at()), self.image.time);
            let until = deleted_at.saturating_add(keep);
            let outcome = Outcome { state, message, leased_at, deleted_at, until, result };
            self.outcomes.insert(&mut self.image, seq, outcome);
        }
    }

    fn edit(&mut self, seq: Seq, change: impl FnOnce(&mut Message)) {
        let Some(message) = self.message_mut(seq) else { return };
        let before = footprint::of_message(message);
        change(message);
        let after = footprint::of_message(message);
        self.message_bytes = self.message_bytes + after - before;
    }

    fn hold_key(&mut self, side: Side, key: Key, until: Millis) {
        let (held, time) = (Arc::make_mut(&mut self.image.held_keys), self.image.time);
        if held.insert((side, key), until).is_none() && held.len().is_power_of_two() {
            held.retain(|_, until| time < *until);
        }
    }

    fn put_schedule(&mut self, name: Arc<str>, schedule: Option<Arc<Schedule>>) {
        let all = Arc::make_mut(&mut self.image.schedules);
        self.schedule_bytes += schedule.as_deref().map_or(0, footprint::of_schedule);
        let old = match schedule {
            Some(schedule) => all.insert(name, schedule),
            None => all.remove(&name),
        };
        self.schedule_bytes -= old.as_deref().map_or(0, footprint::of_schedule);
    }

    fn change_side(&mut self, seq: Seq, cause: Option<Box<Cause>>, expires: Option<Millis>) {
        let Some((mut message, _)) = self.take(seq) else { return };
        message.attempts = 0;
        message.edit(|extra| {
            // A dead letter shows how far it came.
            let job = extra.job.take();
            let job = if cause.is_some() { job } else { job.and_then(|it| without_progress(*it)) };
            *extra = Extra { group: extra.group, cause, expires, job, ..Extra::default() }
        });
        self.put(seq, message);
    }

    fn put(&mut self, seq: Seq, mut message: Message) {
        let side = message.side() as usize;
        message.key = self.key_counts[side].add(message.key);
        self.live_bytes += u64::from(message.body.len);
        self.message_bytes += footprint::of_message(&message);
        self.image.messages[side].insert(seq, message);
    }

    fn take(&mut self, seq: Seq) -> Option<(Message, Option<Lease>)> {
        let message = self.image.messages.iter_mut().find_map(|messages| messages.remove(seq))?;
        self.key_counts[message.side() as usize].remove(&message.key);
        self.live_bytes -= u64::from(message.body.len);
        self.message_bytes -= footprint::of_message(&message);
        Some((message, self.image.leases.remove(&seq)))
    }

    fn forget_weight(&mut self, key: &Key) {
        if self.image.weights.len() > REMEMBERED_WEIGHTS
            && self.key_counts.iter().all(|key_counts| key_counts.count(key) == 0)
            && self.image.weights.contains_key(key)
        {
            Arc::make_mut(&mut self.image.weights).remove(key);
        }
    }

    fn message_mut(&mut self, seq: Seq) -> Option<&mut Message> {
        self.image.messages.iter_mut().find_map(|messages| messages.get_mut(seq))
    }
}

fn without_progress(job: JobFields) -> Option<Box<JobFields>> {
    JobFields { progress: None, ..job }.boxed()
}
