//! The memory of past publishes, by which a repeat adds nothing.

use std::{collections::VecDeque, sync::Arc};

use felix_fila_wire::topic::Appended;
use fila_core::Millis;

use crate::Mark;

/// What became of one append.
pub type Outcome = Result<Appended, Refusal>;

/// Why an append was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// One of its values is not allowed.
    Invalid,
    /// Its publisher lacks the grant for its stream.
    Denied,
    /// Its stream is outside the topic's patterns.
    Unclaimed,
    /// It is larger than all that the topic may keep.
    TooLarge,
    /// Making room would trim records that a binding still needs.
    Held,
    /// The disk is nearly full.
    DiskFull,
    /// Memory is, or the topic remembers as many streams, keys or producers as it may.
    MemoryFull,
    /// Its client has said that it would not send it again.
    Stale,
    /// Its stream already has one that its client numbered later.
    Overtaken,
}

/// The answer to one numbered request or append.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// Its number.
    pub number: u64,
    /// For one append, part of its stream's id.
    pub stream: Option<u32>,
    /// Each outcome, and how many in a row it stands for. Added ones count up from it.
    pub outcomes: Arc<[(Outcome, u32)]>,
}

/// The answers that one producer may still ask for again.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Producer {
    /// The lowest number that it may still send.
    pub oldest: u64,
    /// When it last sent one.
    pub heard_at: Millis,
    /// In order of number.
    pub receipts: VecDeque<Receipt>,
}

/// The memory of one idempotency key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Seen {
    /// The record that first had it.
    pub first: Mark,
    /// That record's time.
    pub time: Millis,
}

impl Receipt {
    pub(crate) fn new(number: u64, stream: Option<u32>, outcomes: &[Outcome]) -> Self {
        let runs = outcomes.chunk_by(|one, next| nth(*one, 1) == *next);
        Self { number, stream, outcomes: runs.map(|run| (run[0], run.len() as u32)).collect() }
    }

    pub(crate) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        self.outcomes.iter().flat_map(|&(first, count)| (0..count).map(move |n| nth(first, n)))
    }

    /// The memory that it takes.
    pub(crate) fn footprint(&self) -> u64 {
        64 + size_of_val(&*self.outcomes) as u64
    }
}

/// The outcome that stands `n` places behind `first` in a run.
fn nth(first: Outcome, n: u32) -> Outcome {
    let n = u64::from(n);
    first.map(|it| Appended { position: it.position + n, seq: it.seq + n, ..it })
}

impl Producer {
    pub(crate) fn receipt(&self, number: u64) -> Option<&Receipt> {
        let at = self.receipts.binary_search_by_key(&number, |receipt| receipt.number);
        self.receipts.get(at.ok()?)
    }

    /// The receipts with numbers above `number`.
    pub(crate) fn after(&self, number: u64) -> impl Iterator<Item = &Receipt> {
        self.receipts.range(self.receipts.partition_point(|receipt| receipt.number <= number)..)
    }

    pub(crate) fn footprint(&self) -> u64 {
        self.receipts.iter().map(Receipt::footprint).sum()
    }
}
