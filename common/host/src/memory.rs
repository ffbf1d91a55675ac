//! How much memory the process may use, and the shares of it that both brokers have.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The most that one pool of buffers holds, however much memory there is.
const BUFFER_BYTES: usize = 128 << 20;

/// The memory that a server may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit(pub u64);

impl Limit {
    /// The lowest limit of the process's cgroup and its ancestors, or else the machine's memory.
    /// On a system that tells neither, there is none.
    pub fn of_process() -> Self {
        let Ok(mut system) = System::new() else { return Self(u64::MAX) };
        system.refresh_memory();
        let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
            let nothing = ProcessRefreshKind::nothing();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
            system.process(pid)?.cgroup_limits()
        });
        let bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
        Self(if bytes > 0 { bytes } else { u64::MAX })
    }

    /// One of `parts` equal shares. That is also how many things of `parts` bytes would fill it.
    pub fn over(self, parts: u64) -> usize {
        usize::try_from(self.0 / parts).unwrap_or(usize::MAX)
    }

    /// The size of each pool of buffers, such as the one for requests that are arriving.
    pub fn buffers(self) -> usize {
        self.over(16).min(BUFFER_BYTES)
    }
}
