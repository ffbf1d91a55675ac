//! What a process costs, from Linux's `/proc`.

use std::time::Duration;

/// A process's memory and processor time.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Resident memory now.
    pub rss_bytes: u64,
    /// The most resident memory it has had.
    pub peak_rss_bytes: u64,
    /// User and system time of all its threads, to the kernel's tick.
    pub cpu_time: Duration,
}

impl Usage {
    /// The usage of process `pid`, if it runs and there is a `/proc`.
    pub fn of(pid: u32) -> Option<Self> {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let (status, stat) = (read("status")?, read("stat")?);
        let bytes = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
        };
        // The command's name, in brackets, may hold spaces. utime and stime are fields 14 and 15.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()?;
        Some(Self {
            rss_bytes: bytes("VmRSS:")?,
            peak_rss_bytes: bytes("VmHWM:")?,
            cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        })
    }
}
