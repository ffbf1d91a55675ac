//! A schedule as the ledger holds it. The core does not read calendars: its driver does.

use std::sync::Arc;

use crate::{Millis, Seq};

/// What to enqueue and when, and how far that has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    /// What its owner asked for, in the driver's own words.
    pub terms: Arc<str>,
    /// How far it has come.
    pub ticks: Ticks,
}

/// What has become of a schedule's ticks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ticks {
    /// The first that is neither run nor given up, unless there is none or it is paused.
    pub next: Option<Millis>,
    /// When that was worked out.
    pub planned_at: Millis,
    /// How many of those that fell into the last downtime have been run.
    pub caught_up: u32,
    /// The time of the last that was run, and its message.
    pub last: Option<(Millis, Seq)>,
    /// How many were run.
    pub runs: u64,
    /// How many were refused, or fell into downtime.
    pub missed: u64,
    /// How many found the last one's job unfinished.
    pub skipped: u64,
    /// Why a tick was refused, until one is run.
    pub error: Option<Arc<str>>,
}
