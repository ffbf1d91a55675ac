//! About the most memory that a ledger and its leader take.

use super::Ledger;
use crate::{Key, Message, Receipt, Schedule};

/// A message, once it has been retried or has died. A plain one that waits takes a fifth of this.
const MESSAGE: u64 = 240;
/// What a message in an ordering group takes on top of that, if it is the group's only one.
const GROUP: u64 = 160;
/// A fairness key that has messages, besides its name.
const KEY: u64 = 800;
const LEASE: u64 = 320;
const IDEMPOTENCY_KEY: u64 = 112;
const PRODUCER: u64 = 160;
/// An answer that a producer may ask for again, and each message in it that was not added.
const RECEIPT: u64 = 96;
const EXCEPTION: u64 = 48;
/// A key's weight, with a name of some length.
const WEIGHT: u64 = 160;
/// The same for a key that is held, in the ledger and in its leader.
const HELD_KEY: u64 = 320;
/// What a message takes more if it has fields as a job.
const JOB: u64 = 128;
/// A schedule with its name, besides its texts.
const SCHEDULE: u64 = 640;

impl Ledger {
    /// About the most bytes of memory that it and its leader can come to take without an enqueue,
    /// but for the texts of further nacks.
    pub fn footprint(&self) -> u64 {
        let image = &self.image;
        self.message_bytes
            + self.key_counts.iter().map(|keys| keys.footprint()).sum::<u64>()
            + image.leases.len() as u64 * LEASE
            + image.seen.len() * IDEMPOTENCY_KEY
            + self.dedup.producer_bytes
            + image.weights.len() as u64 * WEIGHT
            + image.held_keys.len() as u64 * HELD_KEY
            + self.outcomes.footprint
            + self.schedule_bytes
    }

    /// About the most that enqueuing a message adds to that, if its key may be a `new_key`.
    pub fn footprint_of_enqueue(new_key: Option<&Key>) -> u64 {
        MESSAGE + new_key.map_or(0, of_key)
    }
}

pub(super) fn of_message(message: &Message) -> u64 {
    MESSAGE
        + message.extra.as_deref().map_or(0, |extra| {
            let cause = extra.cause.as_ref().and_then(|cause| cause.error.as_deref());
            let texts = cause.into_iter().chain(extra.last_error.as_deref());
            extra.group.map_or(0, |_| GROUP)
                + extra.job.as_ref().map_or(0, |_| JOB)
                + texts.map(|text| text.len() as u64).sum::<u64>()
        })
}

pub(super) fn of_schedule(schedule: &Schedule) -> u64 {
    SCHEDULE + (schedule.terms.len() + schedule.ticks.error.as_deref().map_or(0, str::len)) as u64
}

pub(super) fn of_producer(receipts: &[Receipt]) -> u64 {
    let of_receipt = |receipt: &Receipt| RECEIPT + receipt.exceptions.len() as u64 * EXCEPTION;
    PRODUCER + receipts.iter().map(of_receipt).sum::<u64>()
}

pub(super) fn of_key(key: &Key) -> u64 {
    KEY + key.name().map_or(0, str::len) as u64
}
