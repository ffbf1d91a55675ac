//! How workers are told to stop. Signals are caught here, because Python runs its own handlers only
//! when its main thread has the interpreter.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::SetOnce;

use crate::runtime::{self, Local};

/// How long after Ctrl-C the process ends, if Python has not ended it.
const LAST_RESORT: Duration = Duration::from_secs(3);
/// What a shell reports of a program that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

#[derive(Default)]
pub(crate) struct Stages {
    /// No job starts.
    pub(crate) draining: SetOnce<()>,
    /// The running jobs go back to their queues.
    pub(crate) interrupted: SetOnce<()>,
    ended: SetOnce<()>,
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

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Shutdown(pub(crate) Arc<Stages>);

#[pymethods]
impl Shutdown {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn drain(&self) {
        self.0.drain();
    }

    fn interrupt(&self) {
        self.0.interrupt();
    }

    fn is_interrupted(&self) -> bool {
        self.0.interrupted.initialized()
    }

    /// Catches both signals, and passes each on to the handler that Python has for it.
    fn watch_signals(&self) -> PyResult<()> {
        let kinds = [SignalKind::terminate(), SignalKind::interrupt()];
        let [terminate, interrupt] = Local::new(())?.with(|()| kinds.map(signal))?;
        let (stages, terminate, interrupt) = (self.0.clone(), terminate?, interrupt?);
        Ok(runtime::spawn(async move {
            tokio::select! {
                _ = stages.ended.wait() => {}
                () = watch(&stages, terminate, interrupt) => std::process::exit(INTERRUPTED),
            }
        })?)
    }

    fn stop_watching(&self) {
        let _ = self.0.ended.set(());
    }
}

/// Returns when it is time for the last resort.
async fn watch(stages: &Stages, mut terminate: Signal, mut interrupt: Signal) {
    while !stages.interrupted.initialized() {
        tokio::select! {
            _ = terminate.recv() => stages.drain(),
            _ = interrupt.recv() => stages.interrupt(),
            _ = stages.interrupted.wait() => {}
        }
    }
    tokio::time::sleep(LAST_RESORT).await;
}
