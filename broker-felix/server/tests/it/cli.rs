//! The `felix` command as a user runs it, and the library function behind `serve`.

use std::net::{TcpListener, UdpSocket};

use felix_fila::felix::{Client, ClientConfig};
use felix_fila_harness::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_large_file_reaches_three_subscribers_whole_and_in_order() {
    let broker = start(
        "subscriber_queue_policy: block\npub_ingress_wait: true\npublish_queue_wait_timeout_ms: 60000",
    );
    let text = std::fs::read_to_string(repository("LICENSE-APACHE")).unwrap();
    let input: String = text.split_inclusive('\n').cycle().take(100_000).collect();
    let readers = [(); 3].map(|()| subscriber(&broker, &["text", "--count", "100000"], &[]));
    broker.client(["pub", "text"]).stdin(input.clone()).run().success();
    readers.into_iter().for_each(|reader| assert!(reader.finish().success() == input));
}

#[test]
fn lines_are_published_as_they_arrive_and_printed_as_json() {
    let broker = start("");
    let reader = subscriber(&broker, &["a.>", "--json", "--count", "2"], &[]);
    let mut writer = broker.client(["pub", "a.b", "-H", "k=v=w"]).spawn();
    writer.write_stdin("first\n");
    reader.wait_for_stdout("first");
    writer.write_stdin(b"\xff");
    writer.finish().success();
    let lines: Vec<Value> =
        reader.finish().success().lines().map(|line| line.parse().unwrap()).collect();
    let (epoch, headers) = (&lines[0]["epoch"], json!({"k": "v=w"}));
    assert_eq!(
        lines[0],
        json!({"stream": "a.b", "epoch": epoch, "seq": 1, "headers": headers, "payload": "first"})
    );
    assert_eq!(lines[1]["payload_base64"], "/w==");

    let again =
        |from: &str| broker.client(["sub", "a.b", "--from", from, "--count", "1"]).run().stdout;
    assert_eq!(
        (again("earliest"), again(&format!("{epoch}:2"))),
        (b"first\n".to_vec(), b"\xff\n".to_vec())
    );
    assert_eq!(broker.client(["sub", "a.b", "--idle", "50ms"]).run().success(), "");
}

