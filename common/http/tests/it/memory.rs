use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::Request;
use axum::routing::{get, post};
use felix_fila_admission::Buffers;
use felix_fila_http::{Memory, Peer, Refusal};
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::{KEY, api, ask, exchange, expect, start};

const MIB: usize = 1 << 20;

/// `/up` answers with the length of its body, and `/down/N` with that many bytes.
async fn site(pool: usize, places: usize) -> (SocketAddr, Memory) {
    let up = async |peer: Peer, body: Body| {
        peer.admit()?;
        Ok::<_, Refusal>(format!("got {}", peer.read_body(body, 16 * MIB).await?.0.len()))
    };
    let down = async |peer: Peer, Path(len): Path<usize>| peer.admit().map(|()| "x".repeat(len));
    let mut api = api(Router::new().route("/up", post(up)).route("/down/{len}", get(down)));
    (api.memory, api.max_connections) = (Memory::new(pool), places);
    let memory = api.memory.clone();
    (start(api).await, memory)
}

async fn until(pool: &Buffers, holds: impl Fn(&Buffers) -> bool) {
    let wait = async {
        while !holds(pool) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), wait).await.expect("the pool's state");
}

async fn upload(addr: SocketAddr, len: usize) -> String {
    let (socket, length) =
        (TcpStream::connect(addr).await.unwrap(), format!("Content-Length: {len}"));
    exchange(socket, "POST /up", &[&length], &"x".repeat(len)).await
}

async fn begin_upload(addr: SocketAddr, declared: usize, sent: usize) -> TcpStream {
    let mut socket = TcpStream::connect(addr).await.unwrap();
    let head = format!("POST /up HTTP/1.1\r\nContent-Length: {declared}\r\n\r\n");
    socket.write_all((head + &"x".repeat(sent)).as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn an_upload_holds_only_what_has_arrived() {
    let (addr, memory) = site(32 * MIB, 100).await;
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stalled.push(begin_upload(addr, 8 * MIB, 100_000).await);
    }
    until(&memory.requests, |pool| pool.in_use() >= 20 * 100_000).await;
    expect(upload(addr, 8 * MIB).await, 200, "got 8388608");
    assert_eq!(memory.requests.in_use(), 20 * (128 << 10));
}

#[tokio::test]
async fn a_stalled_upload_gives_way_to_one_that_needs_its_room() {
    let (addr, memory) = site(4 * MIB, 100).await;
    let mut stalled = begin_upload(addr, 2 * MIB, 2 * MIB - 1).await;
    until(&memory.requests, |pool| pool.in_use() == 2 * MIB).await;
    expect(upload(addr, 2 * MIB).await, 200, "got 2097152");
    let mut answer = [0; 12];
    stalled.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 408");
}

#[tokio::test]
async fn uploads_that_cannot_all_be_held_all_finish() {
    let (addr, memory) = site(4 * MIB, 100).await;
    let uploads: tokio::task::JoinSet<_> = (0..30).map(|_| upload(addr, MIB)).collect();
    uploads.join_all().await.into_iter().for_each(|answer| expect(answer, 200, "got 1048576"));
    assert_eq!(memory.requests.in_use(), 0);
}

#[tokio::test]
async fn a_reader_that_stalls_is_cut_off_once_its_room_is_needed() {
    let (addr, memory) = site(16 * MIB, 100).await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stalled = socket.connect(addr).await.unwrap();
    stalled.write_all(b"GET /down/8000000 HTTP/1.1\r\n\r\n").await.unwrap();
    until(&memory.answers, |pool| pool.in_use() == 8_000_000).await;

    expect(ask(addr, "GET /down/1000000", &[]).await, 200, "content-length: 1000000");
    assert_eq!(memory.answers.in_use(), 8_000_000, "a smaller answer needed no room of it");
    assert!(ask(addr, "GET /down/8000000", &[]).await.ends_with(&"x".repeat(8_000_000)));
    let mut got = Vec::new();
    _ = stalled.read_to_end(&mut got).await;
    assert!(got.len() < MIB);
}

#[tokio::test]
async fn each_http2_stream_has_a_place_and_one_that_stalls_is_ended_alone() {
    let (addr, memory) = site(16 * MIB, 2).await;
    let socket = TokioIo::new(TcpStream::connect(addr).await.unwrap());
    let mut client = http2::Builder::new(TokioExecutor::new());
    let (sender, connection) =
        client.initial_stream_window_size(65_535).handshake::<_, Body>(socket).await.unwrap();
    tokio::spawn(connection);
    let get = async |path: &str| {
        let (name, key) = KEY.split_once(": ").unwrap();
        let request = Request::get(format!("http://localhost{path}")).header(name, key);
        sender.clone().send_request(request.body(Body::empty()).unwrap()).await.unwrap()
    };
    let stalled = get("/down/8000000").await;
    let second = get("/down/8000000").await;
    assert!(stalled.into_body().collect().await.is_err());

    let third = get("/down/1000000").await;
    assert_eq!(get("/who").await.status(), 503);
    for (answer, len) in [(second, 8_000_000), (third, 1_000_000)] {
        let body: Bytes = answer.into_body().collect().await.unwrap().to_bytes();
        assert_eq!(body.len(), len);
    }
    until(&memory.answers, |pool| pool.in_use() == 0).await;
}
