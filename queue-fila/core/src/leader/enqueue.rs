//! Admitting new messages: producer sequence numbers, idempotency keys and caps.

use std::collections::{VecDeque, hash_map::Entry};

use foldhash::HashMap;

use super::{Leader, Sequel};
use crate::{
    Admission, Body, Command, Extra, Fields, JobFields, JobState, Key, Ledger, Message, Millis,
    Now, Receipt, Refusal, Seen, Seq, Side, Submission,
    table::trim,
    waiting::{Arrival, Waiting},
};

/// The most idempotency keys that one queue remembers.
const IDEMPOTENCY_KEYS: u64 = 10_000_000;
/// The most producers that one queue remembers.
const PRODUCERS: u64 = 1_000_000;

/// A message that asks to be enqueued.
#[derive(Debug, Clone, Default)]
pub struct Candidate<B> {
    /// Its fairness key.
    pub key: Key,
    /// That key's weight from now on.
    pub weight: Option<u16>,
    /// How long it waits first.
    pub delay: Option<Millis>,
    /// Instead, until when.
    pub at: Option<Millis>,
    /// How long it may wait.
    pub ttl: Option<Millis>,
    /// A hash of its ordering key.
    pub group: Option<u64>,
    /// A hash of its idempotency key.
    pub fingerprint: Option<[u8; 16]>,
    /// What it has as a job.
    pub job: Option<Box<JobFields>>,
    /// It is a dead letter on its way back, which no cap refuses.
    pub redriven: bool,
    /// Its contents.
    pub body: B,
}

/// A request's place among one producer's requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sequence {
    /// The number that the producer chose for itself.
    pub producer: u64,
    /// This request's number.
    pub number: u64,
    /// The lowest number that the producer may still send.
    pub oldest: u64,
}

/// Why a whole request was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misordered {
    /// An earlier request has not arrived.
    Gap,
    /// The producer has said that it would not send this one again.
    Stale,
    /// The queue remembers as many producers as it may.
    TooManyProducers,
}

/// What the leader has admitted and the ledger does not have yet.
#[derive(Debug, Default)]
pub(super) struct Pending {
    /// The last message that the ledger is known to have.
    confirmed: Seq,
    messages: VecDeque<(Message, Option<[u8; 16]>)>,
    /// Each key's number of messages here, and the last weight that one gave.
    keys: HashMap<Key, (u64, Option<u16>)>,
    seen: HashMap<[u8; 16], Seq>,
    receipts: HashMap<u64, VecDeque<Receipt>>,
}

impl Pending {
    pub(super) fn after(confirmed: Seq) -> Self {
        Self { confirmed, ..Self::default() }
    }

    pub(super) fn confirmed(&self) -> Seq {
        self.confirmed
    }

    /// A message, from here or from the ledger.
    pub(super) fn message<'a>(&'a self, ledger: &'a Ledger, seq: Seq) -> Option<&'a Message> {
        match seq.checked_sub(self.confirmed + 1) {
            Some(index) => {
                self.messages.get(usize::try_from(index).ok()?).map(|(message, _)| message)
            }
            None => ledger.message(seq),
        }
    }

    pub(super) fn weight(&self, ledger: &Ledger, key: &Key) -> u16 {
        self.keys.get(key).and_then(|(_, weight)| *weight).unwrap_or_else(|| ledger.weight(key))
    }

    /// Lets go of the messages that the ledger has, which may be more than the leader has been told.
    pub(super) fn confirm_messages(&mut self, ledger: &Ledger, waiting: &mut Waiting) {
        let last = ledger.image().last_seq;
        let confirmed = self.messages.drain(..(last - self.confirmed) as usize);
        for ((message, fingerprint), seq) in confirmed.zip(self.confirmed + 1..) {
            fingerprint.map(|fingerprint| self.seen.remove(&fingerprint));
            if let Entry::Occupied(mut entry) = self.keys.entry(message.key) {
                entry.get_mut().0 -= 1;
                if entry.get().0 == 0 {
                    entry.remove();
                    ledger.message(seq).inspect(|stored| waiting.share_key(&stored.key));
                }
            }
        }
        self.confirmed = last;
        trim(&mut self.keys);
        trim(&mut self.seen);
        if self.messages.is_empty() {
            self.messages.shrink_to(256);
        }
    }

    pub(super) fn confirm_receipt(&mut self, producer: u64) {
        if let Entry::Occupied(mut entry) = self.receipts.entry(producer) {
            entry.get_mut().pop_front();
            if entry.get().is_empty() {
                entry.remove();
            }
        }
    }

    fn next_seq(&self) -> Seq {
        self.confirmed + 1 + self.messages.len() as u64
    }

    /// The first answer to a request that has been seen before.
    fn replay(
        &self,
        ledger: &Ledger,
        sequence: Sequence,
    ) -> Result<Option<Vec<Admission>>, Misordered> {
        let pending = self.receipts.get(&sequence.producer).into_iter().flatten();
        let known = ledger.receipts(sequence.producer).iter().chain(pending);
        if let Some(receipt) = known.clone().find(|receipt| receipt.number == sequence.number) {
            return Ok(Some(receipt.admissions()));
        }
        let last = known.map(|receipt| receipt.number).max();
        match last {
            Some(last) if sequence.number < last => Err(Misordered::Stale),
            None if ledger.image().producers.len() >= PRODUCERS => {
                Err(Misordered::TooManyProducers)
            }
            _ if sequence.number == sequence.oldest || last == sequence.number.checked_sub(1) => {
                Ok(None)
            }
            _ => Err(Misordered::Gap),
        }
    }

