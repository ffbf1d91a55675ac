//! Nested byte budgets with owned permits.
//!
//! A [`Budget`] bounds the bytes held at one time. A child budget draws on its parent too, so one
//! connection can fill its own share but not the server's. A [`Permit`] travels with the bytes it
//! pays for and gives them back when dropped.
//!
//! ```
//! use felix_fila_admission::Budget;
//!
//! let server = Budget::new("pub_inflight_bytes", 1000);
//! let connection = server.child("pub_conn_inflight_bytes", 100);
//!
//! let permit = connection.try_acquire(80).unwrap();
//! assert_eq!(server.in_use(), 80);
//! assert!(connection.try_acquire(80).is_err());
//! drop(permit);
//! assert_eq!(server.in_use(), 0);
//! ```

mod budget;
mod level;
mod permit;

pub use budget::{Budget, TooLarge, TryAcquireError};
pub use permit::Permit;
