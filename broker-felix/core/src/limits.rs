//! The bounds and default policies of a hub.

use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::control::Pacing;

/// What a subscriber may still queue while the hub is short of memory, so that those who keep up
/// do not pay for those who do not.
pub(crate) const RESERVED_QUEUE_BYTES: usize = 256 * 1024;

/// Those reserves, and the frame by which each queue may overrun, add up. Once they come to this, or
/// to a quarter of `subscriber_total_bytes` if that is more, subscribers that have stalled lose what
/// waits for them. At twice as much, only small frames are taken, and only into empty queues.
pub(crate) const OVERRUN_BYTES: usize = 32 << 20;

/// The least and the most runs of events that a pattern subscription can be resumed within. Between
/// them, it is as many as its client has not confirmed. An earlier position resumes after a gap.
pub(crate) const UNCONFIRMED_RUNS: (usize, usize) = (64, 32 * 1024);

/// The forgotten streams whose names are kept. A pattern subscription that was away while more
/// were forgotten resumes after a gap.
pub(crate) const FORGOTTEN_STREAMS: usize = 16 * 1024;

/// A stream's publishers are paced for at most this many subscribers' time in any minute.
pub(crate) const PACING_SUBSCRIBERS: u32 = 2;

/// The bounds and default policies of a [`Hub`](crate::Hub). Every size is at least 1, except
/// those of replay.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most events in a frame or a batch.
    pub batch_events: usize,
    /// The most bytes of events in a frame or a batch. A larger event goes alone.
    pub batch_bytes: usize,
    /// The most events that one pass takes through fanout.
    pub pass_events: usize,
    /// The batches that a subscriber's queue holds. Under `drop_new` it holds at least the bytes
    /// of that many full ones.
    pub queue_batches: usize,
    /// The bytes that a subscriber's queue holds.
    pub queue_bytes: usize,
    /// What a full queue does.
    pub queue_policy: Policy,
    /// How long a publisher waits for a queue under `drop_new`.
    pub pacing: Pacing,
    /// The batches that a lane holds for one subscriber.
    pub lane_batches: usize,
    /// What a full lane does while its writer is stalled.
    pub lane_policy: Policy,
    /// The bytes that all subscribers hold, each frame counted once.
    pub subscriber_total_bytes: usize,
    /// The events that a stream keeps for replay.
    pub replay_events: usize,
    /// The bytes that a stream keeps for replay.
    pub replay_bytes: usize,
    /// The bytes that all streams keep for replay.
    pub replay_total_bytes: usize,
    /// The bytes that the cursors of ended pattern subscriptions take.
    pub resume_bytes: usize,
    /// The most streams. More are refused.
    pub max_streams: usize,
    /// How many idle streams without a subscriber are remembered.
    pub max_idle_streams: usize,
    /// How long a stream must go unused to count as idle, in milliseconds.
    pub idle_ms: u64,
}

impl Limits {
    pub(crate) fn backlog(&self, batches: usize, bytes: usize) -> felix_fila_backlog::Limits {
        felix_fila_backlog::Limits::queue(batches, bytes, self.batch_events, self.batch_bytes)
    }
}
