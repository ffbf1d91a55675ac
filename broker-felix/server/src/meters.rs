//! The broker's own counts, and every metric that it exports.
//!
//! The hot path only adds to atomics, once a batch. They are read for each scrape or export.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use metrics::{
    Counter, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};

use crate::Config;
use crate::broker::Broker;
use crate::cluster::Cluster;

/// One frame or write in this many is timed.
const SAMPLE_EVERY: u32 = 64;

pub(crate) struct Meters {
    pub(crate) connections: Census,
    pub(crate) publish_streams: Census,
    pub(crate) cache_streams: Census,
    pub(crate) publish_workers: Census,
    pub(crate) shed: AtomicU64,
    pub(crate) paced: AtomicU64,
    pub(crate) redirects: AtomicU64,
    pub(crate) failed_syncs: AtomicU64,
    pub(crate) writes: AtomicU64,
    pub(crate) bytes_in: AtomicU64,
    pub(crate) bytes_out: AtomicU64,
    /// By [`Refused`].
    refusals: [Counter; 4],
    /// By [`Stage`], unless timings are off.
    stages: Option<[Histogram; 4]>,
}

/// A part of an event's way through the broker.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Stage {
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
pub(crate) enum Refused {
    /// One side would not have the other's certificate.
    Tls,
    /// It lost its seat before its hello.
    Stalled,
    /// Its key was missing or wrong.
    Unauthenticated,
    /// Its key did not allow an operation.
    Denied,
}

impl Meters {
    pub(crate) fn new(config: &Config) -> Self {
        let stages = (!config.disable_timings).then(|| {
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
            publish_streams,
            cache_streams,
            publish_workers,
            shed,
            paced: 0.into(),
            redirects,
            failed_syncs,
            writes,
            bytes_in,
            bytes_out,
            refusals,
            stages,
        }
    }

    pub(crate) fn refused(&self, why: Refused) {
        self.refusals[why as usize].increment(1);
    }

    /// Starts a stopwatch that runs if it is `turn`'s time to be sampled.
    pub(crate) fn sample(&self, turn: &mut u32) -> Stopwatch {
        *turn = (*turn + 1) % SAMPLE_EVERY;
        Stopwatch((*turn == 1 && self.stages.is_some()).then(Instant::now))
    }

    /// Records the time since the stopwatch's last lap as `stage`.
    pub(crate) fn lap(&self, stopwatch: &mut Stopwatch, stage: Stage) {
        if let (Some(since), Some(stages)) = (&mut stopwatch.0, &self.stages) {
            let now = Instant::now();
            stages[stage as usize].record(now - std::mem::replace(since, now));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Stopwatch(Option<Instant>);

/// How many of something there are, counted by who holds a token.
#[derive(Debug, Default)]
pub(crate) struct Census(Arc<()>);

impl Census {
    pub(crate) fn enter(&self) -> Arc<()> {
        self.0.clone()
    }

    pub(crate) fn get(&self) -> u64 {
        Arc::strong_count(&self.0) as u64 - 1
    }
}

/// Brings the recorder up to date.
pub(crate) fn export(broker: &Broker) {
    let (stats, meters) = (broker.stats(0), &broker.meters);
    let (brokers, view_age) = broker.cluster.as_ref().map(Cluster::standing).unwrap_or_default();
    for (name, value, help) in [
        ("felix.cluster.brokers", brokers as u64, "Live brokers in this one's view."),
        ("felix.cluster.view.age.seconds", view_age.as_secs(), "Time since the last sync."),
        ("felix.connections", stats.connections, "Connections that have been welcomed."),
        ("felix.handshakes", broker.lobby.waiting() as u64, "Connections not yet welcomed."),
        ("felix.streams", stats.stream_count, "Streams in memory."),
        ("felix.subscribers", stats.subscriber_count, "Open subscriptions."),
        ("felix.publish.streams", meters.publish_streams.get(), "Open QUIC publish streams."),
        ("felix.cache.streams", meters.cache_streams.get(), "Open QUIC cache streams."),
        ("felix.publish.workers", meters.publish_workers.get(), "Publish workers in use."),
        ("felix.ingress.bytes", stats.ingress_bytes, "Bytes of pub_inflight_bytes in use."),
        ("felix.event.bytes", stats.event_bytes, "Bytes of events in rings and queues."),
        ("felix.cache.entries", stats.cache.entries, "Entries in the cache."),
        ("felix.cache.bytes", stats.cache.bytes, "Bytes of cache_max_bytes in use."),
    ] {
        describe_gauge!(name, unit(name), help);
        gauge!(name).set(value as f64);
    }
    for (name, value, help) in [
        ("felix.events.published", stats.published, "Events given a sequence number."),
        ("felix.events.delivered", stats.delivered, "Events written to subscribers."),
        ("felix.publishes.paced", meters.paced.load(Relaxed), "Waits for a subscriber's progress."),
        ("felix.published.bytes", meters.bytes_in.load(Relaxed), "Bytes of admitted publishes."),
        ("felix.delivered.bytes", meters.bytes_out.load(Relaxed), "Bytes written to subscribers."),
        ("felix.subscriber.writes", meters.writes.load(Relaxed), "Writes to subscribers."),
        ("felix.cache.hits", stats.cache.hits, "Gets that found a value."),
        ("felix.cache.misses", stats.cache.misses, "Gets that found none."),
        ("felix.cache.evictions", stats.cache.evicted, "Entries removed to make room."),
        ("felix.cluster.redirects", meters.redirects.load(Relaxed), "Requests sent elsewhere."),
        ("felix.cluster.sync.failures", meters.failed_syncs.load(Relaxed), "Syncs that failed."),
    ] {
        describe_counter!(name, unit(name), help);
        counter!(name).absolute(value);
    }
    describe_counter!("felix.events.dropped", "Events dropped, by the stage that dropped them.");
    for (stage, value) in [
        ("ingress", stats.shed),
        ("queue", stats.dropped_at_queue),
        ("lane", stats.dropped_at_lane),
    ] {
        counter!("felix.events.dropped", "stage" => stage).absolute(value);
    }
}

fn unit(name: &str) -> Unit {
    match name.rsplit('.').next() {
        Some("bytes") => Unit::Bytes,
        Some("seconds") => Unit::Seconds,
        _ => Unit::Count,
    }
}
