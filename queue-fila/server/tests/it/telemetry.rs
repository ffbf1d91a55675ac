//! What a known workload shows in a collector and in a scrape.

use std::sync::Arc;
use std::time::Duration;

use felix_fila::fila::*;
use felix_fila_harness::{
    Broker, BrokerBuilder, Collector, MetricKind, PATIENCE, wait_for, wait_until,
};
use opentelemetry::Context;
use opentelemetry::trace::{FutureExt, SpanContext, TraceContextExt, TraceFlags, TraceState};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;

use crate::sdk_support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PRODUCER: &str = "b7ad6b7169203331";

fn exporting(collector: &Collector) -> BrokerBuilder {
    Broker::fila(env!("CARGO_BIN_EXE_fila"))
        .env("FILA_TELEMETRY_OTLP_ENDPOINT", collector.endpoint())
        .env("FILA_TELEMETRY_METRICS_INTERVAL", "50ms")
        .env("FILA_TELEMETRY_SERVICE_NAME", "queues")
        .env("FILA_TELEMETRY_TRACE_SAMPLE_RATIO", "0")
}

async fn with_queue(broker: &Broker) -> Client {
    let client = connect(broker.addr(), PATIENCE).await;
    client.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    client
}

/// Twelve messages on `jobs`: three are acked, four nacked, two expire and three wait.
async fn work(client: &Client) -> Consumer {
    let settings = QueueSettings::new()
        .visibility_timeout(HOUR)
        .lua_timeout(Duration::from_secs(10))
        .on_enqueue(
            "function on_enqueue(msg) return { fairness_key = 't' .. msg.headers.tenant } end",
        )
        .on_failure("function on_failure(msg) return { action = 'dlq' } end");
    client.admin().create_queue(QUEUE, settings).await.unwrap();
    client.enqueue(QUEUE, "").await.unwrap_err();
    for _ in 0..12 {
        client.enqueue(QUEUE, "").header("tenant", "secret").await.unwrap();
    }
    client.lease(QUEUE).max(2).duration(Duration::from_millis(1)).await.unwrap();
    wait_for_counts(client, 10, 0).await;
    let mut consumer = client.consume(QUEUE).limit(7).await.unwrap();
    for number in 0..7 {
        let delivery = next(&mut consumer).await;
        match number < 3 {
            true => delivery.ack().await.unwrap(),
            false => delivery.nack().await.unwrap(),
        }
    }
    assert_eq!(client.admin().redrive("jobs.dlq").count(5).await, Ok(5));
    consumer
}

/// On `mail`, one key has ten messages and another one, and each may have three delivered.
async fn throttle(client: &Client) -> Consumer {
    client
        .admin()
        .create_queue("mail", QueueSettings::new().visibility_timeout(HOUR))
        .await
        .unwrap();
    for key in ["secret-a"; 10].into_iter().chain(["secret-b"]) {
        client.enqueue("mail", "").fairness_key(key).await.unwrap();
    }
    let smtp = Throttle::named("smtp").limit(3, HOUR).by(Selector::Key);
    client.consume("mail").throttle(smtp).await.unwrap()
}

