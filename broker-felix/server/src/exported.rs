//! Every gauge and total that the broker exports, read for each scrape or export.

use std::sync::atomic::Ordering::Relaxed;

use felix_broker::cluster::{Cluster, Membership};
use felix_broker::meters::Meters;
use felix_broker::stats::Stats;
use felix_fila_auth::PendingPeers;
use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

/// Brings the recorder up to date.
pub(crate) fn refresh(
    stats: &Stats,
    meters: &Meters,
    cluster: &Cluster,
    pending_peers: &PendingPeers,
) {
    let (inboxes, groups, stats) = (stats.inboxes() as u64, stats.groups() as u64, stats.totals());
    let brokers = cluster.membership().map_or(0, Membership::broker_count);
    let view_age = cluster.membership().and_then(Membership::age).unwrap_or_default();
    let has_lease = cluster.check_lease_held().is_ok();
    let lease_refusals = meters.lease_refusals.load(Relaxed);
    for (name, value, help) in [
        ("felix.cluster.has_lease", has_lease.into(), "1 if it holds a lease, or needs none."),
        ("felix.cluster.brokers", brokers as u64, "Live brokers in this one's view."),
        ("felix.cluster.view.age.seconds", view_age.as_secs(), "Time since the last sync."),
        ("felix.connections", stats.connections, "Connections that have been welcomed."),
        ("felix.nats.connections", meters.nats_connections.get(), "Those that speak NATS."),
        ("felix.handshakes", pending_peers.count() as u64, "Connections not yet welcomed."),
        ("felix.streams", stats.stream_count, "Streams in memory."),
        ("felix.subscribers", stats.subscriber_count, "Open subscriptions."),
        ("felix.inboxes", inboxes, "Inboxes that take replies."),
        ("felix.groups", groups, "Groups of subscribers."),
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
        ("felix.nats.cut_off", meters.nats_cut_off.load(Relaxed), "Slow NATS clients cut off."),
        ("felix.cache.hits", stats.cache.hits, "Gets that found a value."),
        ("felix.cache.misses", stats.cache.misses, "Gets that found none."),
        ("felix.cache.evictions", stats.cache.evicted, "Entries removed to make room."),
        ("felix.topic.appended", meters.appended.load(Relaxed), "Events that Fila committed."),
        (
            "felix.topic.read.live",
            meters.read_live.load(Relaxed),
            "Records read for all subscribers.",
        ),
        (
            "felix.topic.read.behind",
            meters.read_behind.load(Relaxed),
            "Records read for one alone.",
        ),
        ("felix.cluster.redirects", meters.redirects.load(Relaxed), "Requests sent elsewhere."),
        ("felix.cluster.lease.refusals", lease_refusals, "Requests that no lease covered."),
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