    /// The messages of `key`, or of all keys, on `sides` and here.
    pub(super) fn backlog(&self, ledger: &Ledger, sides: &[Side], key: Option<&Key>) -> u64 {
        let Some(key) = key else {
            let stored: u64 = sides.iter().map(|side| ledger.messages(*side).len()).sum();
            return stored + self.messages.len() as u64;
        };
        let stored: u64 = sides.iter().map(|side| ledger.backlog(*side, key)).sum();
        stored + self.keys.get(key).map_or(0, |(count, _)| *count)
    }
}

impl<B: Fields> Leader<B> {
    /// Admits one request's messages, in order. Those that the driver has refused keep their place,
    /// so that a repeat of the request gets the same answer.
    pub fn enqueue(
        &mut self,
        ledger: &Ledger,
        sequence: Option<Sequence>,
        candidates: impl IntoIterator<Item = Result<Candidate<B>, Refusal>>,
        now: Now,
    ) -> Result<Vec<Admission>, Misordered> {
        self.observe(now);
        if let Some(first) =
            sequence.map(|one| self.pending.replay(ledger, one)).transpose()?.flatten()
        {
            return Ok(first);
        }
        self.pending.confirm_messages(ledger, &mut self.waiting[Side::Main as usize]);
        let first = self.pending.next_seq();
        let admit = |candidate: Result<Candidate<B>, Refusal>| {
            candidate.and_then(|one| self.admit(ledger, one)).unwrap_or_else(Admission::Refused)
        };
        let admissions: Vec<Admission> = candidates.into_iter().map(admit).collect();
        self.outputs.counters[Side::Main as usize].enqueued += self.pending.next_seq() - first;
        if let Some(Sequence { producer, number, oldest }) = sequence {
            let receipt = Receipt::new(number, first, &admissions);
            self.pending.receipts.entry(producer).or_default().push_back(receipt.clone());
            self.commands.push(Command::Receipt { producer, oldest, receipt });
            self.sequels.push(Sequel::Receipted(producer));
        }
        Ok(admissions)
    }

    /// Whether it remembers a request of `producer`.
    pub fn knows_producer(&self, ledger: &Ledger, producer: u64) -> bool {
        !ledger.receipts(producer).is_empty() || self.pending.receipts.contains_key(&producer)
    }

    pub(super) fn admit(
        &mut self,
        ledger: &Ledger,
        candidate: Candidate<B>,
    ) -> Result<Admission, Refusal> {
        let Candidate { key, weight, delay, at, ttl, group, fingerprint, job, redriven, body } =
            candidate;
        let (waiting, pending, time) =
            (&mut self.waiting[Side::Main as usize], &mut self.pending, self.time);
        let policy = waiting.policy();
        if let Some(fingerprint) = &fingerprint {
            let first = pending.seen.get(fingerprint).copied();
            if let Some(first) =
                first.or_else(|| ledger.first_with(fingerprint, self.trusted_time.unwrap_or(time)))
            {
                return Ok(Admission::Duplicate(first));
            }
            if ledger.image().seen.len() + pending.seen.len() as u64 >= IDEMPOTENCY_KEYS {
                return Err(Refusal::DedupFull);
            }
        }
        let replaced =
            job.as_ref().and_then(|job| job.replace_key).map(|it| waiting.replaced_by(it));
        let replaced = replaced.unwrap_or_default();
        let is_full = |cap: Option<u64>, key| {
            !redriven
                && replaced.is_empty()
                && cap.is_some_and(|cap| pending.backlog(ledger, &Side::BOTH, key) >= cap)
        };
        if is_full(policy.max_backlog_per_key, Some(&key)) {
            return Err(Refusal::KeyFull);
        }
        if is_full(policy.max_backlog, None) {
            return Err(Refusal::QueueFull);
        }

        let seq = pending.next_seq();
        let due = delay.and_then(|delay| after(time, delay)).or(at.filter(|at| time < *at));
        let expires = ttl.or(policy.ttl).and_then(|ttl| after(time, ttl));
        let extra = Extra { due, expires, group, job, ..Extra::default() }.boxed();
        let until = time + policy.dedup_window;
        let seen = fingerprint.map(|fingerprint| Box::new(Seen { fingerprint, until }));
        fingerprint.map(|fingerprint| pending.seen.insert(fingerprint, seq));
        let here = pending.keys.entry(key.clone()).or_default();
        *here = (here.0 + 1, weight.or(here.1));
        let message = Message {
            key: key.clone(),
            enqueued_at: time,
            attempts: 0,
            body: Body::default(),
            extra: extra.clone(),
        };
        let lookup = || pending.weight(ledger, &key);
        waiting
            .admit(Arrival { seq, message: &message, fields: Some(&body), weight: &lookup }, time);
        if let Some(weight) = weight {
            self.waiting.iter_mut().for_each(|waiting| waiting.set_weight(&key, weight));
        }
        pending.messages.push_back((message, fingerprint));
        self.commands.push(Command::Enqueue(seq, Submission { key, weight, extra, seen, body }));
        self.outputs.counters[Side::Main as usize].replaced += replaced.len() as u64;
        replaced.into_iter().for_each(|old| self.end(ledger, old, JobState::Replaced));
        Ok(Admission::Added(seq))
    }
}

/// When a wait of `span` from `time` is over, if it is a wait at all. Times are rounded down, so
/// one more millisecond keeps it from ending early.
pub(super) fn after(time: Millis, span: Millis) -> Option<Millis> {
    (span > 0).then(|| time + span + 1)
}
