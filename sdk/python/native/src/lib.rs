//! `felix_fila._native`: the Rust SDK's calls, for the Python package to wait on.
//!
//! Two rules shape it. No Rust thread takes the interpreter's lock, so leases are renewed whatever
//! Python does. And no call releases that lock, so a fork, a signal or the
//! interpreter's exit never finds a Python thread inside the SDK.

mod admin;
mod arguments;
mod call;
mod connection;
mod errors;
mod events;
mod forks;
mod jobs;
mod options;
mod queues;
mod reports;
mod runtime;
mod shutdown;
mod source;
mod topics;
mod values;
mod worker;

#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    use std::time::{Duration, SystemTime};

    use pyo3::prelude::*;

    use crate::arguments::{Argument, Pairs};
    use crate::values::ToPython;

    #[pymodule_export]
    use crate::{
        admin::{Backup, Listing},
        call::{Call, Wakeups},
        connection::{Felix, Fila},
        events::{Request, Subscription},
        queues::{Consumer, Lease},
        shutdown::Shutdown,
        topics::Reader,
        worker::{Attempt, Worker, log_to_stderr},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        let py = module.py();
        // These fill PyO3's own cells, so that no fork finds one half filled.
        Duration::read(&Duration::ZERO.to_python(py)?)?;
        SystemTime::read(&SystemTime::now().to_python(py)?)?;
        let _ = Pairs::read(module);
        crate::runtime::pause_for_forks(py)
    }
}
