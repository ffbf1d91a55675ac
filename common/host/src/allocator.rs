//! When the allocator gives freed memory back to the system.
//!
//! mimalloc is fast because it keeps freed pages for some seconds. With large messages those come to
//! more than all the budgets, so near the memory limit it must give them back at once.

use std::time::Duration;
use std::{io, thread};

use mimalloc::sys::mi_option_purge_delay;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::memory::Limit;

/// About the fastest that a server's memory grows, in bytes a millisecond.
const GROWTH: u64 = 2 << 20;
/// The shortest and the longest pause between two looks at its size, in milliseconds.
const PAUSE_MS: (u64, u64) = (10, 10_000);
/// For how long pages go back at once, each time that it has come near the limit.
const EAGER: Duration = Duration::from_secs(30);

/// Starts a thread that has freed pages given back at once while half of `limit` is resident.
pub fn watch(limit: Limit) -> io::Result<()> {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    let watch = move || -> Option<()> {
        let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        let size = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let mut room = || {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, size);
            (limit.0 / 2).saturating_sub(system.process(pid).map_or(0, |it| it.memory()))
        };
        loop {
            match room() {
                0 => {
                    mimalloc::option_set(mi_option_purge_delay, 0);
                    mimalloc::collect(true);
                    thread::sleep(EAGER);
                }
                room => {
                    mimalloc::option_set(mi_option_purge_delay, usual_delay);
                    let pause = (room / GROWTH).clamp(PAUSE_MS.0, PAUSE_MS.1);
                    thread::sleep(Duration::from_millis(pause));
                }
            }
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(watch).map(drop)
}
