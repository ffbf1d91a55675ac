//! What one listener takes from its peers.

use std::time::Duration;

/// The most connections that have not authenticated a request, unless descriptors are few. A newcomer
/// then takes the place of the oldest from the address that has most, so that probes always get in.
pub const STRANGERS: usize = 2048;
/// How long such a connection is kept. Then it may finish the request in hand.
pub const STRANGER_TIME: Duration = Duration::from_secs(10);
/// How long any other may sit idle, or take over a request's head. Then it is closed. Clients and
/// load balancers commonly give up on an idle connection after a minute, and they should go first.
pub const IDLE: Duration = Duration::from_secs(75);
/// The most bytes of a request's head. A larger one is refused.
pub const HEAD_BYTES: usize = 32 << 10;
/// How long a request's body may go without progress. Then it is refused.
pub const BODY_TIME: Duration = Duration::from_secs(30);
/// How long a request in progress may take once its connection has to close.
pub const DRAIN: Duration = Duration::from_secs(2);
/// The requests that one HTTP/2 connection may have under way. Its client holds further ones back.
pub const STREAMS: u32 = 256;
/// What HTTP/2 lets a client send before it is read: of one request, and of all on a connection.
pub const WINDOWS: (u32, u32) = (256 << 10, 2 << 20);
