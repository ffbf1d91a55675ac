//! Fetching what is damaged on this node's disk from the other members, and writing it back in place.
//!
//! The method is that of "Protocol-Aware Recovery for Consensus-Based Storage" (FAST 2018): the log
//! knows the id of each damaged entry, nothing intact is dropped, and an entry is given up only
//! once it is certain that it was never committed.

mod blobs;
mod entries;
mod fetch;
mod scrub;

pub use blobs::is_lost;
pub(crate) use fetch::answer;

use crate::groups::Groups;

/// Looks for damage and heals it. Never returns.
pub async fn heal(groups: &Groups) {
    tokio::join!(entries::heal(groups), blobs::heal(groups), scrub::run(groups));
}
