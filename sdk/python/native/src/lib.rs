//! `felix_fila._native`: the Rust SDK's calls, for the Python package to wait on.
//!
//! Two rules shape it. No Rust thread takes the interpreter's lock, so leases are renewed whatever
//! Python does. And nothing here releases that lock or waits, so a fork, a signal or the
//! interpreter's exit never finds a Python thread inside the SDK.

mod admin;
mod arguments;
mod call;
mod connection;
mod errors;
mod events;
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
}
