mod export;

use std::future::pending;
use std::net::SocketAddr;

use axum::Router;
use felix_fila_http::serve;
use felix_fila_telemetry::{Readiness, router, router_with};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn start(router: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(serve(listener, router, pending()));
    addr
}

async fn get(addr: SocketAddr, path: &str) -> String {
    let mut socket = TcpStream::connect(addr).await.unwrap();
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer.split_once(' ').unwrap().1.into()
}

#[tokio::test]
async fn servers_in_one_process_are_ready_each_on_its_own() {
    let readiness = Readiness::default();
    let (a, b) = (start(router(readiness.clone())).await, start(router(<_>::default())).await);
    readiness.set(true);
    assert!(get(a, "/ready").await.starts_with("200"));
    assert!(get(b, "/ready").await.starts_with("503"));
    assert!(get(b, "/live").await.starts_with("200"));
    assert!(get(b, "/other").await.starts_with("404"));
}

#[tokio::test]
async fn a_scrape_shows_what_was_recorded_with_labels_escaped() {
    let addr = start(router_with(<_>::default(), || metrics::gauge!("test.depth").set(7))).await;
    metrics::counter!("test.sent", "queue" => "a\"\nb").increment(3);
    metrics::histogram!("test.wait").record(0.002);
    let page = get(addr, "/metrics").await;
    for line in [
        "test_depth 7",
        r#"test_sent_total{queue="a\"\nb"} 3"#,
        r#"test_wait_bucket{le="0.001"} 0"#,
        r#"test_wait_bucket{le="0.0025"} 1"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "no {line} in {page}");
    }
}
