//! When a checkpoint is worth its cost.
//!
//! Each rule compares the present with what the last cycle left, so that waste which a cycle could
//! not remove does not call for another.

use std::time::{Duration, Instant};

use super::{Memory, Shared};
use crate::segments::Life;

/// The log or the waste that always justifies a checkpoint of a small state, in segments.
const SLACK_SEGMENTS: u64 = 4;
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(1);
const RETRY_HELD_BACK: Duration = Duration::from_secs(10);
/// A retired segment that is still there after this long has a reader, and is not waited for.
const FREED_WITHIN: Duration = Duration::from_secs(1);

/// What the last cycle found.
#[derive(Default)]
pub(crate) struct Outcome {
    /// `Memory::appended` at its point of replay.
    pub(crate) appended: u64,
    pub(crate) checkpoint_bytes: u64,
    pub(crate) live_bytes: u64,
    /// The live bytes in its images, with whatever was applied since the caller's last count.
    pub(crate) captured_bytes: u64,
    /// Whether it compacted as hard as it can, because space was short.
    pub(crate) short: bool,
    /// Whether it made progress and left sparse segments for the next.
    pub(crate) unfinished: bool,
    /// Whether it left sparse segments for a reason that may pass.
    pub(crate) held_back: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    last: Outcome,
    /// When the last cycle ended, and the disk it left in use. `None` if this process ran none.
    left: Option<(Instant, u64)>,
    /// The caller's last count of live bytes.
    polled: Option<u64>,
    failed: Option<Instant>,
    /// Since when appends have been waiting for the room that a cycle makes.
    awaited: Option<Instant>,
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

    pub(crate) fn back_off(&mut self, now: Instant) {
        self.failed = Some(now);
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.awaited.is_some()
    }

    fn is_backing_off(&self, now: &Present) -> bool {
        self.failed.is_some_and(|at| now.time.duration_since(at) < RETRY_AFTER_ERROR)
    }

    /// The bytes of the next checkpoint. A state that has lost most of its blobs has a smaller one.
    fn cost(&self, now: &Present) -> u64 {
        let share = (now.live as f64 + 1.0) / (self.last.live_bytes as f64 + 1.0);
        (self.last.checkpoint_bytes as f64 * share.min(1.0)) as u64
    }

    /// The least space that a cycle is run for when space is short.
    fn least_gain(&self, now: &Present) -> u64 {
        (now.segment_bytes / 2).max(self.cost(now) / 4)
    }

    /// Whether a cycle would make room: by freeing waste, or the reserve that is kept for the log
    /// since the last one. A cycle with nothing written after it never calls for another.
    fn would_make_room(&self, now: &Present) -> bool {
        let last = &self.last;
        let written = now.appended - last.appended;
        let did_its_best = last.short && (written == 0 || !last.held_back);
        let live_then = match written {
            0 => last.live_bytes,
            _ => last.live_bytes.max(last.captured_bytes),
        };
        let left = self.left.filter(|_| did_its_best);
        let lasting_waste = left.map_or(0, |(_, used)| used.saturating_sub(live_then));
        let waste = now.used.saturating_sub(now.live).saturating_sub(lasting_waste);
        last.unfinished || written.max(waste) >= self.least_gain(now)
    }

    fn due(&self, now: &Present) -> bool {
        let last = &self.last;
        let written = now.appended - last.appended;
        let cost = self.cost(now);
        let slack = SLACK_SEGMENTS * now.segment_bytes;

        let left = self
            .left
            .filter(|&(at, _)| !last.held_back || now.time.duration_since(at) < RETRY_HELD_BACK);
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
            || (now.short && new_waste(1, last.short) >= self.least_gain(now))
            || (self.is_awaited() && self.would_make_room(now))
    }
}

struct Present {
    time: Instant,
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

    /// Whether room is on its way, or would be with a cycle.
    fn can_regain_room(&self, now: &Present) -> bool {
        let schedule = &self.schedule;
        let is_freeing =
            schedule.left.is_some_and(|(at, _)| now.time.duration_since(at) < FREED_WITHIN)
                && self.segments.iter().any(|(_, it)| matches!(it.life, Life::Retired { .. }));
        self.stop.is_none()
            && (is_freeing || (!schedule.is_backing_off(now) && schedule.would_make_room(now)))
    }

    pub(crate) fn note_checkpoint(&mut self, mut outcome: Outcome, now: Instant) {
        // Later polls are compared with the caller's own count, however it differs from ours.
        outcome.live_bytes = self.schedule.polled.unwrap_or(outcome.live_bytes);
        let meanwhile = self.appended - outcome.appended;
        self.schedule = Schedule { last: outcome, ..Schedule::default() };
        self.schedule.left = Some((now, self.used().saturating_sub(meanwhile)));
    }
}

impl Shared {
    pub(crate) fn checkpoint_due(&self, live: u64) -> bool {
        let short = self.room() == 0;
        let mut memory = self.memory.lock();
        memory.schedule.polled = Some(live);
        let present = self.present(&memory, live, short);
        if memory.schedule.is_awaited() && !memory.can_regain_room(&present) {
            memory.schedule.awaited = None;
        }
        memory.stop.is_none()
            && !memory.schedule.is_backing_off(&present)
            && memory.schedule.due(&present)
    }

    /// Asks for room, and says since when it has been asked for, unless none can be made.
    pub(crate) fn reclaim(&self, live: u64) -> Option<Instant> {
        let mut memory = self.memory.lock();
        let is_worth_it = memory.can_regain_room(&self.present(&memory, live, true));
        let awaited = &mut memory.schedule.awaited;
        *awaited = is_worth_it.then(|| awaited.unwrap_or_else(self.options.now));
        *awaited
    }

    fn present(&self, memory: &Memory, live: u64, short: bool) -> Present {
        Present {
            time: (self.options.now)(),
            segment_bytes: self.segment_bytes,
            appended: memory.appended,
            used: memory.used(),
            live,
            idle: memory.idle,
            short,
        }
    }
}