#[tokio::test]
async fn a_known_workload_gives_every_metric_its_value() {
    use MetricKind::{Counter, Gauge, Histogram};
    let collector = Collector::start();
    let broker = exporting(&collector).env("FILA_THROTTLE_MIN_LEASE", "1m").start();
    let client = connect(broker.addr(), PATIENCE).await;
    let _consumers = (work(&client).await, throttle(&client).await);

    let (jobs, mail, smtp) = (("queue", "jobs"), ("queue", "mail"), ("throttle", "smtp"));
    let hook = |hook, outcome| vec![("hook", hook), ("outcome", outcome), jobs];
    let expected = [
        ("fila.messages.enqueued", Counter, vec![jobs], 12),
        ("fila.messages.delivered", Counter, vec![jobs], 9),
        ("fila.messages.acked", Counter, vec![jobs], 3),
        ("fila.messages.nacked", Counter, vec![jobs], 4),
        ("fila.messages.expired", Counter, vec![jobs], 2),
        ("fila.messages.dead_lettered", Counter, vec![jobs], 6),
        ("fila.messages.redriven", Counter, vec![jobs], 5),
        ("fila.queue.depth", Gauge, vec![jobs], 8),
        ("fila.queue.depth", Gauge, vec![("queue", "jobs.dlq")], 1),
        ("fila.queue.in_flight", Gauge, vec![mail], 4),
        ("fila.queue.consumers", Gauge, vec![mail], 1),
        ("fila.queue.fairness_keys", Gauge, vec![mail], 2),
        ("fila.delivery.latency", Histogram, vec![jobs], 9),
        ("fila.lua.executions", Counter, hook("on_enqueue", "ok"), 12),
        ("fila.lua.executions", Counter, hook("on_enqueue", "runtime"), 1),
        ("fila.lua.executions", Counter, hook("on_failure", "ok"), 6),
        ("fila.queue.throttled", Gauge, vec![mail], 7),
        ("fila.throttle.limited", Counter, vec![smtp], 7),
        ("fila.throttle.active_buckets", Gauge, vec![smtp], 2),
        ("fila.throttle.buckets_at_limit", Gauge, vec![smtp], 1),
        ("fila.throttle.waiting", Gauge, vec![smtp], 7),
        ("fila.throttle.tokens_expired", Counter, vec![smtp], 0),
    ];
    // A scrape is exact at once, and an export as soon as the next one is made.
    let page = broker.get("/metrics").1;
    for (name, kind, attributes, value) in expected {
        let mut labels: Vec<_> =
            attributes.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        labels.rotate_right(1);
        let suffix = [(Counter, "_total"), (Histogram, "_seconds_count"), (Gauge, "")];
        let suffix = suffix.iter().find(|(one, _)| *one == kind).unwrap().1;
        let series = format!("{}{suffix}{{{}}}", name.replace('.', "_"), labels.join(","));
        assert_eq!(
            felix_fila_harness::metric(&page, &series),
            Some(value.into()),
            "{series} in {page}"
        );
        let point = wait_for(&series, || {
            collector.point(name, &attributes).filter(|point| point.value == f64::from(value))
        });
        assert_eq!((point.kind, &*point.service), (kind, "queues"), "{name}");
        assert_eq!(point.attributes.len(), attributes.len(), "{name}");
    }
    assert!(collector.point("fila.delivery.latency", &[jobs]).unwrap().sum > 0.0);
    for name in
        ["queue.oldest_age", "storage.fsync_latency", "storage.disk_used", "storage.disk_free"]
    {
        let name = format!("fila.{name}");
        let is_positive =
            |point: &felix_fila_harness::Point| point.name == name && point.value > 0.0;
        wait_for(&name, || collector.points().into_iter().find(is_positive));
    }
    assert_eq!(page.matches("# HELP ").count(), page.matches("# TYPE ").count(), "{page}");
    assert!(!page.contains("secret"), "no label has a key");

    for queue in [QUEUE, "mail"] {
        client.admin().delete_queue(queue).await.unwrap();
    }
    let page = broker.get("/metrics").1;
    assert!(!page.contains("queue=") && !page.contains("throttle="), "{page}");
    wait_until("the series to go", || {
        let labels = collector.points().into_iter().flat_map(|point| point.attributes.into_keys());
        labels.filter(|label| label == "queue" || label == "throttle").count() == 0
    });
}

#[tokio::test]
async fn an_idle_queue_has_one_series_and_gauges_follow_it_in_and_out_of_rest() {
    let mut broker = broker();
    let client = with_queue(&broker).await;
    let gauge =
        |broker: &Broker, name| broker.metric(&format!("fila_queue_{name}{{queue=\"jobs\"}}"));
    assert_eq!(gauge(&broker, "depth"), Some(0.0));
    assert_eq!(broker.get("/metrics").1.matches("queue=").count(), 1);
    let consumer = client.consume(QUEUE).await.unwrap();
    assert_eq!(gauge(&broker, "consumers"), Some(1.0));
    consumer.close().await.unwrap();
    assert_eq!(gauge(&broker, "consumers"), Some(0.0));
    fill(&client, 3).await;
    assert_eq!(gauge(&broker, "depth"), Some(3.0));
    broker.restart();
    assert_eq!(gauge(&broker, "depth"), Some(3.0));
    connect(broker.addr(), PATIENCE).await.admin().purge(QUEUE).await.unwrap();
    assert_eq!(["depth", "oldest_age_seconds"].map(|name| gauge(&broker, name)), [Some(0.0); 2]);
    assert_eq!(broker.metric("fila_messages_acked_total"), Some(0.0), "a purge is no ack");
}

