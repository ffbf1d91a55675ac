use std::future::pending;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use felix_fila_http::{Peer, limits, serve};
use felix_fila_tls::testing::Authority;
use felix_fila_tls::{ClientTls, ServerTls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsConnector;

use crate::{KEY, api, ask, exchange, expect, probes, start};

async fn is_closed(socket: &mut TcpStream) -> bool {
    !matches!(socket.read(&mut [0]).await, Ok(1))
}

/// Asks `/who` on a connection that stays open.
async fn who(socket: &mut TcpStream) -> String {
    socket.write_all(format!("GET /who HTTP/1.1\r\n{KEY}\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = [0; 1024];
    let length = socket.read(&mut answer).await.unwrap();
    String::from_utf8_lossy(&answer[9..length]).into()
}

#[tokio::test]
async fn silent_connections_keep_no_probe_out_and_push_no_client_out() {
    felix_fila_host::prepare();
    let addr = start(api(Router::new())).await;
    let mut client = TcpStream::connect(addr).await.unwrap();
    expect(who(&mut client).await, 200, "bootstrap");
    let mut silent = Vec::new();
    for _ in 0..limits::STRANGERS + 50 {
        silent.push(TcpStream::connect(addr).await.unwrap());
    }
    expect(ask(addr, "GET /live", &[]).await, 200, "live");
    expect(who(&mut client).await, 200, "bootstrap");
    // Closed already, and so not by the timeout.
    let first = silent.remove(0).into_std().unwrap();
    assert_eq!(first.peek(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_client_past_the_limit_is_told_so_and_probes_go_on() {
    let mut api = api(Router::new());
    api.max_connections = 1;
    let addr = start(api).await;
    let mut client = TcpStream::connect(addr).await.unwrap();
    expect(who(&mut client).await, 200, "bootstrap");
    expect(ask(addr, "GET /who", &[KEY]).await, 503, "as many http connections");
    expect(ask(addr, "GET /live", &[]).await, 200, "live");
    expect(who(&mut client).await, 200, "bootstrap");
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_request_times_out() {
    let mut socket = TcpStream::connect(start(api(Router::new())).await).await.unwrap();
    socket.write_all(b"GET /live HT").await.unwrap();
    assert!(is_closed(&mut socket).await);
}

#[tokio::test]
async fn a_handler_is_dropped_when_its_client_hangs_up() {
    let (started, mut handlers) = mpsc::unbounded_channel();
    let wait = async move |peer: Peer| {
        peer.admit().unwrap();
        let (_alive, dropped) = oneshot::channel::<()>();
        started.send(dropped).unwrap();
        pending::<()>().await
    };
    let addr = start(api(Router::new().route("/wait", get(wait)))).await;
    let mut socket = TcpStream::connect(addr).await.unwrap();
    socket.write_all(b"GET /wait HTTP/1.1\r\n\r\n").await.unwrap();
    let dropped = handlers.recv().await.unwrap();
    drop(socket);
    assert!(tokio::time::timeout(limits::BODY_TIME, dropped).await.unwrap().is_err());
}

#[tokio::test]
async fn with_tls_only_probes_are_answered_in_plaintext() {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::new(dir.path(), "ca");
    let issued = authority.issue("server", &["localhost"]);
    let mut api = api(Router::new());
    api.tls = Some(ServerTls::load(&issued.cert, &issued.key, None).unwrap());
    let addr = start(api).await;
    expect(ask(addr, "GET /live", &[]).await, 200, "live");
    expect(ask(addr, "GET /who", &[KEY]).await, 400, "use https://");

    let client = ClientTls { ca: Some(authority.ca), ..ClientTls::default() };
    let tls = TlsConnector::from(Arc::new(client.config(None).unwrap()));
    for (line, text) in [("GET /who", "bootstrap"), ("GET /live", "live")] {
        let socket = TcpStream::connect(addr).await.unwrap();
        let stream = tls.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        expect(exchange(stream, line, &[KEY, "Host: mq.example.com"], "").await, 200, text);
    }
}

#[tokio::test]
async fn shutdown_closes_open_connections() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    let mut idle = TcpStream::connect(addr).await.unwrap();
    serve(listener, probes(), async { drop(ask(addr, "GET /live", &[]).await) }).await;
    assert!(is_closed(&mut idle).await);
}
