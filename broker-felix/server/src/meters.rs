//! The broker's own counts, and everything that `/metrics` shows.
//!
//! The hot path only adds to atomics, once a batch. They are read when someone scrapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use metrics::{
    Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::Config;
use crate::broker::Broker;

/// One frame or write in this many is timed.
const SAMPLE_EVERY: u32 = 64;

pub(crate) struct Meters {
    pub(crate) connections: Census,
    pub(crate) publish_streams: Census,
    pub(crate) cache_streams: Census,
    pub(crate) publish_workers: Census,
    pub(crate) shed: AtomicU64,
    pub(crate) writes: AtomicU64,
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

impl Meters {
    pub(crate) fn new(config: &Config) -> Self {
        let stages = (!config.disable_timings).then(|| {
            describe_histogram!("felix_stage_seconds", "Time in each stage, for one batch in 64.");
            ["admit", "queue", "fanout", "write"]
                .map(|stage| histogram!("felix_stage_seconds", "stage" => stage))
        });
        let (connections, publish_streams, cache_streams, publish_workers, shed, writes) =
            Default::default();
        Self { connections, publish_streams, cache_streams, publish_workers, shed, writes, stages }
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
    for (name, value, help) in [
        ("felix_connections", stats.connections, "Open connections."),
        ("felix_streams", stats.stream_count, "Streams in memory."),
        ("felix_subscribers", stats.subscriber_count, "Open subscriptions."),
        ("felix_publish_streams", meters.publish_streams.get(), "Open QUIC publish streams."),
        ("felix_cache_streams", meters.cache_streams.get(), "Open QUIC cache streams."),
        ("felix_publish_workers", meters.publish_workers.get(), "Publish workers in use."),
        ("felix_ingress_bytes", stats.ingress_bytes, "Bytes of pub_inflight_bytes in use."),
        ("felix_event_bytes", stats.event_bytes, "Bytes of events in rings and queues."),
        ("felix_cache_entries", stats.cache.entries, "Entries in the cache."),
        ("felix_cache_bytes", stats.cache.bytes, "Bytes of cache_max_bytes in use."),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set(value as f64);
    }
    for (name, value, help) in [
        ("felix_events_published", stats.published, "Events given a sequence number."),
        ("felix_events_delivered", stats.delivered, "Events written to subscribers."),
        ("felix_subscriber_writes", meters.writes.load(Relaxed), "Writes to subscribers."),
        ("felix_cache_hits", stats.cache.hits, "Gets that found a value."),
        ("felix_cache_misses", stats.cache.misses, "Gets that found none."),
        ("felix_cache_evictions", stats.cache.evicted, "Entries removed to make room."),
    ] {
        describe_counter!(name, help);
        counter!(name).absolute(value);
    }
    describe_counter!("felix_events_dropped", "Events dropped, by the stage that dropped them.");
    for (stage, value) in [
        ("ingress", stats.shed),
        ("queue", stats.dropped_at_queue),
        ("lane", stats.dropped_at_lane),
    ] {
        counter!("felix_events_dropped", "stage" => stage).absolute(value);
    }
}
