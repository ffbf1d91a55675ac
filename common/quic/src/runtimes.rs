//! Threads that each run a single-threaded runtime.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Single-threaded runtimes. A task stays on its thread, which makes waking a neighbour cheap.
///
/// Dropping this stops the threads, and with them their tasks.
#[derive(Debug, Default)]
pub struct Runtimes(Vec<(Handle, oneshot::Sender<()>)>);

impl Runtimes {
    /// Starts `count` threads called `name-0` and so on. Each first calls `prepare` with its
    /// number.
    pub fn start(
        name: &str,
        count: usize,
        prepare: impl Fn(usize) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let start = |index| {
            let (started, handle) = std::sync::mpsc::channel();
            let (stop, stopped) = oneshot::channel();
            let prepare = prepare.clone();
            std::thread::Builder::new().name(format!("{name}-{index}")).spawn(move || {
                prepare(index);
                match Builder::new_current_thread().enable_all().build() {
                    Ok(runtime) => {
                        let _ = started.send(Ok(runtime.handle().clone()));
                        let _ = runtime.block_on(stopped);
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
            Ok((handle.recv().map_err(io::Error::other)??, stop))
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// How many threads those of [`pick`](Self::pick) have together.
    pub fn threads(&self) -> usize {
        self.0.len().max(self.pick(0).metrics().num_workers())
    }

    /// The runtime that `key` falls to, or the caller's if there are none.
    pub fn pick(&self, key: usize) -> Handle {
        match key.checked_rem(self.0.len()) {
            Some(index) => self.0[index].0.clone(),
            None => Handle::current(),
        }
    }
}