#[derive(Debug, Clone, Default)]
struct Kept(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Kept {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(spans);
        Ok(())
    }
}

#[tokio::test]
async fn a_trace_runs_from_the_producer_through_the_broker_to_the_worker() {
    if !crate::alone::is_alone() {
        return;
    }
    let kept = Kept::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(kept.clone()).build();
    opentelemetry::global::set_tracer_provider(provider);
    let collector = Collector::start();
    let broker = exporting(&collector).start();
    let client = with_queue(&broker).await;

    let [trace, span] = [TRACE, PRODUCER].map(|hex| u128::from_str_radix(hex, 16).unwrap());
    let state = TraceState::from_key_value([("vendor", "x")]).unwrap();
    let producer =
        SpanContext::new(trace.into(), (span as u64).into(), TraceFlags::SAMPLED, false, state);
    let enqueue = async { client.enqueue(QUEUE, "").await.unwrap().id.to_string() };
    let id = enqueue.with_context(Context::new().with_remote_span_context(producer)).await;
    let handler = |_| async { Err(Context::current().span().span_context().span_id()) };
    client.worker(QUEUE).limit(1).run(handler).await.unwrap();

    let find =
        |name| wait_for(name, || collector.spans().into_iter().find(|span| span.name == name));
    let (enqueue, deliver, job) =
        (find("fila.enqueue"), find("fila.deliver"), kept.0.lock().remove(0));
    assert_eq!(
        [&enqueue.trace_id, &deliver.trace_id, &job.span_context.trace_id().to_string()],
        [TRACE; 3]
    );
    assert_eq!(enqueue.parent_span_id, PRODUCER);
    assert_eq!(deliver.parent_span_id, enqueue.span_id);
    assert_eq!(job.parent_span_id.to_string(), deliver.span_id);
    assert_eq!(
        [enqueue, deliver].map(|span| span.attributes["messaging.message.id"].clone()),
        [&*id; 2]
    );
    assert_eq!(
        (&*job.name, job.span_context.trace_state().get("vendor")),
        ("process jobs", Some("x"))
    );
    // The handler failed with the id of the span that it ran in.
    assert_eq!(
        job.status,
        opentelemetry::trace::Status::error(job.span_context.span_id().to_string())
    );
}

#[tokio::test]
async fn the_header_decides_what_is_sampled_and_the_ratio_where_there_is_none() {
    let collector = Collector::start();
    let mut broker = exporting(&collector).env("FILA_TELEMETRY_TRACE_SAMPLE_RATIO", "1").start();
    let client = with_queue(&broker).await;
    let unsampled = format!("00-{TRACE}-{PRODUCER}-00");
    client.enqueue(QUEUE, "").header("traceparent", &unsampled).await.unwrap();
    client.enqueue(QUEUE, "").await.unwrap();
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let (first, second) = (next(&mut consumer).await, next(&mut consumer).await);
    assert_eq!(first.headers().get("traceparent"), Some(&*unsampled));

    let spans = wait_for("both spans", || Some(collector.spans()).filter(|spans| spans.len() >= 2));
    let find = |name| spans.iter().find(|span| span.name == name).unwrap();
    let (root, deliver) = (find("fila.enqueue"), find("fila.deliver"));
    assert_eq!((&*root.parent_span_id, &deliver.parent_span_id), ("", &root.span_id));
    let header = format!("00-{}-{}-01", root.trace_id, deliver.span_id);
    assert_eq!(second.headers().get("traceparent"), Some(&*header));
    assert!(broker.terminate().success());
    assert_eq!(collector.spans().len(), 2);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_nothing_up_and_logs_can_be_json() {
    let collector = Collector::stalled();
    let setup = exporting(&collector).env("FILA_TELEMETRY_TRACE_SAMPLE_RATIO", "1");
    let mut broker = setup.env("FILA_TELEMETRY_LOG_FORMAT", "json").start();
    let client = with_queue(&broker).await;
    fill(&client, 20_000).await;
    assert_eq!(drain(&client).await.len(), 20_000);
    assert!(broker.metric("telemetry_spans_dropped_total").unwrap() > 0.0);
    assert!(broker.terminate().success());
    let is_json = |line| serde_json::from_str::<serde_json::Value>(line).is_ok();
    assert!(broker.stderr().lines().all(is_json));
}
