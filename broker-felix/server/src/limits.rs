//! The limits that no setting changes.

use std::time::Duration;

/// Streams that a client may open on a publish or cache connection, besides the control stream.
/// QUIC makes it wait for more. Each holds at most one frame of 16 KiB that no budget has admitted.
pub(crate) const REQUEST_STREAMS: usize = felix_fila_wire::felix::control::MAX_REQUEST_STREAMS;

/// How long a new connection has for its handshake and hello before it is closed.
pub(crate) const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// Connections that have not been welcomed yet. A newcomer past this takes the place of the oldest
/// from the address that has most. From half of it on, a peer must first prove its address.
pub(crate) const HANDSHAKES: usize = 1024;

/// The longest first frame, and the window of a connection until then.
pub(crate) const HELLO_BYTES: usize = 4096;

/// The windows for what is only requests or only replies. QUIC makes the sender wait.
pub(crate) const CONTROL_WINDOW: u64 = 1024 * 1024;

/// The smallest and largest receive window of a publish stream. Between them it is a connection's
/// budget divided among its streams.
pub(crate) const PUBLISH_WINDOW: (u64, u64) = (64 * 1024, 16 * 1024 * 1024);

/// Unsent replies on one stream, past which its requests are left unread.
pub(crate) const REPLY_BACKLOG_BYTES: usize = 256 * 1024;

/// The smallest that a stream's window is made to fit the memory limit.
pub(crate) const LEAST_WINDOW: u64 = 16 * 1024;

/// How long a large frame may go without progress as it arrives. Then its stream is ended.
pub(crate) const FRAME_PATIENCE: Duration = Duration::from_secs(10);

/// The same for a large reply that is being sent.
pub(crate) const REPLY_PATIENCE: Duration = Duration::from_secs(60);

/// How long `auth_keys_file` may be unusable. Then its keys are refused.
pub(crate) const KEY_FILE_PATIENCE: Duration = Duration::from_secs(30);

/// How long a client with an unknown key waits for the broker to fetch its cluster's latest keys.
pub(crate) const NEW_KEY_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a shutdown waits for admitted events to reach subscribers. The rest are dropped.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a closing connection waits for its last reply to be acknowledged.
pub(crate) const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// How long one Fila node has to answer: the sync interval, within these. Then the next is tried.
pub(crate) const SYNC_TIMEOUT: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(5));

/// How often a broker renews its lease. It tells the control plane this as its interval, so it is
/// expired after three of these in silence.
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_millis(600);

/// How long a renewal is good for, from when it was asked for. This is short of the silence that
/// expires a broker, by far more than two clocks' rates differ.
pub(crate) const LEASE: Duration = Duration::from_millis(1700);

/// How soon a renewal is tried again if it failed, or the view is not yet settled.
pub(crate) const RENEWAL_RETRY: Duration = Duration::from_millis(100);

/// How long a renewal waits for one Fila node before it asks the next as well.
pub(crate) const RENEWAL_HEAD_START: Duration = Duration::from_millis(250);

/// How long a broker may take over a new view, for a large cache or a slow disk. Then it lets itself
/// be expired, since others are waiting for it.
pub(crate) const ADOPTION_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of the lease is left when the other brokers are asked to renew it.
pub(crate) const PEER_RENEWAL_MARGIN: Duration = Duration::from_millis(900);

/// How long another broker has to answer, including a handshake. Then it counts as silent.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_millis(600);

/// How long a connection to another broker is used, well short of [`HELLO_TIMEOUT`].
pub(crate) const PEER_CONNECTION_AGE: Duration = Duration::from_secs(5);

/// How many addresses of another broker's name are tried, all at once.
pub(crate) const PEER_ADDRESSES: usize = 4;

/// The longest answer of another broker: room for a welcome that lists the largest cluster.
pub(crate) const PEER_REPLY_BYTES: usize = 256 * 1024;

/// The least time between syncs, or readings of the key file, however many clients ask for one.
pub(crate) const SYNC_SPACING: Duration = Duration::from_millis(50);

/// The longest answer of the control plane. A longer one fails the sync.
pub(crate) const VIEW_BYTES: usize = 128 * 1024 * 1024;

/// How long a broker that is shutting down waits for its last report, tries to tell the control
/// plane, and then redirects clients that have not left.
pub(crate) const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// What an HTTP request holds of the ingress budget at the least, for the task that it may leave.
pub(crate) const HTTP_REQUEST_BYTES: usize = 1024;

/// The bytes of events that go into one write to an HTTP subscriber. A larger event goes alone.
pub(crate) const SSE_WRITE_BYTES: usize = 16 * 1024;

/// How long an HTTP subscription may be quiet before it is sent a comment.
pub(crate) const SSE_KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The queue of an HTTP subscription in a cluster. Past it, the stream's policy applies.
pub(crate) const RELAY_QUEUE_BYTES: usize = 1024 * 1024;

/// How long a publish to a durable stream goes on being sent to Fila, and a read of one. Then it fails.
pub(crate) const TOPIC_TIMEOUT: Duration = Duration::from_secs(10);
/// How long finding and reaching Fila for that may take.
pub(crate) const TOPIC_CONNECT: Duration = Duration::from_secs(4);

/// The longest token, and the longest subject in one. Longer ones are refused.
pub(crate) const TOKEN_BYTES: usize = 8 * 1024;
pub(crate) const TOKEN_SUBJECT_BYTES: usize = 256;
/// The shortest secret that signs tokens, and the most public keys. Otherwise the broker does not start.
pub(crate) const TOKEN_SECRET_BYTES: usize = 32;
pub(crate) const TOKEN_KEYS: usize = 16;
/// How far the clock of a token's signer may be ahead of the broker's.
pub(crate) const TOKEN_SKEW: Duration = Duration::from_secs(30);

/// How long a client of `nats_bind` has to start a WebSocket, before it is taken for one that waits for `INFO`.
pub(crate) const NATS_FIRST_BYTE: Duration = Duration::from_millis(50);
/// After this much silence a NATS client is sent `PING`. After so many of those it is cut off.
pub(crate) const NATS_PING: (Duration, u32) = (Duration::from_secs(30), 4);
/// How long a write to one may take no byte. Then it is cut off.
pub(crate) const NATS_WRITE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a gap waits for a message to carry it. Then its client is cut off.
pub(crate) const NATS_GAP_WAIT: Duration = Duration::from_secs(5);
/// How long NATS clients have to move elsewhere, after the notice of a shutdown.
pub(crate) const NATS_LAME_DUCK: Duration = Duration::from_secs(2);
/// How long a connection that is being closed is still written and read, so that its error arrives.
pub(crate) const NATS_LINGER: Duration = Duration::from_secs(1);
/// The bounds of one read from a NATS client, which grows while reads fill it.
pub(crate) const NATS_READ_BYTES: (usize, usize) = (2 * 1024, 64 * 1024);
/// The bytes of messages that make a write to one.
pub(crate) const NATS_WRITE_BYTES: usize = 128 * 1024;
/// The bytes of answers that may wait for one. Then it is not read until it reads them.
pub(crate) const NATS_ANSWER_BYTES: usize = 64 * 1024;
/// How many of the requests that it got last a NATS client can always answer, with auth on.
pub(crate) const NATS_OPEN_REQUESTS: usize = 14 * 1024;
/// Its publishes that may be on their way to other brokers. Then it is not read.
pub(crate) const NATS_RELAYED: usize = 1024;
