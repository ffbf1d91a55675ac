//! Keeps a fork from copying a lock that is held, which nothing in the child would ever release.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that a fork and the SDK's thread wait for each other. Leases must still be renewed.
const PATIENCE: Duration = Duration::from_secs(1);

// Atomics, since these too are copied.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Counts a fork that is about to be made. `ask` says whether there is a thread, which it has asked
/// to [`pause`].
pub(crate) fn begin(ask: impl FnOnce() -> bool) {
    UNDER_WAY.fetch_add(1, SeqCst);
    if ask() {
        wait(Instant::now() + PATIENCE, || IS_PAUSED.load(SeqCst));
    }
}

pub(crate) fn end_in_parent() {
    let _ = UNDER_WAY.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

pub(crate) fn end_in_child() {
    UNDER_WAY.store(0, SeqCst);
    IS_PAUSED.store(false, SeqCst);
}

/// Stops the SDK's thread, which is between two tasks, while there are forks under way.
pub(crate) fn pause() {
    let (deadline, is_over) = (Instant::now() + PATIENCE, || UNDER_WAY.load(SeqCst) == 0);
    // It looks again after clearing the flag, which a new fork may just have seen.
    while !is_over() && Instant::now() < deadline {
        IS_PAUSED.store(true, SeqCst);
        wait(deadline, is_over);
        IS_PAUSED.store(false, SeqCst);
    }
}

fn wait(deadline: Instant, is_over: impl Fn() -> bool) {
    while !is_over() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(50));
    }
}
