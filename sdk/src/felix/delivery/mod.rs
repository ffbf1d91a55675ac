//! Receiving events: routers drain the connections into one inbox for each subscription.

mod feed;
mod inbox;
mod router;
mod source;

pub(super) use feed::Feed;
pub(super) use inbox::Inbox;
pub(super) use router::{Route, Router};
