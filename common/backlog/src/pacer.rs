//! Whether a sender waits for a reader that is behind, and for how long.
//!
//! Times are durations since any fixed start, from a clock that does not go back.

use std::collections::VecDeque;
use std::time::Duration;

use felix_fila_wire::felix::control::Pacing;

/// The round trips that QUIC's slow start takes to bring a distant reader up to speed.
const SLOW_START_ROUNDS: u32 = 6;
/// A longer round trip counts as this.
const MAX_RTT: Duration = Duration::from_millis(250);
/// A frame shows as progress only once it has arrived whole. It is given the time that it takes
/// at this multiple of the minimum rate.
const FRAME_SPEEDUP: u32 = 4;

/// Judges one reader's progress, and bounds how long it holds its senders back.
///
/// The reader is waited for until a deadline. Each byte that it takes moves the deadline on by
/// that byte's time at the minimum rate, to at most the stall time from now. So the deadline
/// passes for a reader that has stopped or is under that rate, and comes back if it speeds up.
#[derive(Debug)]
pub struct Pacer {
    stall: Duration,
    min_bytes_per_sec: u64,
    /// Added to the deadline for the reader's distance, and for the size of its frames.
    rtt_slack: Duration,
    frame_slack: Duration,
    deadline: Duration,
    suspended_until: Duration,
    budget: WaitBudget,
}

impl Pacer {
    /// For a reader that has taken nothing yet.
    pub fn new(pacing: Pacing) -> Self {
        Self {
            stall: Duration::from_millis(pacing.stall_ms.into()),
            min_bytes_per_sec: pacing.min_bytes_per_sec.max(1),
            rtt_slack: Duration::ZERO,
            frame_slack: Duration::ZERO,
            deadline: Duration::ZERO,
            suspended_until: Duration::ZERO,
            budget: WaitBudget::new(Duration::from_millis(pacing.ms_per_minute.into())),
        }
    }

    /// Allows for a reader that is this far away.
    pub fn set_rtt(&mut self, rtt: Duration) {
        self.rtt_slack = rtt.min(MAX_RTT) * SLOW_START_ROUNDS;
    }

    /// A frame of `bytes` has put the reader behind. It has half the stall time to show progress,
    /// or more if it has been reading.
    pub fn fall_behind(&mut self, now: Duration, bytes: usize) {
        self.frame_slack = self.time_of(bytes as u64) / FRAME_SPEEDUP;
        self.deadline = self.deadline.max(now + self.stall / 2);
    }

    /// The reader has taken `bytes`. Time that it spent idle counts against it only if it
    /// `was_behind`, and then for the stall time, or for as much as these bytes make up for.
    pub fn progress(&mut self, now: Duration, bytes: u64, was_behind: bool) {
        let earned = self.time_of(bytes);
        let debt = if was_behind { self.stall.max(earned) + self.slack() } else { Duration::ZERO };
        let from = self.deadline.max(now.saturating_sub(debt));
        self.deadline = (from + earned).min(now + self.stall);
    }

    /// The reader discards what it takes, so for the stall time it is not waited for.
    pub fn suspend(&mut self, now: Duration) {
        self.suspended_until = now + self.stall;
    }

    /// Whether a sender would wait for the reader now.
    pub fn is_worth_waiting(&self, now: Duration) -> bool {
        self.is_making_progress(now) && !self.budget.left(now).is_zero()
    }

    /// Starts or continues a wait, and says when to ask again. `None` means not to wait.
    pub fn wait(&mut self, now: Duration) -> Option<Duration> {
        let until = if self.is_making_progress(now) { self.deadline + self.slack() } else { now };
        self.budget.wait(now, until)
    }

    /// Nobody waits any longer.
    pub fn end_wait(&mut self, now: Duration) {
        self.budget.end_wait(now);
    }

    fn is_making_progress(&self, now: Duration) -> bool {
        (self.suspended_until..self.deadline + self.slack()).contains(&now)
    }

    fn slack(&self) -> Duration {
        self.rtt_slack + self.frame_slack
    }

    fn time_of(&self, bytes: u64) -> Duration {
        Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / self.min_bytes_per_sec)
    }
}

/// Limits the time spent waiting in any minute. Waits that overlap count once.
#[derive(Debug)]
pub struct WaitBudget {
    per_minute: Duration,
    /// The waits of the last minute, summed by the second in which they were counted.
    spent: VecDeque<(u64, Duration)>,
    /// The start of the present wait, and its latest end.
    waiting: Option<(Duration, Duration)>,
}

impl WaitBudget {
    /// With nothing spent.
    pub fn new(per_minute: Duration) -> Self {
        Self { per_minute, spent: VecDeque::new(), waiting: None }
    }

    /// Starts or continues a wait that would last `until`, and says when it must end. `None`
    /// means now.
    pub fn wait(&mut self, now: Duration, until: Duration) -> Option<Duration> {
        self.end_wait(now);
        let until = Some(until.min(now + self.left(now))).filter(|&until| until > now)?;
        self.waiting = Some((now, until));
        Some(until)
    }

    /// Counts the present wait, if there is one.
    pub fn end_wait(&mut self, now: Duration) {
        let Some((since, until)) = self.waiting.take() else { return };
        let end = now.min(until);
        let waited = end.saturating_sub(since);
        self.spent.retain(|&(second, _)| is_recent(second, now));
        match self.spent.back_mut() {
            Some((second, sum)) if *second >= end.as_secs() => *sum += waited,
            _ => self.spent.push_back((end.as_secs(), waited)),
        }
    }

    fn left(&self, now: Duration) -> Duration {
        let recent = self.spent.iter().filter(|&&(second, _)| is_recent(second, now));
        let present = self.waiting.map(|(since, until)| now.min(until).saturating_sub(since));
        self.per_minute.saturating_sub(recent.map(|&(_, waited)| waited).chain(present).sum())
    }
}

/// Whether any of `second` lies in the minute before `now`.
fn is_recent(second: u64, now: Duration) -> bool {
    second + 60 >= now.as_secs()
}
