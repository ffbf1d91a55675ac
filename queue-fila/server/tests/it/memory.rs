//! A backlog that reaches the memory limit.

use felix_fila::fila::{Client, QueueSettings};
use felix_fila_harness::{Broker, PATIENCE};
use futures_util::future::join_all;

use crate::sdk_support::{connect, eventually};

/// The least that may be set. It leaves 16 MiB for backlogs.
pub(crate) const LIMIT: (&str, &str) = ("FILA_SERVER_MEMORY_LIMIT", "128MiB");

/// Enqueues messages with keys of their own until one is refused, and gives how many were not.
pub(crate) async fn fill(client: &Client, queue: &str) -> u64 {
    let mut confirmed = 0;
    for _ in 0..200 {
        let one =
            async |_| client.enqueue(queue, "x").fairness_key(fastrand::u64(..).to_string()).await;
        let results = join_all((0..500).map(one)).await;
        confirmed += results.iter().flatten().count() as u64;
        if let Some(Err(error)) = results.into_iter().find(Result::is_err) {
            assert!(error.to_string().contains("memory"), "{error}");
            return confirmed;
        }
    }
    panic!("{confirmed} messages were taken");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_node_refuses_the_large_queue_serves_the_rest_and_starts_again() {
    let mut broker = Broker::fila(env!("CARGO_BIN_EXE_fila")).env(LIMIT.0, LIMIT.1).start();
    let client = connect(broker.addr(), PATIENCE).await;
    for queue in ["large", "small"] {
        client.admin().create_queue(queue, QueueSettings::new()).await.unwrap();
    }
    let confirmed = fill(&client, "large").await;
    assert!((10_000..16_000).contains(&confirmed), "{confirmed}");
    client.enqueue("small", "served").await.unwrap();
    let refusal = client.admin().create_queue("third", QueueSettings::new()).await.unwrap_err();
    assert!(refusal.to_string().contains("memory"), "{refusal}");
    // A refusal is remembered like any answer, so new producers could add to it without end.
    let refused_afresh = async || {
        assert_eq!(fill(&connect(broker.addr(), PATIENCE).await, "large").await, 0);
        broker.metric("fila_index_used_bytes")
    };
    let used = refused_afresh().await;
    assert_eq!(refused_afresh().await, used);

    broker.restart();
    assert_eq!((broker.get("/ready").0, broker.metric("fila_index_used_bytes")), (200, used));
    let client = connect(broker.addr(), PATIENCE).await;
    assert_eq!(client.admin().inspect_queue("large").await.unwrap().summary.depth, confirmed);
    broker.client(["queue", "purge", "large"]).run().success();
    eventually(async || client.enqueue("large", "again").await.ok()).await;
    assert!(broker.metric("fila_index_used_bytes") < Some(500_000.0));
}

#[test]
fn defaults_are_lowered_to_fit_and_what_was_set_is_not() {
    let setup = Broker::fila(env!("CARGO_BIN_EXE_fila")).env("FILA_SERVER_MEMORY_LIMIT", "512MiB");
    let shown =
        setup.env("FILA_STORAGE_CACHE_SIZE", "1GiB").command().args(["--print-config"]).run();
    let text = shown.success();
    let line = |key| text.lines().find(|line| line.starts_with(key)).unwrap();
    assert!(
        line("server.max_inflight").contains("64")
            && line("server.max_inflight").contains("lowered")
    );
    assert!(line("storage.cache_size").ends_with("FILA_STORAGE_CACHE_SIZE"));
    assert!(shown.stderr.contains("the memory limit is 512 MiB"), "{}", shown.stderr);
}
