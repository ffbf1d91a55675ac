//! What a client can ask of a Felix broker, whatever protocol it speaks.
//!
//! A front end authenticates a client, makes a [`Caller`] of it, and calls the [`Operations`]. Each
//! checks the caller's grant, and a publish its byte budget. The hub and the cache are private to
//! this crate, so no front end can get around those checks. Nothing here knows a socket or a frame.
//!
//! An operation whose input may be slow to arrive has two steps. `authorize` comes first, and gives
//! a proof that the second step takes in place of a name.

#![warn(missing_docs)]

mod blocking;
pub mod cache;
mod caller;
mod clock;
pub mod cluster;
pub mod durable;
mod inboxes;
mod limits;
pub mod meters;
mod operations;
pub mod publish;
mod rebalance;
mod shutdown;
pub mod stats;
pub mod store;
pub mod subscribe;
mod sweeper;

pub use caller::Caller;
pub use clock::first_epoch;
pub use felix_core::Limits as HubLimits;
pub use operations::{Handles, Operations, Settings, Started, start};
pub use rebalance::Rebalancer;
pub use shutdown::Shutdown;
pub use sweeper::Sweeper;
