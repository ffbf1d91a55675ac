//! When the allocator gives freed memory back to the system.
//!
//! mimalloc is fast because it keeps freed pages for some seconds. With large messages those come to
//! more than all the budgets, so near the memory limit it must give them back at once. It only looks at
//! its clock while it allocates, so a server that has gone quiet must give them back too.

use std::time::{Duration, Instant};
use std::{io, thread};

use mimalloc::sys::mi_option_purge_delay;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::memory::Limit;

/// About the fastest that a server's memory grows, in bytes a millisecond.
const GROWTH: u64 = 2 << 20;
/// The shortest and the longest pause between two looks at its size, in milliseconds.
const PAUSE_MS: (u64, u64) = (10, 500);
/// For how long pages go back at once, each time that it has come near the limit.
const EAGER: Duration = Duration::from_secs(30);
/// A server is quiet while it uses less than one part in this many of a core.
const QUIET: u32 = 20;

/// Starts a thread that has freed pages given back at once while half of `limit` is resident, and
/// whenever a busy spell ends.
pub fn watch(limit: Limit) -> io::Result<()> {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    let watch = move || -> Option<()> {
        let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        let kinds = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        let mut activity = Activity::default();
        loop {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, kinds);
            let usage = system.process(pid).map(|it| (it.memory(), it.accumulated_cpu_time()));
            let (resident, cpu_ms) = usage.unwrap_or_default();
            match (limit.0 / 2).saturating_sub(resident) {
                0 => {
                    mimalloc::option_set(mi_option_purge_delay, 0);
                    mimalloc::collect(true);
                    thread::sleep(EAGER);
                }
                room => {
                    mimalloc::option_set(mi_option_purge_delay, usual_delay);
                    if activity.has_ended(Instant::now(), Duration::from_millis(cpu_ms)) {
                        mimalloc::collect(true);
                    }
                    let pause = (room / GROWTH).clamp(PAUSE_MS.0, PAUSE_MS.1);
                    thread::sleep(Duration::from_millis(pause));
                }
            }
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(watch).map(drop)
}

/// Whether the process was busy in its last period, and the time and processor time at the end of that.
#[derive(Default)]
struct Activity(Option<(bool, Instant, Duration)>);

impl Activity {
    /// Whether a quiet period has just followed a busy one. `cpu` is all the processor time so far.
    fn has_ended(&mut self, now: Instant, cpu: Duration) -> bool {
        let (was_busy, since, cpu_before) = *self.0.get_or_insert((false, now, cpu));
        if now - since < Duration::from_millis(PAUSE_MS.1) {
            return false;
        }
        let is_busy = cpu.saturating_sub(cpu_before) * QUIET >= now - since;
        self.0 = Some((is_busy, now, cpu));
        was_busy && !is_busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_spell_ends_once_after_a_whole_quiet_period() {
        let (mut activity, start, ms) =
            (Activity::default(), Instant::now(), Duration::from_millis);
        let looks = [(0, 0), (500, 0), (1000, 400), (1100, 400), (1500, 410), (2000, 410)];
        let ends = looks.map(|(time, cpu)| activity.has_ended(start + ms(time), ms(cpu)));
        assert_eq!(ends, [false, false, false, false, true, false]);
    }
}
