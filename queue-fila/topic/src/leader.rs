//! The decisions of one topic, on the node that leads it.
//!
//! The driver feeds it requests, proposes what [`Leader::seal`] gives, and reports each applied batch
//! with [`Leader::committed`]. The answer to a request may be sent once every batch sealed or open
//! at that time has been applied.

use std::{collections::BTreeMap, sync::Arc};

use felix_fila_wire::{
    name::Pattern,
    records::Records,
    topic::{Append, Appended, Run, Sequence},
};
use fila_core::{Millis, Misordered};
use foldhash::HashMap;

use crate::{
    Batch, Command, Content, DEDUP_WINDOW, Expiry, Head, Id, Image, Mark, Outcome, Receipt,
    Refusal, Seen,
    stream::{MARK_WEIGHT, RUN_WEIGHT},
};

/// The size at which a block is full.
const BLOCK_BYTES: u64 = 64 << 10;
/// The most streams, and the most idempotency keys, that one topic remembers.
const ENTRIES: u64 = 10_000_000;
/// The most producers that it remembers, and the most answers for each.
const PRODUCERS: (u64, usize) = (1_000_000, 1 << 20);

/// What a topic's settings ask of its leader.
#[derive(Debug, Clone)]
pub struct Policy {
    /// Its name, which is that of the stream of a record that names none.
    pub name: Arc<str>,
    /// If there are any, a stream that is named must match one.
    pub patterns: Vec<Pattern>,
    /// The lowest position that it may give out.
    pub first_position: u64,
    /// What it lets go of.
    pub expiry: Expiry,
}

impl Policy {
    /// Blocks are trimmed whole, so a small topic has small ones.
    pub(crate) fn block_bytes(&self) -> u32 {
        BLOCK_BYTES.min(self.expiry.max_bytes / 16) as u32
    }
}

/// The leader of one topic. It runs ahead of the ledger, and keeps what that does not have yet.
#[derive(Debug)]
pub struct Leader {
    /// The driver keeps it current, with the time and the bindings.
    pub policy: Policy,
    /// The serial of the open batch.
    serial: u64,
    /// The time of its records, once it has one.
    time: Millis,
    next: u64,
    appended: u64,
    /// Each with the serial of the batch that has it.
    streams: HashMap<Id, (Head, u64)>,
    seen: HashMap<Id, (Seen, u64)>,
    receipts: BTreeMap<(u64, u64), (Receipt, u64)>,
    /// The streams that the open batch adds to.
    touched: Vec<Id>,
    last_stream: (Arc<str>, Id),
    block: OpenBlock,
    commands: Vec<Command<Content>>,
    open_bytes: u64,
}

#[derive(Debug, Default)]
struct OpenBlock {
    runs: Vec<(Run, Vec<Records>)>,
    count: u32,
    bytes: u32,
}

impl Leader {
    /// Takes over a topic whose log is fully applied.
    pub fn new(image: &Image, policy: Policy) -> Self {
        let next = image.next.max(policy.first_position);
        let (streams, seen, receipts, touched, block) = Default::default();
        Self {
            serial: image.serial + 1,
            time: image.time,
            next,
            appended: image.appended,
            streams,
            seen,
            receipts,
            touched,
            last_stream: (policy.name.clone(), Id::of_stream(&policy.name)),
            block,
            commands: Vec::from_iter((next > image.next).then_some(Command::Skip(next))),
            open_bytes: 0,
            policy,
        }
    }

    /// The bytes of the open batch.
    pub fn open_bytes(&self) -> u64 {
        self.open_bytes
    }

    /// Takes one request's appends, in order. Those that the driver has refused keep their place, so
    /// that a repeat of the request gets the same answer.
    pub fn publish(
        &mut self,
        image: &Image,
        sequence: Option<Sequence>,
        appends: impl IntoIterator<Item = Result<Append, Refusal>>,
        now: Millis,
    ) -> Result<Vec<Outcome>, Misordered> {
        if let Some(sequence) = sequence {
            if let Some(receipt) = self.receipt(image, sequence)? {
                return Ok(receipt.outcomes().collect());
            }
            self.check_order(image, sequence)?;
        }
        if self.touched.is_empty() {
            self.time = self.time.max(now);
        }
        let Expiry { needed, drops, .. } = self.policy.expiry;
        let held_from = needed.filter(|_| !drops).map(|needed| image.offset_of(needed));
        let admit = |append: Result<Append, Refusal>| self.admit(image, append?, held_from);
        let outcomes: Vec<Outcome> = appends.into_iter().map(admit).collect();
        sequence.inspect(|sequence| self.remember(*sequence, None, &outcomes));
        Ok(outcomes)
    }

    /// Whether it remembers a request of `producer`.
    pub fn knows(&self, image: &Image, producer: u64) -> bool {
        self.last_receipt(image, producer).is_some()
    }

    /// Adds a merge, or the bindings' progress, to the open batch.
    pub fn record(&mut self, command: Command<Content>) {
        debug_assert!(matches!(command, Command::Merge { .. } | Command::Progress(_)));
        self.commands.push(command);
    }

