//! Starting and stopping a node, as a process and as a function.

use std::time::Duration;

use felix_fila::fila::QueueSettings;
use felix_fila_harness::{Broker, PATIENCE, Signal};
use fila_server::{Config, Listeners, config::HttpAddr, serve};
use tokio::sync::oneshot;

use crate::sdk_support::*;

#[test]
fn health_and_metrics_are_served() {
    let broker = broker();
    let statuses = ["/live", "/ready", "/metrics", "/other"].map(|path| broker.get(path).0);
    assert_eq!(statuses, [200, 200, 200, 404]);
}

#[tokio::test]
async fn sigterm_answers_what_it_took_and_exits_0() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let lines: String = (0..200_000).map(|n| format!("{n}\n")).collect();
    let producer = broker.client(["enqueue", QUEUE, "--timeout", "2s"]).stdin(lines).spawn();
    producer.wait_for_stdout("\n");
    assert_eq!(broker.terminate().code(), Some(0));
    let confirmed = producer.finish().stdout.iter().filter(|byte| **byte == b'\n').count();

    broker.restart();
    assert_eq!(summary(&client).await.depth, confirmed as u64);
}

#[tokio::test]
async fn a_stop_costs_leased_messages_no_attempt() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    fill(&client, 3).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let started = next(&mut consumer).await;
    broker.signal(Signal::INT);
    assert_eq!(broker.wait().code(), Some(0));
    broker.restart();
    started.ack().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(drain(&client).await, first_attempts(1..3));
}

#[test]
fn a_port_or_data_directory_in_use_is_named() {
    let first = broker();
    let second = || Broker::fila(env!("CARGO_BIN_EXE_fila"));
    let taken = second().env("FILA_SERVER_LISTEN_ADDR", first.addr().to_string());
    let error = taken.command().run().failure();
    assert!(error.contains(&first.addr().to_string()) && error.contains("LISTEN_ADDR"), "{error}");

    let dir = first.setup().data_dir();
    let error = second().env("FILA_DATA_DIR", &dir).command().run().failure();
    assert!(error.contains(dir.to_str().unwrap()) && error.contains("in use"), "{error}");
    assert_eq!(first.get("/ready").0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_runs_in_process_and_frees_its_directory() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.server.listen_addr = ([127, 0, 0, 1], 0).into();
    config.http.listen_addr = HttpAddr::Off;
    config.storage.data_dir = dir.path().into();
    config.queue.visibility_timeout = Duration::from_secs(600);
    for first_run in [true, false] {
        let listeners = Listeners::bind(&config).unwrap();
        let addr = listeners.clients.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel::<()>();
        let node = tokio::spawn(serve(
            config.clone(),
            listeners,
            tokio::sync::watch::channel(()).1,
            async { _ = stopped.await },
        ));
        let client = connect(addr, PATIENCE).await;
        if first_run {
            client.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
            fill(&client, 3).await;
        } else {
            assert_eq!(drain(&client).await, first_attempts(0..3));
        }
        drop(stop);
        patiently(node).await.unwrap().unwrap();
    }
}

#[test]
fn the_log_says_where_a_relative_data_directory_is_and_whether_it_is_new() {
    let mut broker = Broker::fila(env!("CARGO_BIN_EXE_fila")).env("FILA_DATA_DIR", "here").start();
    let path = broker.setup().dir().canonicalize().unwrap().join("here");
    broker.wait_for_stderr(&format!("creating a new data directory path={path:?}"));
    broker.restart();
    broker.wait_for_stderr(&format!("found the data directory path={path:?}"));
}
