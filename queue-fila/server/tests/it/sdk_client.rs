//! Connecting, and the admin calls.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use felix_fila::fila::{
    AdminError, Client, ConnectError, EnqueueError, OnExpiry, QueueSettings, Selector, Setting,
    Throttle,
};
use felix_fila_harness::PATIENCE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::sdk_support::*;

#[tokio::test]
async fn every_address_is_tried() {
    let (broker, (_socket, closed)) = (broker(), closed_port());
    let error = Client::connect(closed.to_string()).await.unwrap_err();
    assert!(matches!(&error, ConnectError::Unreachable(why) if why.contains(&closed.to_string())));

    let builder = felix_fila::Client::builder().fila(format!("{closed}, {}", broker.addr()));
    let client = builder.connect().await.unwrap();
    client.fila().admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    client.enqueue(QUEUE, "0").await.unwrap();
    assert_eq!(drain(client.fila()).await, [(0, 1)]);
}

#[tokio::test]
async fn a_peer_that_is_not_fila_is_named() {
    let huge_length = b"\xff\xff\xff\x7f\x81";
    for answer in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], huge_length, b"\x02\0\0\0\x81\x01"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let mut stream = listener.accept().await.unwrap().0;
            stream.write_all(answer).await.unwrap();
            stream.read_to_end(&mut Vec::new()).await
        });
        let error = Client::connect(addr.to_string()).await.unwrap_err();
        assert_eq!(error.to_string(), format!("{addr} does not speak Fila's protocol"));
    }
}

#[test]
fn a_client_whose_runtime_has_stopped_fails_instead_of_hanging() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_broker, client) = runtime().block_on(start(QueueSettings::new()));
    let result = runtime().block_on(patiently(client.enqueue(QUEUE, "")));
    assert!(matches!(result, Err(EnqueueError::Unavailable(why)) if why.contains("runtime")));
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let (broker, _) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let client = connect(addr, PATIENCE).await;
    client.enqueue(QUEUE, "0").await.unwrap();
    let connections = proxy.connections.load(SeqCst);
    proxy.deaf.store(true, SeqCst);
    let pending = client.enqueue(QUEUE, "1").send();
    eventually(async || (proxy.connections.load(SeqCst) > connections).then_some(())).await;
    proxy.cut();
    pending.await.unwrap();
    assert_eq!(drain(&client).await, first_attempts(0..2));
}

#[tokio::test]
async fn only_calls_that_are_safe_to_repeat_are_resent() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let admin = connect(addr, PATIENCE).await.admin();
    fill(&direct, 1).await;
    proxy.deaf.store(true, SeqCst);
    let cut = async {
        wait_for_counts(&direct, 0, 0).await;
        eventually(async || direct.admin().get_config("k").await.unwrap()).await;
        proxy.cut();
    };
    let (purged, set, ()) = tokio::join!(admin.purge(QUEUE), admin.set_config("k", "v"), cut);
    assert!(matches!(purged, Err(AdminError::OutcomeUnknown(_))), "{purged:?}");
    assert_eq!(set, Ok(()));
}

#[tokio::test]
async fn every_setting_comes_back_as_it_was_set() {
    let seconds = Duration::from_secs;
    let settings = (QueueSettings::new().visibility_timeout(seconds(1)).quantum(2).max_attempts(3))
        .share_by(felix_fila::fila::ShareBy::Cost)
        .keep_results(seconds(11))
        .backoff(seconds(4))
        .max_backoff(seconds(5))
        .ttl(seconds(6))
        .on_expiry(OnExpiry::Delete)
        .dedup_window(seconds(7))
        .max_in_flight_per_key(8)
        .max_backlog_per_key(9)
        .max_backlog(10)
        .order_by(Selector::header("order"))
        .on_enqueue("function on_enqueue(msg) return {} end")
        .on_failure("function on_failure(msg) return { action = 'dlq' } end")
        .lua_timeout(seconds(2))
        .lua_memory(1 << 21)
        .throttles([Throttle::named("t").limit(1, HOUR).by(Selector::Key).skip_missing().cost()]);
    let (_broker, client) = start(settings.clone()).await;
    let admin = client.admin();
    assert_eq!(admin.inspect_queue(QUEUE).await.unwrap().settings, settings);
    let again = admin.create_queue(QUEUE, QueueSettings::new()).await;
    assert!(matches!(again, Err(AdminError::AlreadyExists(_))));

    let changes = QueueSettings::new().quantum(20).unset(Setting::Ttl);
    admin.update_queue(QUEUE, changes).await.unwrap();
    let mut expected = settings.quantum(20);
    expected.ttl = None;
    assert_eq!(admin.inspect_queue(QUEUE).await.unwrap().settings, expected);
    let broken = admin.update_queue(QUEUE, QueueSettings::new().on_enqueue("function (")).await;
    assert!(matches!(broken, Err(AdminError::Script(_))), "{broken:?}");
}

#[tokio::test]
async fn listings_follow_their_pages() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let admin = client.admin();
    fill(&client, 2500).await;
    let peeked = admin.peek(QUEUE).count(2100).await.unwrap();
    assert!(peeked.iter().map(|message| number(&message.payload)).eq(0..2100));

    let keys: Vec<_> = (0..1100).map(|n| format!("routing.{n:04}")).collect();
    let sets = keys.iter().map(|key| admin.set_config(key, "eu"));
    futures_util::future::try_join_all(sets).await.unwrap();
    admin.set_config("other", "").await.unwrap();
    assert!(admin.list_config("routing.").await.unwrap().keys().eq(&keys));
}