    /// Moves the topic's time back to `now`, if a wrong clock has left it more than `slack` ahead, and
    /// says whether it did. It does not while the open batch has records.
    pub fn rewind(&mut self, now: Millis, slack: Millis) -> bool {
        let is_due = self.time > now + slack && self.touched.is_empty();
        if is_due {
            self.time = now;
            self.commands.push(Command::Rewind);
        }
        is_due
    }

    /// Closes the open batch, if there is anything to write. `is_idle` says that none is under way.
    pub fn seal(&mut self, image: &Image, is_idle: bool) -> Option<Batch<Content>> {
        self.close_block();
        let heads = self.touched.drain(..).map(|id| Command::Head(id, self.streams[&id].0));
        self.commands.extend(heads);
        if self.commands.is_empty() && !(is_idle && image.would_expire(&self.policy.expiry)) {
            return None;
        }
        let (serial, commands) = (self.serial, std::mem::take(&mut self.commands));
        (self.serial, self.open_bytes) = (serial + 1, 0);
        Some(Batch { serial, time: self.time, expiry: self.policy.expiry, commands })
    }

    /// Lets go of what the ledger now has.
    pub fn committed(&mut self, image: &Image) {
        self.streams.retain(|_, (_, serial)| *serial > image.serial);
        self.seen.retain(|_, (_, serial)| *serial > image.serial);
        self.receipts.retain(|_, (_, serial)| *serial > image.serial);
        self.streams.shrink_to(4 * self.streams.len().max(256));
        self.seen.shrink_to(4 * self.seen.len().max(256));
    }

