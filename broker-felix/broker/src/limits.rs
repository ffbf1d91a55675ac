//! The limits that no setting changes.

use std::time::Duration;

/// How much a publisher fans out before the lanes get the thread: this many batches or bytes.
pub(crate) const TURN: (usize, usize) = (32, 256 * 1024);

/// Per-stream rules in the runtime store. Each new stream is tested against all; more are refused.
pub(crate) const MAX_RULES: usize = 1024;

/// How long a client's requests wait for the broker to fetch the view that they were routed by.
pub(crate) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// How long after its lease ran out a broker still lets requests wait for a renewal. Then it
/// refuses them.
pub(crate) const RENEWAL_WAIT: Duration = Duration::from_millis(500);

/// How long after a change of view requests wait for a name's last owner to let go of it, which
/// outlasts that broker's lease. Then they are refused.
pub(crate) const HANDOVER_WAIT: Duration = Duration::from_secs(3);

/// Expired cache entries freed under one hold of the lock.
pub(crate) const EXPIRIES_AT_ONCE: usize = 1024;

/// The most bytes that a topic's feed reads at a time, and how long each read waits for a record.
pub(crate) const FEED_PAGE_BYTES: u32 = 2 << 20;
pub(crate) const FEED_WAIT_MS: u32 = 4000;
/// How far a subscriber may be behind a feed. Past it, it reads from Fila for itself.
pub(crate) const TAP_BYTES: usize = 16 << 20;
/// How many such reads are under way at a time. More wait their turn.
pub(crate) const CATCH_UP_READS: usize = 8;
/// The fewest and the most bytes that a subscriber takes at a time. Its credit decides in between.
pub(crate) const CATCH_UP_BYTES: (usize, usize) = (16 << 10, 1 << 20);
/// The wait before a read that failed is made again.
pub(crate) const TOPIC_RETRY: Duration = Duration::from_millis(250);
/// How often a pattern whose streams are quiet is told how far their topic has come.
pub(crate) const CURSOR_INTERVAL: Duration = Duration::from_secs(5);
/// How long a durable subscription may take to find its start. Then it is refused.
pub(crate) const DURABLE_START: Duration = Duration::from_secs(5);
/// How long the ack of a durable publish is owed. The way to Fila gives up sooner.
pub(crate) const DURABLE_ACK: Duration = Duration::from_secs(15);

/// How much a group takes from its queue at a time, to share among its members.
pub(crate) const GROUP_TAKE_BYTES: usize = 64 << 10;
