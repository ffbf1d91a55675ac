//! What a host does to the process: few descriptors, an unread stderr, SIGHUP and its variables.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;

use felix_fila_harness::{
    Broker, BrokerBuilder, Collector, Command, Kind, Process, Signal, http_get, http_post,
    http_request, metric, wait_until,
};

const FILA: &str = env!("CARGO_BIN_EXE_fila");

fn setup() -> BrokerBuilder {
    Broker::fila(FILA)
}

/// A ready node that a shell has started in `dir` after `before`, and its HTTP address.
fn serve_after(dir: &Path, before: &str) -> (Process, SocketAddr) {
    // An address of its own, so that no other test takes the port meanwhile.
    let host = format!("127.251.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
    let http = TcpListener::bind((&*host, 0)).unwrap().local_addr().unwrap();
    let shell = Command::new("sh").args(["-c", &format!("{before} && exec \"$0\" serve"), FILA]);
    let process = shell
        .dir(dir)
        .env("FILA_SERVER_LISTEN_ADDR", "127.0.0.1:0")
        .env("FILA_HTTP_LISTEN_ADDR", http.to_string())
        .env("FILA_STORAGE_SEGMENT_SIZE", "64KiB")
        .spawn();
    wait_until("readiness", || http_get(http, "/ready").is_ok_and(|(status, _)| status == 200));
    (process, http)
}

/// The status line of a request on a connection that stays open.
fn ask(socket: &mut TcpStream, line: &str, body: &str) -> String {
    use std::io::{Read, Write};
    let request = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = [0; 4096];
    let len = socket.read(&mut answer).unwrap();
    String::from_utf8_lossy(&answer[..len]).into()
}

#[test]
fn clients_are_refused_before_files_run_out() {
    let dir = tempfile::tempdir().unwrap();
    let (_process, http) = serve_after(dir.path(), "ulimit -S -n 64 && ulimit -H -n 256");
    let mut first = TcpStream::connect(http).unwrap();
    assert!(ask(&mut first, "POST /v1/queues", r#"{"queue":"q"}"#).contains("204"));
    let mut crowd = Vec::new();
    let refusal = loop {
        let mut socket = TcpStream::connect(http).unwrap();
        match ask(&mut socket, "GET /v1/nodes", "") {
            answer if answer.contains("200 OK") => crowd.push(socket),
            refusal => break refusal,
        }
    };
    assert!(refusal.contains("503") && refusal.contains("file descriptors"), "{refusal}");
    assert!((64..128).contains(&crowd.len()), "{} got in", crowd.len());
    assert_eq!(http_get(http, "/ready").unwrap().0, 200);
    // Each of these needs a new file.
    let message = format!(r#"{{"payload":"{}"}}"#, "x".repeat(70_000));
    for _ in 0..20 {
        assert!(ask(&mut first, "POST /v1/queues/q/messages", &message).contains("200 OK"));
    }
}

#[test]
fn it_serves_and_stops_while_nobody_reads_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let (mut process, http) = serve_after(dir.path(), "mkfifo log && exec 2<>log");
    wait_until("lines to be dropped", || {
        // Each change is logged, with its key.
        for number in 0..100 {
            let line = format!("PUT /v1/config/{number}.{}", "k".repeat(500));
            assert_eq!(http_request(http, &line, &[], r#"{"value":""}"#).unwrap().0, 204);
        }
        metric(&http_get(http, "/metrics").unwrap().1, "telemetry_logs_dropped_total") > Some(0.0)
    });
    process.signal(Signal::TERM);
    assert!(process.wait().success());
}

#[test]
fn sighup_replaces_or_withdraws_the_bootstrap_key() {
    let setup =
        setup().env("FILA_AUTH_ENABLED", "true").env("FILA_AUTH_BOOTSTRAP_APIKEY_FILE", "key");
    let file = setup.dir().join("key");
    fs::write(&file, "first").unwrap();
    let mut broker = setup.start();
    let http = broker.listener(Kind::FILA.http_key).unwrap();
    let works = |key| http_post(http, "/v1/queues/none/purge", Some(key), "").unwrap().0 != 401;
    assert!(works("first"));
    fs::write(&file, "second").unwrap();
    broker.signal(Signal::HUP);
    wait_until("the new key", || works("second"));
    assert!(!works("first"));
    fs::remove_file(&file).unwrap();
    broker.signal(Signal::HUP);
    wait_until("the key to be withdrawn", || !works("second"));
}

#[test]
fn the_standard_variables_start_an_export_unless_a_key_says_otherwise() {
    let collector = Collector::start();
    let setup = || {
        setup()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint())
            .env("OTEL_METRIC_EXPORT_INTERVAL", "50")
            .env("OTEL_RESOURCE_ATTRIBUTES", "a=b,service.name=jobs")
            .env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
            .env("OTEL_TRACES_SAMPLER_ARG", "0.25")
    };
    let shown = |setup: BrokerBuilder, key: &str| {
        let all = setup.command().args(["--print-config", "--json"]).run().success();
        serde_json::from_str::<serde_json::Value>(&all).unwrap()[key]["value"].to_string()
    };
    assert_eq!(shown(setup(), "telemetry.trace_sample_ratio"), "0.25");
    assert_eq!(shown(setup(), "telemetry.service_name"), r#""jobs""#);
    let named = setup().env("OTEL_SERVICE_NAME", "a").env("FILA_TELEMETRY_SERVICE_NAME", "b");
    assert_eq!(shown(named, "telemetry.service_name"), r#""b""#);
    let over_http = setup().env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    assert!(over_http.command().args(["--check"]).run().stderr.contains("only over grpc"));

    let _broker = setup().start();
    wait_until("an export", || collector.value("fila.index.limit", &[]).is_some());
}

#[test]
fn a_metric_names_only_so_many_queues_and_adds_up_the_rest() {
    let broker = setup().env("FILA_TELEMETRY_MAX_SERIES", "2").start();
    for (queue, count) in [("a", 1), ("b", 2), ("c", 3), ("d", 4)] {
        broker.client(["queue", "create", queue]).run().success();
        broker.client(["enqueue", queue]).stdin("x\n".repeat(count)).run().success();
    }
    let of = |name: &str| {
        ["a", "b", "c", "d", "*"].map(|queue| {
            broker.metric(&format!("fila_{name}{{queue=\"{queue}\"}}")).unwrap_or(-1.0)
        })
    };
    assert_eq!(of("queue_depth"), [-1.0, -1.0, 3.0, 4.0, 3.0]);
    assert_eq!(of("messages_enqueued_total"), [1.0, 2.0, -1.0, -1.0, 7.0]);
    for queue in ["a", "d"] {
        broker.client(["queue", "delete", queue]).run().success();
    }
    wait_until("their series to go", || of("queue_depth") == [-1.0, 2.0, 3.0, -1.0, -1.0]);
    assert_eq!(of("messages_enqueued_total"), [-1.0, 2.0, -1.0, -1.0, 7.0]);
}
