//! A deadline in processor time that mostly reads the cheaper wall clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Reading a thread's processor time is a system call, so calls that follow each other within
/// this time share a reading. A script may overrun its limit by as much.
const READING_LIFE: Duration = Duration::from_micros(200);

thread_local! {
    static LAST_READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// A budget of processor time. It must be checked on the thread that started it.
pub(crate) struct Deadline {
    /// The thread's processor time at which the budget is certainly spent.
    spent_at: Duration,
    /// The budget cannot be spent before this instant. `None` is beyond the clock's range.
    next_check: Option<Instant>,
}

impl Deadline {
    pub(crate) fn after(budget: Duration) -> Self {
        let now = Instant::now();
        let at_most_used = match LAST_READING.get() {
            Some((at, used)) if now - at < READING_LIFE => used + (now - at),
            _ => {
                let used = thread_time();
                LAST_READING.set(Some((now, used)));
                used
            }
        };
        Self { spent_at: at_most_used.saturating_add(budget), next_check: now.checked_add(budget) }
    }

    pub(crate) fn has_passed(&mut self) -> bool {
        let now = Instant::now();
        if self.next_check.is_none_or(|next| now < next) {
            return false;
        }
        let left = self.spent_at.saturating_sub(thread_time());
        self.next_check = now.checked_add(left);
        left.is_zero()
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
