//! The thread that runs the SDK's tasks. A fork does not copy it, so each process starts its own.

use std::future::pending;
use std::{io, process, thread};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict};
use tokio::runtime::{Builder, Handle};

use crate::errors::Failure;
use crate::forks;

#[derive(Clone, Copy)]
struct Runtime {
    pid: u32,
    handle: &'static Handle,
}

/// It is locked only under the interpreter's lock, so never during a fork.
static CURRENT: Mutex<Option<Runtime>> = Mutex::new(None);

impl Runtime {
    fn current() -> Result<Self, Failure> {
        let (mut current, pid) = (CURRENT.lock(), process::id());
        if let Some(runtime) = current.filter(|runtime| runtime.pid == pid) {
            return Ok(runtime);
        }
        let failed = |error: io::Error| Failure::new("Error", format!("cannot start: {error}"));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let handle = Box::leak(Box::new(runtime.handle().clone()));
        let run = move || {
            forks::pause();
            runtime.block_on(pending::<()>());
        };
        thread::Builder::new().name("felix-fila".into()).spawn(run).map_err(failed)?;
        Ok(*current.insert(Self { pid, handle }))
    }
}

/// Runs `task` on this process's thread.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Failure> {
    Runtime::current()?.handle.spawn(task);
    Ok(())
}

/// Has the thread stand still during each of the interpreter's forks.
pub(crate) fn pause_for_forks(py: Python) -> PyResult<()> {
    fn before() {
        let runtime = CURRENT.lock().filter(|runtime| runtime.pid == process::id());
        forks::begin(|| runtime.map(|it| it.handle.spawn(async { forks::pause() })).is_some());
    }
    let hooks = PyDict::new(py);
    for (name, hook) in [
        ("before", before as fn()),
        ("after_in_parent", forks::end_in_parent),
        ("after_in_child", forks::end_in_child),
    ] {
        hooks.set_item(name, PyCFunction::new_closure(py, None, None, move |_, _| hook())?)?;
    }
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

/// A value that belongs to the process that made it. A forked child can neither use nor drop its
/// copy, since either would act on the parent's sockets.
pub(crate) struct Local<T> {
    value: Option<T>,
    runtime: Runtime,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Result<Self, Failure> {
        Ok(Self { value: Some(value), runtime: Runtime::current()? })
    }

    /// Calls `use_value` where it can spawn tasks and set timers.
    pub(crate) fn with<R>(&self, use_value: impl FnOnce(&T) -> R) -> Result<R, Failure> {
        let value = self.value.as_ref().filter(|_| self.runtime.pid == process::id());
        let value = value.ok_or_else(|| {
            Failure::invalid("this was opened before a fork, and belongs to the parent process")
        })?;
        let _context = self.runtime.handle.enter();
        Ok(use_value(value))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.runtime.pid == process::id() {
            let _context = self.runtime.handle.enter();
            self.value = None;
        } else {
            std::mem::forget(self.value.take());
        }
    }
}
