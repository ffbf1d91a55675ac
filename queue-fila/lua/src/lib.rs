//! The Lua hooks of the Fila broker: `on_enqueue` and `on_failure`, each in a Luau sandbox.
//!
//! A hook owns one VM and runs on the caller's thread, which it blocks for up to its time limit.
//! It keeps nothing from one call to the next, so any copy of a hook can take any message.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//!
//! use felix_fila_wire::headers::Headers;
//! use fila_lua::{EnqueueHook, EnqueueInput, Limits, Store};
//!
//! struct Empty;
//!
//! impl Store for Empty {
//!     fn get(&self, _key: &str) -> Option<String> {
//!         None
//!     }
//! }
//!
//! let source = "function on_enqueue(msg) return { fairness_key = msg.headers.tenant } end";
//! let limits = Limits { timeout: Duration::from_secs(1), memory: 1_000_000 };
//! let mut hook = EnqueueHook::compile(source, limits, Arc::new(Empty))?;
//!
//! let headers = Headers::from_pairs([("tenant", "acme")])?;
//! let output = hook.run(EnqueueInput { queue: "emails", headers: &headers, payload_size: 12 })?;
//! assert_eq!(output.fairness_key.as_deref(), Some("acme"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(panic = "abort")]
compile_error!(
    "fila-lua needs panic = \"unwind\": Luau raises a script's errors as C++ exceptions that cross \
     Rust frames, which would abort the process. To abort on a panic, set a panic hook."
);

mod clock;
mod enqueue;
mod error;
mod failure;
mod library;
mod limits;
mod meter;
mod raised;
mod returned;
mod sandbox;
mod source;
mod steps;

pub use enqueue::{EnqueueHook, EnqueueInput, EnqueueOutput};
pub use error::{ErrorKind, ScriptError};
pub use failure::{FailureHook, FailureInput, Reason, Verdict};
pub use library::Store;
pub use limits::{Limits, MAX_SOURCE_BYTES};
