//! One Fila topic, with no I/O and no clock.
//!
//! A topic's records stay on disk, in [`Block`]s of about 64 KiB. The [`Ledger`] is what Raft
//! replicates: where each block is, and the [`Head`] of each stream. As with a queue, it only records
//! what the [`Leader`] has decided.
//!
//! Nothing in memory is kept for a record. On disk, each names the one before it in its stream, so
//! one stream is [read] backwards from its head, or from a [`Mark`] on the way.

#![warn(missing_docs)]

mod blocks;
mod command;
mod leader;
mod ledger;
mod merge;
mod read;
mod receipt;
mod shards;
mod stream;

pub use blocks::{Block, Blocks};
pub use command::{Batch, Command, Content, Expiry};
pub use leader::{Leader, Policy};
pub use ledger::{Image, Ledger};
pub use merge::Merger;
pub use read::{Query, Source, read};
pub use receipt::{Outcome, Producer, Receipt, Refusal, Seen};
pub use shards::{Id, Shards};
pub use stream::{Head, Mark};

/// For how long an idempotency key is remembered.
pub const DEDUP_WINDOW: fila_core::Millis = 600_000;
/// The same for a producer, after its last request.
const PRODUCER_MEMORY: fila_core::Millis = 900_000;

#[cfg(test)]
mod tests;
