//! The runtime store: a flat map of strings that changes while a broker runs.
//!
//! Reads come from memory. Writes go to sled first, if the store has a directory, and then become visible all at once.
//!
//! ```
//! # let dir = tempfile::tempdir().unwrap();
//! let store = felix_fila_runtime_store::RuntimeStore::open(dir.path())?;
//! store.set("routing.default_region", "eu")?;
//! assert_eq!(store.get("routing.default_region").as_deref(), Some("eu"));
//! assert_eq!(store.snapshot().list("routing.").count(), 1);
//! # Ok::<(), felix_fila_runtime_store::Error>(())
//! ```

mod disk;
mod error;
pub mod limits;
mod snapshot;
mod store;

pub use error::Error;
pub use limits::refused::Refused;
pub use snapshot::Snapshot;
pub use store::RuntimeStore;
