//! Metrics, traces and logs, as a collector and a scraper see them.

use felix_fila_harness::{Collector, MetricKind, wait_for};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn exporting(collector: &Collector, yaml: &str) -> String {
    format!("otlp_endpoint: {}\nmetrics_interval: 50ms\n{yaml}", collector.endpoint())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_known_workload_gives_the_same_figures_over_otlp_and_to_prometheus() {
    let collector = Collector::start();
    let broker = Guarded::start(&exporting(&collector, "service_name: edge"));
    assert!(broker.enter("wrong").await.is_err());
    let mut config = broker.config(broker.mint(&["publish:s", "subscribe:s", "cache:k*"]).secret());
    (config.publish_conn_pool, config.publish_streams_per_conn) = (1, 1);
    (config.event_conn_pool, config.cache_conn_pool, config.cache_streams_per_conn) = (1, 1, 1);
    let client = broker.reconnecting(config).await;
    let mut subscriptions =
        [client.subscribe("s").await.unwrap(), client.subscribe("s").await.unwrap()];
    client.publish_batch("s", [[0; 50]; 3]).await.unwrap();
    for subscription in &mut subscriptions {
        Timeline::read(subscription, 3).await;
    }
    client.cache().put("k", "value").await.unwrap();
    for key in ["k", "k", "k2", "denied"] {
        assert_eq!(client.cache().get(key).await.is_ok(), key != "denied");
    }

    let events = 3.0 * (1.0 + 50.0);
    let (counter, gauge) = (MetricKind::Counter, MetricKind::Gauge);
    let expected = [
        ("felix.connections", None, gauge, 3.0),
        ("felix.handshakes", None, gauge, 0.0),
        ("felix.streams", None, gauge, 1.0),
        ("felix.subscribers", None, gauge, 2.0),
        ("felix.publish.streams", None, gauge, 1.0),
        ("felix.publish.workers", None, gauge, 1.0),
        ("felix.cache.streams", None, gauge, 1.0),
        ("felix.ingress.bytes", None, gauge, 0.0),
        ("felix.cache.entries", None, gauge, 1.0),
        ("felix.cache.bytes", None, gauge, 256.0 + 1.0 + 5.0),
        ("felix.cache.hits", None, counter, 2.0),
        ("felix.cache.misses", None, counter, 1.0),
        ("felix.cache.evictions", None, counter, 0.0),
        ("felix.events.published", None, counter, 3.0),
        ("felix.events.delivered", None, counter, 6.0),
        ("felix.subscriber.writes", None, counter, 2.0),
        ("felix.published.bytes", None, counter, 11.0 + events),
        ("felix.delivered.bytes", None, counter, 2.0 * (17.0 + events)),
        ("felix.events.dropped", Some(("stage", "queue")), counter, 0.0),
        ("felix.refusals", Some(("reason", "unauthenticated")), counter, 1.0),
        ("felix.refusals", Some(("reason", "denied")), counter, 1.0),
        ("felix.stage.seconds", Some(("stage", "fanout")), MetricKind::Histogram, 1.0),
    ];
    for (name, label, kind, value) in expected {
        let exported = || collector.point(name, label.as_slice());
        let point = wait_for(name, || exported().filter(|point| point.value == value));
        assert_eq!((point.kind, point.service.as_str()), (kind, "edge"), "{name}");
        let suffix = match kind {
            MetricKind::Counter => "_total",
            MetricKind::Histogram => "_count",
            MetricKind::Gauge => "",
        };
        let label = label.map_or(String::new(), |(key, value)| format!("{{{key}=\"{value}\"}}"));
        let series = format!("{}{suffix}{label}", name.replace('.', "_"));
        assert_eq!(broker.metric(&series), Some(value), "{series}");
    }
    let page = broker.get("/metrics").1;
    assert_eq!(page.matches("# HELP ").count(), page.matches("# TYPE ").count(), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_joins_the_sampled_traces_of_its_events() {
    let collector = Collector::start();
    let mut broker = start(&exporting(&collector, "trace_sample_ratio: 1"));
    let client = connect(&broker).await;
    let mut subscription = client.subscribe("traced").await.unwrap();
    let header = |span, flags| format!("00-{TRACE}-000000000000000{span}-{flags}");
    // Not awaited one by one, so that they can share a frame.
    client.publish("traced", "x").header("a", "b").no_ack().await.unwrap();
    for (span, flags) in [(1, "00"), (2, "01"), (3, "01")] {
        let publish = client.publish("traced", "x").header("traceparent", header(span, flags));
        publish.no_ack().await.unwrap();
    }
    client.publish_batch("bare", ["x"; 5]).await.unwrap();
    Timeline::read(&mut subscription, 3).await;
    let last = next_event(&mut subscription).await;
    assert_eq!(last.headers().get("traceparent"), Some(&*header(3, "01")));
    client.close().await;
    broker.terminate();

    let of = |stream: &str| {
        let spans = collector.spans().into_iter();
        spans
            .filter(|span| span.attributes["messaging.destination.name"] == stream)
            .collect::<Vec<_>>()
    };
    let parents = || {
        let joined = of("traced").into_iter().filter(|span| span.trace_id == TRACE);
        joined.map(|span| span.parent_span_id).collect::<Vec<_>>()
    };
    let root = wait_for("the spans", || of("bare").pop().filter(|_| parents().len() >= 2));
    assert_eq!(parents(), ["0000000000000002", "0000000000000003"]);
    assert_eq!((&*root.name, &*root.attributes["messaging.batch.message_count"]), ("publish", "5"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_never_answers_stops_neither_events_nor_a_shutdown() {
    let collector = Collector::stalled();
    let mut broker = start(&exporting(&collector, ""));
    let client = connect(&broker).await;
    let dropped = || broker.metric("telemetry_spans_dropped_total").unwrap();
    let mut spans = 1u64..;
    until(async || {
        for span in spans.by_ref().take(2000) {
            let header = format!("00-{TRACE}-{span:016x}-01");
            client.publish("s", "x").header("traceparent", &header).no_ack().await.unwrap();
        }
        client.publish("s", "x").await.unwrap();
        dropped() > 0.0
    })
    .await;
    client.close().await;
    assert!(broker.terminate().success());
}

#[test]
fn logs_are_json_on_request() {
    let broker = Guarded::start("log_format: json");
    let key = broker.mint(&[]);
    broker.client(["pub", "s", "x", "--api-key", key.secret()]).run().failure();
    let line = wait_for("the refusal", || {
        let log = broker.stderr();
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let mut lines = whole.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        lines.find(|line| line["message"] == "refused")
    });
    assert_eq!((&line["key"], &line["operation"]), (&key.id.into(), &"publish".into()));
}

/// On one thread, so that a recorder for this thread alone sees the client's tasks.
#[tokio::test]
async fn the_sdk_counts_what_its_own_queue_drops() {
    let recorder = CountingRecorder::default();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let broker = start(&format!("{SINGLES}event_batch_max_bytes: 1000"));
    let client = connect_with(&broker, |config| config.client_sub_queue_capacity = 4).await;
    let subscription = client.subscribe("s").await.unwrap();
    client.publish_batch("s", [[0; 1000]; 10]).await.unwrap();
    until(async || subscription.dropped() == 6).await;
    assert_eq!(recorder.0.load(std::sync::atomic::Ordering::Relaxed), 6);
}

/// Keeps the SDK's one counter.
#[derive(Default)]
struct CountingRecorder(std::sync::Arc<metrics::atomics::AtomicU64>);

impl metrics::Recorder for CountingRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        assert_eq!(key.name(), "felix.client.events.dropped");
        Counter::from_arc(self.0.clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata) -> Histogram {
        Histogram::noop()
    }
}
