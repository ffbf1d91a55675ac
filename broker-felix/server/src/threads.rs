//! The broker's threads, and giving their free memory back to the system.

use std::io;
use std::time::Duration;

use felix_broker::Sweeper;
use felix_fila_quic::{Runtimes, Transport};
use tokio::runtime::Handle;

use crate::config::{self, Config};

const FREE_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping this stops the threads, and with them their tasks.
pub(crate) struct Threads {
    /// Where connections and lanes run. With no I/O threads, this is the caller's runtime.
    pub(crate) io: Vec<Handle>,
    /// How many threads those have together.
    pub(crate) io_count: usize,
    /// Where publish workers run under `core_shards`.
    pub(crate) core_shards: Vec<Handle>,
    _running: [Runtimes; 2],
}

impl Threads {
    pub(crate) fn start(config: &Config, transport: &Transport) -> io::Result<Self> {
        let count = transport.io_runtime_threads.unwrap_or((config::cores() / 2).clamp(1, 8));
        let io = Runtimes::start("felix-io", count, |_| ())?;
        let shards = Runtimes::start("felix-shard", config.core_shards, pin)?;
        let threads = Self {
            io: (0..count.max(1)).map(|index| io.pick(index)).collect(),
            io_count: io.threads(),
            core_shards: (0..config.core_shards).map(|index| shards.pick(index)).collect(),
            _running: [io, shards],
        };
        for runtime in threads.io[..count].iter().chain(&threads.core_shards) {
            runtime.spawn(async {
                loop {
                    tokio::time::sleep(FREE_INTERVAL).await;
                    return_memory();
                }
            });
        }
        Ok(threads)
    }
}

/// Frees what has expired, and then the calling thread's free pages. Never returns.
pub(crate) async fn free_memory(sweeper: &Sweeper) {
    loop {
        tokio::time::sleep(FREE_INTERVAL).await;
        sweeper.sweep().await;
        return_memory();
    }
}

/// Gives the calling thread's free pages back to the system. The allocator would do that only
/// while the thread goes on allocating, so a broker that fell quiet would stay at its peak.
fn return_memory() {
    mimalloc::collect(true);
}

/// Pins the calling thread to one of the cores that the process may use.
fn pin(shard: usize) {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let core = shard.checked_rem(cores.len()).map(|index| cores[index]);
    if !core.is_some_and(core_affinity::set_for_current) {
        tracing::warn!(shard, "cannot pin a core shard; it runs wherever the system puts it");
    }
}
