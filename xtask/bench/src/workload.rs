//! What a system is asked to do, in terms that every system shares.

use std::time::Duration;

/// The workers of a [`Job::Tenants`], and how long each of its jobs takes.
pub(crate) const WORKERS: u32 = 32;
pub(crate) const JOB_TIME: Duration = Duration::from_millis(5);
/// How long each job of a [`Job::Burst`] takes.
pub(crate) const SLOW_JOB_TIME: Duration = Duration::from_millis(200);
/// For how long the workers of a [`Job::Burst`] have been busy when it comes.
pub(crate) const BEFORE_BURST: Duration = Duration::from_millis(500);
/// What the heavy tenant of a [`Job::Tenants`] sends.
pub(crate) const HEAVY: &[u8] = b"heavy";
/// The keys that a [`Job::Gets`] or a [`Job::Puts`] goes round.
pub(crate) const CACHE_KEYS: u64 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Workload {
    pub(crate) job: Job,
    /// The bytes in a payload.
    pub(crate) size: usize,
    /// How many receive each message.
    pub(crate) receivers: usize,
    /// The most messages sent and not yet finished by every receiver.
    pub(crate) window: u64,
    /// Messages are sent in multiples of this.
    pub(crate) batch: u64,
    /// The time from one message to the next. Without one, they go as fast as the window allows.
    pub(crate) period: Option<Duration>,
    /// The streams or queues that messages are spread over.
    pub(crate) lanes: u64,
    /// The fairness keys that messages are spread over.
    pub(crate) keys: u64,
    pub(crate) network: Network,
    /// Whether Felix has a profile from `deploy`, and not its defaults.
    pub(crate) tuned: bool,
    /// Whether Felix's subscribers take a batch with each call, and not an event.
    pub(crate) reads_batches: bool,
}

/// What lies between the processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network {
    Loopback,
    /// QUIC's packets are held to an Ethernet frame.
    Ethernet,
    /// The same, and QUIC's sockets have the buffers that Linux grants unless it is tuned.
    Stock,
    /// Ethernet, with a round trip of 20 ms between each client and the server.
    FarClients,
    /// A round trip of 20 ms between any two nodes.
    FarNodes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    /// Un-acked publishes, a batch to each call.
    Fanout,
    /// Un-acked publishes, an event to each call.
    Singles,
    /// Acked batches through a broker with a control plane, to a stream that a topic may claim.
    Acked {
        durable: bool,
    },
    /// Requests that a responder echoes, each finished by its reply. All share one inbox.
    Requests,
    /// The same, but every second request subscribes to a new inbox for its one reply.
    MixedRequests,
    Gets,
    Puts,
    /// Enqueue, deliver, ack.
    Queue,
    /// The same, with a hook that chooses the key, and a throttle on each key.
    Features,
    /// The flow is a light tenant's, in a queue where a heavy one keeps this many waiting.
    Tenants(u64),
    /// The same with slow jobs, and a flow that is one window, sent at once.
    Burst(u64),
    /// Empty jobs, of which a worker in Python may hold so many, as coroutines or in threads.
    Tasks {
        concurrency: u32,
        threads: bool,
    },
    /// Records for a topic, each finished by its confirmation.
    Publish,
    /// The flow is one window, which was published beforehand and is read from its start.
    Replay,
}

impl Workload {
    /// One message at a time, as fast as they go.
    pub(crate) fn new(job: Job, size: usize) -> Self {
        Self {
            job,
            size,
            receivers: 1,
            window: 1,
            batch: 1,
            period: None,
            lanes: 1,
            keys: 1,
            network: Network::Loopback,
            tuned: false,
            reads_batches: false,
        }
    }

    /// Core NATS has no flow control, and cuts off a subscriber that falls behind. The window is
    /// what makes it lossless, and every system gets the same one.
    pub(crate) fn fanout(size: usize, receivers: usize) -> Self {
        let window = ((8 << 20) / size as u64).min(16 * 1024);
        let batch = ((256 << 10) / size as u64).min(256);
        Self { receivers, window, batch, ..Self::new(Job::Fanout, size) }
    }

    pub(crate) fn publish(size: usize) -> Self {
        Self::new(Job::Publish, size).window(256)
    }

    pub(crate) fn replay(size: usize, records: u64) -> Self {
        Self::new(Job::Replay, size).window(records)
    }

    pub(crate) fn window(self, window: u64) -> Self {
        Self { window, ..self }
    }

    pub(crate) fn over(self, network: Network) -> Self {
        Self { network, ..self }
    }

    pub(crate) fn per_second(self, rate: u32) -> Self {
        Self { period: Some(Duration::from_secs(1) / rate), ..self }
    }

    /// Whether a receiver must see the messages in the order they were sent.
    pub(crate) fn is_ordered(self) -> bool {
        self.lanes == 1
            && self.keys == 1
            && !matches!(self.job, Job::Tenants(_) | Job::Burst(_) | Job::MixedRequests)
    }
}
