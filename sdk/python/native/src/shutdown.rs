//! How workers are told to stop. Signals are read here, because Python runs its own handlers only
//! when its main thread has the interpreter.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use tokio::io::AsyncReadExt;
use tokio::sync::SetOnce;

use crate::runtime;

/// POSIX fixes these numbers.
const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;
/// How long after Ctrl-C the process ends, if Python has not ended it.
const LAST_RESORT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Stages {
    /// No job starts.
    pub(crate) draining: SetOnce<()>,
    /// The running jobs go back to their queues.
    pub(crate) interrupted: SetOnce<()>,
}

impl Stages {
    fn drain(&self) {
        let _ = self.draining.set(());
    }

    fn interrupt(&self) {
        self.drain();
        let _ = self.interrupted.set(());
    }
}

#[pyclass(module = "felix_fila._native")]
#[derive(Default)]
pub(crate) struct Shutdown {
    pub(crate) stages: Arc<Stages>,
    signals: Option<UnixStream>,
}

#[pymethods]
impl Shutdown {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn drain(&self) {
        self.stages.drain();
    }

    fn interrupt(&self) {
        self.stages.interrupt();
    }

    fn is_interrupted(&self) -> bool {
        self.stages.interrupted.initialized()
    }

    /// Gives a descriptor for `signal.set_wakeup_fd`, to which the interpreter writes each signal's
    /// number without taking its lock.
    fn watch_signals(&mut self) -> PyResult<RawFd> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let stages = self.stages.clone();
        runtime::spawn(async move { drop(watch(reader, &stages).await) })?;
        Ok(self.signals.insert(writer).as_raw_fd())
    }

    fn stop_watching(&mut self) -> PyResult<()> {
        let signals = self.signals.take();
        // A forked child may hold a copy, so closing this one would not end the reading.
        Ok(signals.map_or(Ok(()), |signals| signals.shutdown(std::net::Shutdown::Write))?)
    }
}

async fn watch(signals: UnixStream, stages: &Stages) -> std::io::Result<()> {
    let mut signals = tokio::net::UnixStream::from_std(signals)?;
    loop {
        match signals.read_u8().await? {
            SIGINT => break,
            SIGTERM => stages.drain(),
            _ => {}
        }
    }
    stages.interrupt();
    let mut ignored = Vec::new();
    if tokio::time::timeout(LAST_RESORT, signals.read_to_end(&mut ignored)).await.is_err() {
        std::process::exit(128 + i32::from(SIGINT));
    }
    Ok(())
}