    /// The first answer to a number that has been seen before.
    fn receipt<'a>(
        &'a self,
        image: &'a Image,
        Sequence { producer, number, .. }: Sequence,
    ) -> Result<Option<&'a Receipt>, Misordered> {
        let pending = self.receipts.get(&(producer, number)).map(|(receipt, _)| receipt);
        let known = image.producers.get(Id::of_producer(producer));
        match (pending.or_else(|| known?.receipt(number)), known) {
            (Some(receipt), _) => Ok(Some(receipt)),
            (_, Some(known)) if number < known.oldest => Err(Misordered::Stale),
            (_, Some(known)) if known.receipts.len() < PRODUCERS.1 => Ok(None),
            (_, None) if image.producers.len() < PRODUCERS.0 => Ok(None),
            _ => Err(Misordered::TooManyProducers),
        }
    }

    /// Requires that a new request follows its producer's last, or is the oldest that it has left.
    fn check_order(&self, image: &Image, sequence: Sequence) -> Result<(), Misordered> {
        let Sequence { producer, number, oldest } = sequence;
        match self.last_receipt(image, producer) {
            Some(last) if number < last => Err(Misordered::Stale),
            last if number == oldest || last == number.checked_sub(1) => Ok(()),
            _ => Err(Misordered::Gap),
        }
    }

    fn last_receipt(&self, image: &Image, producer: u64) -> Option<u64> {
        let pending = self.receipts.range((producer, 0)..=(producer, u64::MAX)).next_back();
        let stored = || image.producers.get(Id::of_producer(producer))?.receipts.back();
        pending.map(|(_, (receipt, _))| receipt).or_else(stored).map(|receipt| receipt.number)
    }

    fn remember(
        &mut self,
        Sequence { producer, number, oldest }: Sequence,
        stream: Option<u32>,
        outcomes: &[Outcome],
    ) {
        let receipt = Receipt::new(number, stream, outcomes);
        self.open_bytes += receipt.footprint();
        self.receipts.insert((producer, number), (receipt.clone(), self.serial));
        self.commands.push(Command::Receipt { producer, oldest, receipt });
    }

    fn admit(&mut self, image: &Image, append: Append, held_from: Option<u64>) -> Outcome {
        let size = append.size_bound() as u64;
        let Append { stream, key, idempotency_key, origin, records, .. } = append;
        let (name, id) = self.stream(stream.as_deref())?;
        let fingerprint = idempotency_key.map(|key| Id::of_key(&name, &key));
        if let Some(first) = self.first_copy(image, origin, fingerprint)? {
            return Ok(Appended { duplicate: true, ..first });
        }
        let max_bytes = self.policy.expiry.max_bytes;
        if origin.is_some_and(|origin| self.is_overtaken(image, origin, id.0[0] as u32)) {
            return Err(Refusal::Overtaken);
        } else if size > max_bytes {
            return Err(Refusal::TooLarge);
        } else if held_from.is_some_and(|offset| self.appended + size > offset + max_bytes) {
            return Err(Refusal::Held);
        }
        let pending = self.streams.get(&id).copied();
        let known = pending.or_else(|| Some((*image.streams.get(id)?, 0)));
        if (known.is_none() && image.streams.len() >= ENTRIES)
            || (fingerprint.is_some() && image.seen.len() >= ENTRIES)
        {
            return Err(Refusal::MemoryFull);
        }
        let new = Head { last: Mark { seq: image.floor, position: 0 }, unmarked: 0 };
        let (mut head, serial) = known.unwrap_or((new, 0));
        let first = Mark { seq: head.last.seq + 1, position: self.next };
        self.add(id, &mut head, name, key, records);
        self.streams.insert(id, (head, self.serial));
        self.touched.extend((serial != self.serial).then_some(id));
        if let Some(fingerprint) = fingerprint {
            let seen = Seen { first, time: self.time };
            self.seen.insert(fingerprint, (seen, self.serial));
            self.commands.push(Command::Seen(fingerprint, seen));
        }
        let outcome = Ok(Appended { position: first.position, seq: first.seq, duplicate: false });
        origin.inspect(|origin| self.remember(*origin, Some(id.0[0] as u32), &[outcome]));
        outcome
    }

    fn stream(&mut self, given: Option<&str>) -> Result<(Arc<str>, Id), Refusal> {
        let Policy { name: own, patterns, .. } = &self.policy;
        let name = given.unwrap_or(own);
        if name != &**own && !patterns.is_empty() && !patterns.iter().any(|it| it.matches(name)) {
            return Err(Refusal::Unclaimed);
        }
        if name != &*self.last_stream.0 {
            self.last_stream = (name.into(), Id::of_stream(name));
        }
        Ok(self.last_stream.clone())
    }

    /// Whether `stream` has an append with a later number. A client's streams come by different brokers,
    /// so its numbers are in order only within each.
    fn is_overtaken(
        &self,
        image: &Image,
        Sequence { producer, number, .. }: Sequence,
        stream: u32,
    ) -> bool {
        let pending =
            self.receipts.range((producer, number)..=(producer, u64::MAX)).map(|(_, (it, _))| it);
        let stored = image
            .producers
            .get(Id::of_producer(producer))
            .into_iter()
            .flat_map(|it| it.after(number));
        pending.chain(stored).any(|receipt| receipt.stream == Some(stream))
    }

    /// Where an earlier copy of an append is, by its number or by its idempotency key.
    fn first_copy(
        &self,
        image: &Image,
        origin: Option<Sequence>,
        fingerprint: Option<Id>,
    ) -> Result<Option<Appended>, Refusal> {
        let refusal =
            |why| if why == Misordered::Stale { Refusal::Stale } else { Refusal::MemoryFull };
        let receipt =
            origin.map(|origin| self.receipt(image, origin).map_err(refusal)).transpose()?;
        if let Some(outcome) = receipt.flatten().and_then(|receipt| receipt.outcomes().next()) {
            return outcome.map(Some);
        }
        let find = |id| self.seen.get(&id).map(|(seen, _)| seen).or_else(|| image.seen.get(id));
        let is_recent = |seen: &&Seen| self.policy.expiry.now < seen.time + DEDUP_WINDOW;
        let first = fingerprint.and_then(find).filter(is_recent).map(|seen| seen.first);
        Ok(first.map(|Mark { seq, position }| Appended { position, seq, duplicate: true }))
    }

    /// Numbers `records`, and puts them into as many blocks as they fill.
    fn add(
        &mut self,
        id: Id,
        head: &mut Head,
        stream: Arc<str>,
        key: Option<String>,
        mut records: Records,
    ) {
        let block_bytes = self.policy.block_bytes();
        while records.count() > 0 {
            let piece = records.split_front(usize::MAX, block_bytes as usize);
            let (count, mut bytes) = (piece.count() as u32, piece.bytes().len() as u32);
            head.unmarked += bytes;
            match self.block.runs.last_mut() {
                Some((run, more))
                    if run.stream == stream && run.key.as_deref() == key.as_deref() =>
                {
                    more.push(piece);
                }
                _ => {
                    let run = Run {
                        position: self.next,
                        seq: head.last.seq + 1,
                        previous: head.last.position,
                        time: self.time,
                        stream: stream.clone(),
                        key: key.as_deref().map(Into::into),
                        records: piece,
                    };
                    (bytes, head.unmarked) = (run.size_bound() as u32, head.unmarked + RUN_WEIGHT);
                    self.block.runs.push((run, Vec::new()));
                }
            }
            self.next += u64::from(count);
            head.last = Mark { seq: head.last.seq + u64::from(count), position: self.next - 1 };
            (self.block.count, self.block.bytes) =
                (self.block.count + count, self.block.bytes + bytes);
            self.appended += u64::from(bytes);
            self.open_bytes += u64::from(bytes);
            if head.unmarked >= MARK_WEIGHT {
                head.unmarked = 0;
                self.commands.push(Command::Mark(id, head.last));
            }
            if self.block.bytes >= block_bytes - block_bytes / 8 {
                self.close_block();
            }
        }
    }

    fn close_block(&mut self) {
        let OpenBlock { runs, count, bytes } = std::mem::take(&mut self.block);
        if count > 0 {
            let (first, body) = (self.next - u64::from(count), Content::Runs(runs));
            self.commands.push(Command::Append { first, count, bytes, body });
        }
    }
}
