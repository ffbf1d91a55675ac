//! The broker's own counts.
//!
//! The hot path only adds to atomics, once a batch. They are read for each scrape or export.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use metrics::{Counter, Histogram, Unit, counter, describe_counter, describe_histogram, histogram};

/// One frame or write in this many is timed.
const SAMPLE_EVERY: u32 = 64;

/// The counts of one broker.
pub struct Meters {
    /// Connections that have been welcomed.
    pub connections: LiveCount,
    /// Those of them that speak NATS.
    pub nats_connections: LiveCount,
    /// NATS clients that were cut off, since they could not be told of a gap or read nothing.
    pub nats_cut_off: AtomicU64,
    /// Open publish streams.
    pub publish_streams: LiveCount,
    /// Open cache streams.
    pub cache_streams: LiveCount,
    /// Publish workers in use.
    pub publish_workers: LiveCount,
    /// Un-acked events for which there was no room.
    pub shed: AtomicU64,
    /// Waits for a subscriber's progress.
    pub paced: AtomicU64,
    /// Requests sent to another broker.
    pub redirects: AtomicU64,
    /// Requests refused because the broker's lease did not cover them.
    pub lease_refusals: AtomicU64,
    /// Syncs with the control plane that failed.
    pub failed_syncs: AtomicU64,
    /// Writes to subscribers.
    pub writes: AtomicU64,
    /// Bytes of admitted publishes.
    pub bytes_in: AtomicU64,
    /// Bytes written to subscribers.
    pub bytes_out: AtomicU64,
    /// Events that Fila has committed for this broker.
    pub appended: AtomicU64,
    /// Records that were read once for all their subscribers.
    pub read_live: AtomicU64,
    /// Records that were read for one subscriber that was behind.
    pub read_behind: AtomicU64,
    /// Events of durable streams that were written to subscribers.
    pub replayed: AtomicU64,
    /// By [`Refused`].
    refusals: [Counter; 4],
    /// By [`Stage`], unless timings are off.
    stages: Option<[Histogram; 4]>,
}

/// A part of an event's way through the broker.
#[derive(Debug, Clone, Copy)]
pub enum Stage {
    /// From a publish's first byte until it has budget and a place.
    Admit,
    /// In its worker's queue.
    Queue,
    /// Being numbered and offered to subscribers.
    Fanout,
    /// One write to a subscriber.
    Write,
}

/// Why a peer was turned away.
#[derive(Debug, Clone, Copy)]
pub enum Refused {
    /// One side would not have the other's certificate.
    Tls,
    /// It was too slow to say hello, or had to make room for other new connections.
    Stalled,
    /// Its key was missing or wrong.
    Unauthenticated,
    /// Its key did not allow an operation.
    Denied,
}

impl Meters {
    /// Registers its metrics with the installed recorder, those of each [`Stage`] if `is_timed`.
    pub fn new(is_timed: bool) -> Self {
        let stages = is_timed.then(|| {
            let help = "Time in each stage, for one batch in 64.";
            describe_histogram!("felix.stage.seconds", Unit::Seconds, help);
            ["admit", "queue", "fanout", "write"]
                .map(|stage| histogram!("felix.stage.seconds", "stage" => stage))
        });
        describe_counter!("felix.refusals", "Connections and operations turned away, by reason.");
        let refusals = ["tls", "stalled", "unauthenticated", "denied"]
            .map(|reason| counter!("felix.refusals", "reason" => reason));
        let (connections, publish_streams, cache_streams, publish_workers) = Default::default();
        let (shed, redirects, failed_syncs, writes, bytes_in, bytes_out) = Default::default();
        Self {
            connections,
            nats_connections: LiveCount::default(),
            nats_cut_off: 0.into(),
            publish_streams,
            cache_streams,
            publish_workers,
            shed,
            paced: 0.into(),
            redirects,
            lease_refusals: 0.into(),
            failed_syncs,
            writes,
            bytes_in,
            bytes_out,
            appended: 0.into(),
            read_live: 0.into(),
            read_behind: 0.into(),
            replayed: 0.into(),
            refusals,
            stages,
        }
    }

    /// Counts a refusal.
    pub fn refused(&self, why: Refused) {
        self.refusals[why as usize].increment(1);
    }

    /// Starts a stopwatch that runs if it is `turn`'s time to be sampled.
    pub fn sample(&self, turn: &mut u32) -> Stopwatch {
        *turn = (*turn + 1) % SAMPLE_EVERY;
        Stopwatch((*turn == 1 && self.stages.is_some()).then(Instant::now))
    }

    /// Records the time since the stopwatch's last lap as `stage`.
    pub fn lap(&self, stopwatch: &mut Stopwatch, stage: Stage) {
        if let (Some(since), Some(stages)) = (&mut stopwatch.0, &self.stages) {
            let now = Instant::now();
            stages[stage as usize].record(now - std::mem::replace(since, now));
        }
    }
}

/// Times the stages of one publish or write, if that is sampled.
#[derive(Debug)]
pub struct Stopwatch(Option<Instant>);

/// How many of something there are, counted by who holds a token.
#[derive(Debug, Default)]
pub struct LiveCount(Arc<()>);

impl LiveCount {
    /// Counts one more for as long as the token is held.
    pub fn enter(&self) -> Arc<()> {
        self.0.clone()
    }

    /// How many tokens are held.
    pub fn get(&self) -> u64 {
        Arc::strong_count(&self.0) as u64 - 1
    }
}
