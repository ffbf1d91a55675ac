//! Export to a real OTLP/gRPC receiver. The tests share one registry, so each has its own names.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use felix_fila_config::Value;
use felix_fila_harness::{Collector, MetricKind, wait_for, wait_until};
use felix_fila_telemetry::{
    Export, ExportSettings, SpanKind, forget_series, install_metrics, router,
};
use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

const TRACE: &str = "0000000000000000000000000000abcd";
const PARENT: &str = "0000000000001234";

fn settings(endpoint: &str, ratio: &str) -> ExportSettings {
    install_metrics();
    ExportSettings {
        endpoint: Value::parse(endpoint).unwrap(),
        service_name: "shop".into(),
        metrics_interval: Duration::from_millis(100),
        trace_sample_ratio: Value::parse(ratio).unwrap(),
    }
}

/// One that exports metrics only as it stops.
fn rarely(settings: ExportSettings) -> ExportSettings {
    ExportSettings { metrics_interval: Duration::from_secs(3600), ..settings }
}

/// The lines of a scrape that mention `word`.
async fn scrape(word: &str) -> String {
    let page = crate::get(crate::start(router(<_>::default())).await, "/metrics").await;
    page.split_inclusive('\n').filter(|line| line.contains(word)).collect()
}

#[tokio::test]
async fn what_is_recorded_once_reaches_both_exports() {
    let collector = Collector::start();
    let refreshes = AtomicU32::new(0);
    let refresh = move || gauge!("both.disk").set(refreshes.fetch_add(1, Relaxed).min(1) * 512);
    let settings = settings(&collector.endpoint(), "0");
    describe_counter!("both.messages.sent", "Messages sent.");
    describe_gauge!("both.disk", Unit::Bytes, "Disk in use.");
    describe_histogram!("both.wait", Unit::Seconds, "Time waited.");
    counter!("both.messages.sent", "queue" => r#"a\\"b"#).increment(3);
    // One at a time, this would never end.
    histogram!("both.wait").record_many(0.5, 1 << 40);
    histogram!("both.wait").record(f64::NAN);
    let _export = Export::start(settings, refresh).unwrap();

    wait_until("a second refresh", || collector.value("both.disk", &[]) == Some(512.0));
    let point = |name| wait_for(name, || collector.point(name, &[]));
    let (sent, disk, wait) = (point("both.messages.sent"), point("both.disk"), point("both.wait"));
    assert_eq!((sent.kind, sent.value, &*sent.service), (MetricKind::Counter, 3.0, "shop"));
    assert_eq!((&*sent.description, &*sent.attributes["queue"]), ("Messages sent.", r#"a\\"b"#));
    assert_eq!((disk.kind, &*disk.unit), (MetricKind::Gauge, "By"));
    assert_eq!((wait.kind, &*wait.unit), (MetricKind::Histogram, "s"));
    assert_eq!((wait.value, wait.sum), (2f64.powi(40), 2f64.powi(39)));

    let page = scrape("both_").await;
    for line in [
        "# HELP both_messages_sent_total Messages sent.",
        "# TYPE both_messages_sent_total counter",
        "# TYPE both_disk_bytes gauge",
        "# TYPE both_wait_seconds histogram",
        r#"both_messages_sent_total{queue="a\\\\\"b"} 3"#,
        "both_disk_bytes 512",
        r#"both_wait_seconds_bucket{le="0.25"} 0"#,
        r#"both_wait_seconds_bucket{le="0.5"} 1099511627776"#,
        r#"both_wait_seconds_bucket{le="+Inf"} 1099511627776"#,
        "both_wait_seconds_sum 549755813888",
    ] {
        assert!(page.lines().any(|shown| shown == line), "no {line} in {page}");
    }
}

#[tokio::test]
async fn forgotten_series_leave_both_exports() {
    let collector = Collector::start();
    let _export = Export::start(settings(&collector.endpoint(), "0"), || {}).unwrap();
    let old = counter!("gone.sent", "box" => "a");
    for name in ["a", "ab"] {
        counter!("gone.sent", "box" => name).increment(1);
        counter!("gone.runs", "box" => name, "outcome" => "ok").increment(1);
        counter!("gone.runs", "box" => name, "outcome" => "error").increment(1);
        histogram!("gone.wait", "stage" => "write", "box" => name).record(1.0);
    }
    let series = |name: &str| {
        let points = collector.points();
        points.iter().filter(|point| point.attributes.get("box").is_some_and(|b| b == name)).count()
    };
    wait_until("both boxes", || (series("a"), series("ab")) == (4, 4));

    forget_series("box", "a");
    old.increment(1);
    wait_until("one box", || (series("a"), series("ab")) == (0, 4));
    assert_eq!(scrape(r#"box="a""#).await, "");
    counter!("gone.sent", "box" => "a").increment(5);
    assert_eq!(scrape(r#"box="a""#).await, "gone_sent_total{box=\"a\"} 5\n");
}

#[test]
fn an_export_larger_than_a_collector_takes_at_once_arrives_whole() {
    let collector = Collector::start();
    let settings = rarely(settings(&collector.endpoint(), "0"));
    for queue in 0..7000 {
        histogram!("many.wait", "test" => "many", "queue" => format!("{queue:0255}")).record(1.0);
    }
    drop(Export::start(settings, || {}).unwrap());
    let arrived = || collector.points().iter().filter(|point| point.name == "many.wait").count();
    wait_until("every series", || arrived() == 7000);
    forget_series("test", "many");
}

#[test]
fn a_sampled_traceparent_is_continued() {
    let collector = Collector::start();
    let export = Export::start(rarely(settings(&collector.endpoint(), "0")), || {}).unwrap();
    let tracer = export.tracer();
    let [sampled, unsampled] = ["01", "00"].map(|flags| format!("00-{TRACE}-{PARENT}-{flags}"));
    assert!(tracer.span("no", SpanKind::Server, Some(unsampled.as_bytes())).is_none());
    assert!(tracer.span("no", SpanKind::Server, None).is_none());

    let mut enqueue = tracer.span("enqueue", SpanKind::Server, Some(sampled.as_bytes())).unwrap();
    enqueue.set("queue", "jobs");
    let header = enqueue.traceparent();
    drop(enqueue);
    tracer.child("deliver", SpanKind::Producer, header.as_bytes()).unwrap().fail("no consumer");

    let [enqueue, deliver]: [_; 2] = wait_for("two spans", || collector.spans().try_into().ok());
    assert_eq!([&enqueue.name, &enqueue.service], ["enqueue", "shop"]);
    assert_eq!([&enqueue.trace_id, &enqueue.parent_span_id], [TRACE, PARENT]);
    assert_eq!(enqueue.attributes["queue"], "jobs");
    assert_eq!(header, format!("00-{TRACE}-{}-01", enqueue.span_id));
    assert_eq!([&deliver.trace_id, &deliver.parent_span_id], [TRACE, &enqueue.span_id]);
    assert_eq!(deliver.error, "no consumer");
}

#[test]
fn the_ratio_decides_only_where_no_parent_has() {
    let collector = Collector::start();
    let export = Export::start(rarely(settings(&collector.endpoint(), "0.25")), || {}).unwrap();
    let tracer = export.tracer();
    fastrand::seed(1);
    let started = |header: Option<&[u8]>| {
        (0..400).filter_map(|_| tracer.span("root", SpanKind::Server, header)).count()
    };
    let roots = started(None) + started(Some(b"junk"));
    assert!((150..250).contains(&roots), "{roots}");
    assert_eq!(started(Some(format!("00-{TRACE}-{PARENT}-00").as_bytes())), 0);
    assert!((0..400).all(|_| tracer.child("no", SpanKind::Server, b"junk").is_none()));
    drop(export);
    wait_until("the last export", || collector.spans().len() == roots);
    assert!(collector.spans().iter().all(|span| span.parent_span_id.is_empty()));
}

#[tokio::test]
async fn without_an_endpoint_nothing_runs() {
    let export = Export::start(settings("", "1"), || panic!("refreshed")).unwrap();
    assert!(!export.tracer().is_on());
    assert!(export.tracer().span("no", SpanKind::Server, None).is_none());
    export.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_collector_costs_spans_and_holds_nothing_up() {
    let collector = Collector::stalled();
    let export = Export::start(rarely(settings(&collector.endpoint(), "1")), || {}).unwrap();
    let tracer = export.tracer();
    let kept = (0..20_000).filter_map(|_| tracer.span("work", SpanKind::Server, None)).count();
    assert!((4096..=2 * 4096 + 1).contains(&kept), "{kept}");
    wait_until("a request", || !collector.spans().is_empty());
    let asked = tokio::time::Instant::now();
    export.stop().await;
    assert!(asked.elapsed() < Duration::from_millis(1100), "on the paused clock");
}

#[tokio::test]
async fn a_collector_that_hangs_up_is_counted() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let export = Export::start(settings(&endpoint, "0"), || {}).unwrap();
    while scrape(r#"telemetry_exports_failed_total{signal="metrics"}"#).await.ends_with(" 0\n") {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(!scrape("telemetry_exports_failed_total{").await.is_empty());
    export.stop().await;
}
