//! The memory that keeps a repeated enqueue from making a second message.

use foldhash::HashMap;

use super::{Image, Ledger, footprint};
use crate::{Millis, Receipt, Seen, Seq, table::trim};

/// How long a silent producer is remembered. Clients stop resending long before.
const PRODUCER_MEMORY: Millis = 15 * 60 * 1000;
/// How much one batch forgets beyond what it adds.
const SLICE: usize = 4096;

/// What is remembered of one producer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Producer {
    /// The number it chose for itself.
    pub id: u64,
    /// When it last sent a request.
    pub heard_at: Millis,
    /// The answers it may ask for again, the latest last.
    pub receipts: Vec<Receipt>,
}

impl Producer {
    fn footprint(&self) -> u64 {
        footprint::of_producer(&self.receipts)
    }
}

/// The indexes into an image's `producers` and `seen`.
#[derive(Debug, Default)]
pub(super) struct Dedup {
    producers: HashMap<u64, u64>,
    last_place: u64,
    seen: HashMap<[u8; 16], Seq>,
    /// The producers' part of the footprint.
    pub(super) producer_bytes: u64,
}

impl Dedup {
    pub(super) fn of(image: &Image) -> Self {
        Self {
            producers: image.producers.iter().map(|(place, one)| (one.id, place)).collect(),
            last_place: image.producers.iter().last().map_or(0, |(place, _)| place),
            seen: image.seen.iter().map(|(seq, seen)| (seen.fingerprint, seq)).collect(),
            producer_bytes: image.producers.iter().map(|(_, one)| one.footprint()).sum(),
        }
    }

    pub(super) fn note_receipt(&mut self, image: &mut Image, id: u64, oldest: u64, new: Receipt) {
        self.last_place += 1;
        let known = self.producers.insert(id, self.last_place);
        let known = known.and_then(|place| image.producers.remove(place));
        self.producer_bytes -= known.as_ref().map_or(0, Producer::footprint);
        let mut receipts = known.map_or_else(|| Vec::with_capacity(1), |known| known.receipts);
        receipts.retain(|receipt| receipt.number >= oldest);
        receipts.push(new);
        let producer = Producer { id, heard_at: image.time, receipts };
        self.producer_bytes += producer.footprint();
        image.producers.insert(self.last_place, producer);
    }

    pub(super) fn note_seen(&mut self, image: &mut Image, seq: Seq, seen: Seen) {
        if let Some(earlier) = self.seen.insert(seen.fingerprint, seq) {
            image.seen.remove(earlier);
        }
        image.seen.insert(seq, seen);
    }

    pub(super) fn forget_up_to(&mut self, image: &mut Image, last: Seq) {
        while let Some((seq, seen)) = image.seen.first().filter(|(seq, _)| *seq <= last) {
            self.seen.remove(&seen.fingerprint);
            image.seen.remove(seq);
        }
    }

    /// Forgets a slice of what is past its time, ahead of a batch of `commands`.
    pub(super) fn forget_old(&mut self, image: &mut Image, commands: usize) {
        let time = image.trusted_time.unwrap_or(image.time);
        for _ in 0..SLICE + commands {
            let old = |(_, one): &(u64, &Producer)| one.heard_at + PRODUCER_MEMORY <= time;
            let Some((place, producer)) = image.producers.first().filter(old) else { break };
            self.producers.remove(&producer.id);
            self.producer_bytes -= producer.footprint();
            image.producers.remove(place);
        }
        for _ in 0..SLICE + commands {
            let old = |(_, seen): &(Seq, &Seen)| seen.until <= time;
            let Some((seq, seen)) = image.seen.first().filter(old) else { break };
            self.seen.remove(&seen.fingerprint);
            image.seen.remove(seq);
        }
        if image.producers.is_empty() {
            self.last_place = 0;
        }
        trim(&mut self.producers);
        trim(&mut self.seen);
    }
}

impl Ledger {
    /// The answers remembered for a producer, the latest last.
    pub(crate) fn receipts(&self, producer: u64) -> &[Receipt] {
        let place = self.dedup.producers.get(&producer);
        place.and_then(|place| self.image.producers.get(*place)).map_or(&[], |one| &one.receipts)
    }

    /// The message that had this idempotency key, if it is still remembered at `time`.
    pub(crate) fn first_with(&self, fingerprint: &[u8; 16], time: Millis) -> Option<Seq> {
        let seq = *self.dedup.seen.get(fingerprint)?;
        self.image.seen.get(seq).filter(|seen| time < seen.until).map(|_| seq)
    }

    /// From when an empty batch would free some memory.
    pub(crate) fn next_forgetting(&self) -> Option<Millis> {
        let producer = self.image.producers.first().map(|(_, one)| one.heard_at + PRODUCER_MEMORY);
        let seen = self.image.seen.first().map(|(_, seen)| seen.until);
        producer.into_iter().chain(seen).chain(self.outcomes.next_expiry()).min()
    }
}
