//! The broker's limits. Those that clients also know are in the protocol's `limits`.

use std::{ops::RangeInclusive, time::Duration};

use felix_fila_wire::fila::{Code, WireError};

/// The most queues and topics together. More are refused.
pub(crate) const QUEUES: usize = 100_000;
/// The most nodes in a cluster. More are refused.
pub const NODES: usize = 64;
/// The most consumers of one queue. More are refused.
pub(crate) const CONSUMERS: usize = 10_000;
/// The most paused keys of one queue. More are refused.
pub(crate) const PAUSED_KEYS: usize = 1000;
/// The most different throttle declarations on one queue. More are refused.
pub(crate) const DECLARATIONS: usize = 64;
/// The most bytes of attributes that a hook may give a message, which is otherwise refused. This
/// keeps a full batch within one log entry.
pub(crate) const ATTRIBUTE_BYTES: usize = 2048;
/// The most bytes of an admin call. A larger one is refused.
pub const ADMIN_BYTES: usize = 1 << 20;
/// The most values in its JSON. One with more is refused.
pub const ADMIN_VALUES: usize = 8192;
/// The bytes of messages or values after which a page of a listing ends.
pub(crate) const PAGE_BYTES: usize = 512 << 10;

/// The enqueued bytes that one connection may have uncommitted. Past it, it is not read.
pub(crate) const CONNECTION_BYTES: usize = 32 << 20;
/// The answers that one connection may have pending, in units of about 16 results. Past it, it is
/// not read, so a client that does not read cannot make the server hoard answers.
pub(crate) const ANSWER_UNITS: u32 = 8192;
/// The units that one admin call takes, since its answer can be large.
pub(crate) const ADMIN_UNITS: u32 = 512;
/// How long enqueues wait on a nearly full disk for a checkpoint to make room. Then those that do
/// not fit are refused.
pub(crate) const ROOM: Duration = Duration::from_secs(5);
/// The longest that a connection which is no longer read, but is still owed answers, stays silent.
pub(crate) const CLOSING_SILENCE: Duration = Duration::from_millis(500);

/// The most messages that one HTTP request may lease, and the longest that it may wait for them.
/// More is refused.
pub const TAKE: (u32, Duration) = (1000, Duration::from_secs(60));
/// How many calls may wait for jobs, for each poll that may wait. More are refused.
pub(crate) const WAITS_PER_POLL: usize = 16;
/// The most bindings of one topic, and of one queue. More are refused.
pub(crate) const BINDINGS: (usize, usize) = (1000, 64);
/// How long a change of a topic waits for the Felix brokers to enforce it.
pub(crate) const CLAIM_PATIENCE: Duration = Duration::from_secs(15);
/// The most schedules of one queue. More are refused.
pub(crate) const SCHEDULES: usize = 1_000_000;
/// How long an HTTP request or a backup waits for a queue to have a leader. Then it is refused.
pub(crate) const ELECTION: Duration = Duration::from_secs(5);
/// The most admin calls that callers without a connection have under way. More wait.
pub(crate) const DETACHED_CALLS: usize = 256;
/// The most idle routers that are kept for those callers, each with its connections to other nodes.
pub(crate) const IDLE_ROUTERS: usize = 64;

/// The size at which a queue's open batch takes no more requests. They wait.
pub(crate) const BATCH_BYTES: usize = 2 << 20;
/// The same size while the log has room for another batch, which then leaves at once.
pub(crate) const EAGER_BATCH_BYTES: usize = 96 << 10;
/// The batches that one queue has in the log and not yet applied. Requests join the open one.
/// It is the least on a quick network, and one more for each part of a round trip that is this long.
pub(crate) const BATCHES_IN_FLIGHT: RangeInclusive<usize> = 2..=8;
pub(crate) const ROUND_TRIP_PER_BATCH: Duration = Duration::from_millis(2);
/// How long a queue's `on_enqueue` works on one connection's messages while others wait.
pub(crate) const HOOK_TURN: Duration = Duration::from_millis(10);
/// After this many messages `on_enqueue` hands over what it has, for the log to start on.
pub(crate) const HOOK_MESSAGES: usize = 64;
/// The time that one request may lose to hooks that time out. The rest of its messages are refused.
pub(crate) const HOOK_TIMEOUTS: Duration = Duration::from_secs(2);
/// The bytes of messages that are read from disk at a time.
pub(crate) const READ_BYTES: usize = 1 << 20;

pub(crate) fn within(what: &str, count: usize, limit: usize) -> Result<(), WireError> {
    let over =
        || WireError::refused(Code::LIMIT, format!("{what} would pass its limit of {limit}"));
    (count <= limit).then_some(()).ok_or_else(over)
}
