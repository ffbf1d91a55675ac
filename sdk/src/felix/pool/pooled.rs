//! What a pool holds, and how each tells that it is lost.

use std::sync::Arc;

use crate::felix::connection::Connection;
use crate::felix::delivery::Router;
use crate::felix::error::describe;
use crate::felix::exchange::Exchange;

/// Something that a pool holds.
pub(in crate::felix) trait Pooled {
    /// Why it no longer works, if it does not.
    fn lost(&self) -> Option<String>;
}

/// A stream of cache requests, which keeps its connection open.
#[derive(Debug)]
pub(in crate::felix) struct CacheStream {
    pub(in crate::felix) exchange: Exchange,
    pub(in crate::felix) connection: Arc<Connection>,
}

impl Pooled for Connection {
    fn lost(&self) -> Option<String> {
        self.quic.close_reason().as_ref().map(describe)
    }
}

impl Pooled for Router {
    fn lost(&self) -> Option<String> {
        self.connection.lost()
    }
}

impl Pooled for CacheStream {
    fn lost(&self) -> Option<String> {
        self.exchange.lost()
    }
}
