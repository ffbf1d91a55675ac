//! When a checkpoint is worth its cost.
//!
//! Each rule compares the present with what the last cycle left, so that waste which a cycle could
//! not remove does not call for another.

use std::time::{Duration, Instant};

use crate::segments::Life;
use crate::shared::{Memory, Shared};

/// The log or the waste that always justifies a checkpoint of a small state, in segments.
const SLACK_SEGMENTS: u64 = 4;
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(1);
const RETRY_HELD_BACK: Duration = Duration::from_secs(10);

/// What the last cycle found.
#[derive(Default)]
pub(super) struct Outcome {
    /// `Memory::appended` at its point of replay.
    pub(super) appended: u64,
    pub(super) checkpoint_bytes: u64,
    pub(super) live_bytes: u64,
    /// Whether it compacted as hard as it can, because space was short.
    pub(super) short: bool,
    /// Whether it made progress and left sparse segments for the next.
    pub(super) unfinished: bool,
    /// Whether it left sparse segments for a reason that may pass.
    pub(super) held_back: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    last: Outcome,
    /// When the last cycle ended, and the disk it left in use. `None` if this process ran none.
    left: Option<(Instant, u64)>,
    /// The caller's last count of live bytes.
    polled: Option<u64>,
    failed: Option<Instant>,
}

impl Schedule {
    pub(crate) fn new(checkpoint_bytes: u64, live_bytes: u64) -> Self {
        Self {
            last: Outcome { checkpoint_bytes, live_bytes, ..Outcome::default() },
            ..Self::default()
        }
    }

    pub(crate) fn checkpoint_bytes(&self) -> u64 {
        self.last.checkpoint_bytes
    }

    /// The space to keep for the next checkpoint. It supposes that a state grows by at most half
    /// of what its entries take.
    pub(crate) fn next_checkpoint_bound(&self, appended: u64) -> u64 {
        self.last.checkpoint_bytes + (appended - self.last.appended)
    }

    /// Whether the log has grown by three intervals, so that checkpoints are not keeping up.
    pub(crate) fn is_behind(&self, appended: u64, segment_bytes: u64) -> bool {
        appended - self.last.appended >= 3 * self.interval(segment_bytes)
    }

    /// The bytes of log between checkpoints, which then add at most half to what is written.
    fn interval(&self, segment_bytes: u64) -> u64 {
        (SLACK_SEGMENTS * segment_bytes).max(2 * self.last.checkpoint_bytes)
    }

    pub(super) fn back_off(&mut self) {
        self.failed = Some(Instant::now());
    }

    fn due(&self, now: &Present) -> bool {
        let last = &self.last;
        let written = now.appended - last.appended;
        // A state that has lost most of its blobs will have a smaller checkpoint.
        let share = (now.live as f64 + 1.0) / (last.live_bytes as f64 + 1.0);
        let cost = (last.checkpoint_bytes as f64 * share.min(1.0)) as u64;
        let slack = SLACK_SEGMENTS * now.segment_bytes;

        let left = self.left.filter(|(at, _)| !last.held_back || at.elapsed() < RETRY_HELD_BACK);
        let new_waste = |factor: u64, comparable: bool| {
            let before = left.filter(|_| comparable).map_or(0, |(_, used)| used);
            let before = before.saturating_sub(last.live_bytes.saturating_mul(factor));
            now.used.saturating_sub(now.live.saturating_mul(factor)).saturating_sub(before)
        };

        last.unfinished
            || written >= self.interval(now.segment_bytes)
            // A pause is a cheap time to shorten the next restart.
            || (now.idle && written >= now.segment_bytes.max(last.checkpoint_bytes / 4))
            || new_waste(2, true) >= slack.max(cost)
            || (now.short && new_waste(1, last.short) >= (now.segment_bytes / 2).max(cost / 4))
    }
}

struct Present {
    segment_bytes: u64,
    appended: u64,
    used: u64,
    live: u64,
    idle: bool,
    short: bool,
}

impl Memory {
    /// The disk that a checkpoint has a say in.
    fn used(&self) -> u64 {
        let live = self.segments.iter().filter(|(_, it)| matches!(it.life, Life::Live { .. }));
        live.map(|(_, segment)| segment.bytes).sum::<u64>() + self.schedule.checkpoint_bytes()
    }

    pub(super) fn note_checkpoint(&mut self, mut outcome: Outcome) {
        // Later polls are compared with the caller's own count, however it differs from ours.
        outcome.live_bytes = self.schedule.polled.unwrap_or(outcome.live_bytes);
        let meanwhile = self.appended - outcome.appended;
        self.schedule = Schedule { last: outcome, ..Schedule::default() };
        self.schedule.left = Some((Instant::now(), self.used().saturating_sub(meanwhile)));
    }
}

impl Shared {
    pub(crate) fn checkpoint_due(&self, live: u64) -> bool {
        let short = self.room() == 0;
        let mut memory = self.memory.lock();
        memory.schedule.polled = Some(live);
        let present = Present {
            segment_bytes: self.segment_bytes,
            appended: memory.appended,
            used: memory.used(),
            live,
            idle: memory.idle,
            short,
        };
        memory.stop.is_none()
            && memory.schedule.failed.is_none_or(|at| at.elapsed() >= RETRY_AFTER_ERROR)
            && memory.schedule.due(&present)
    }
}