#[test]
fn a_failure_is_one_line_that_names_its_cause() {
    let mut broker = start("max_frame_bytes: 100");
    let other = start("");
    for (command, words) in [
        (broker.client(["pub", "a.*", "x"]), "is a pattern"),
        (broker.client(["sub", "a..b"]), "empty part"),
        (
            broker.client(["pub", "s"]).stdin(format!("ok\n{}\n", "x".repeat(200))),
            "stopped at line 2",
        ),
        (broker.client(["cache", "get", "k"]), "no value"),
        (broker.client(["config", "get", "k"]), "not set"),
        (broker.client(["stats", "--addr", "no port:x"]), "HOST:PORT"),
        (broker.client(["stats", "--ca", "missing.pem"]), "missing.pem"),
        (broker.client(["stats", "--addr", &other.addr().to_string()]), "felix cert"),
    ] {
        let finished = command.run();
        let error = finished.failure();
        assert!(
            error.contains(words) && error.lines().count() == 1 && finished.stdout.is_empty(),
            "{error}"
        );
    }
    broker.kill();
    assert!(
        broker
            .client(["stats"])
            .run()
            .failure()
            .contains("cannot reach a Felix broker at 127.0.0.1")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn lines_that_are_refused_or_shed_fail_the_command() {
    let (broker, _subscriber) =
        crate::ingress::blocked("pub_queue_depth: 1\npublish_queue_wait_timeout_ms: 1").await;
    let publish = || broker.client(["pub", "s"]).stdin(lines(3, 60_000));
    let error = publish().run().failure();
    assert!(
        error.contains("pub_queue_depth") && error.ends_with("2 of 3 lines were not confirmed\n"),
        "{error}"
    );
    assert!(publish().args(["--no-ack"]).run().failure().contains("shed 2 events"));
}

#[test]
fn the_cache_the_store_and_the_statistics_have_commands() {
    let broker = start("ack_on_commit: true");
    let run = |line: &str| broker.client(line.split(' ')).run().success();
    run("cache put k v --ttl 1h");
    assert_eq!(run("cache get k"), "v\n");
    run("cache delete k");
    broker.client(["cache", "get", "k"]).run().failure();

    run("config set streams.a.*.queue_policy drop_old");
    assert_eq!(run("config get felix.streams.a.*.queue_policy"), "drop_old\n");
    assert_eq!(
        run("config list streams --json"),
        "{\"felix.streams.a.*.queue_policy\":\"drop_old\"}\n"
    );
    let _reader = subscriber(&broker, &["a.>"], &[]);
    run("pub a.b x");
    let table = run("stats");
    let row =
        |start| table.lines().find(|line| line.starts_with(start)).unwrap().split_whitespace();
    assert_eq!(row("a.b").skip(2).collect::<Vec<_>>(), ["1", "1", "1", "drop_old"]);
    assert_eq!(row("a.>").last(), Some("0"));
    assert_eq!(run("stats --json").parse::<Value>().unwrap()["published"], 1);
    run("config delete streams.a.*.queue_policy");
    assert_eq!(run("config list --json"), "{}\n");
    assert!(run("completions bash").contains("--no-ack"));
}

#[test]
fn the_printed_certificate_lets_a_stranger_in() {
    let broker = start("");
    std::fs::write(broker.setup().dir().join("ca.pem"), broker.client(["cert"]).run().success())
        .unwrap();
    let stranger = || broker.client(["stats"]).env("FELIX_STATE_DIR", "elsewhere");
    assert!(stranger().run().failure().contains("cannot trust"));
    stranger().env("FELIX_CA", "ca.pem").run().success();
    stranger().args(["--ca", "ca.pem"]).run().success();
}

#[test]
fn bench_accounts_for_every_event() {
    let broker = start(&profile("throughput"));
    let bench = |mode| {
        let command =
            broker.client(["bench", mode, "--subscribers", "2", "--duration", "100ms", "--json"]);
        command.env("FELIX_BENCH_EMBED_TS", "true").run().success().parse::<Value>().unwrap()
    };
    let (throughput, latency) = (bench("throughput"), bench("latency"));
    assert_eq!(throughput["delivered"], 2 * throughput["published"].as_u64().unwrap());
    assert!(throughput["p99_us"].as_u64() > Some(0) && latency["p50_us"].as_u64() > Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_delivers_what_was_acked_and_exits_zero() {
    let (mut broker, mut subscriber) = crate::ingress::blocked("").await;
    assert_eq!([broker.get("/live").0, broker.get("/ready").0, broker.get("/").0], [200, 200, 404]);
    let client = connect(&broker).await;
    client.publish_batch("s", ["x"; 99]).await.unwrap();
    broker.signal(Signal::TERM);
    broker.wait_for_stderr("shutting down");
    subscriber.release().await;
    assert_eq!(subscriber.deliveries().await.timeline(100).await.to_string(), "1-100");
    assert!(broker.wait().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_does_not_wait_for_ever() {
    let (mut broker, _subscriber) = crate::ingress::blocked("").await;
    assert!(broker.terminate().success());
    assert!(broker.stderr().contains("did not take their last events"));
}

#[tokio::test]
async fn the_broker_runs_inside_another_program() {
    let dir = tempfile::tempdir().unwrap();
    let config = felix_server::Config { state_dir: Some(dir.path().into()), ..Default::default() };
    felix_server::identity(&config).unwrap();
    let (quic, metrics) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let addr = quic.local_addr().unwrap().to_string();
    let work = async {
        let trusting = ClientConfig::default().ca_file(dir.path().join("dev-cert.pem"));
        let client = Client::connect(addr, trusting).await.unwrap();
        let mut subscription = client.subscribe("s").await.unwrap();
        client.publish("s", "x").await.unwrap();
        assert_eq!(next_event(&mut subscription).await.payload(), "x");
    };
    let listeners = felix_server::Listeners { quic, metrics, http: None, nats: None };
    felix_server::serve(
        config,
        Default::default(),
        listeners,
        tokio::sync::watch::channel(()).1,
        work,
    )
    .await
    .unwrap();
}
