mod browsers;
mod connections;
mod memory;
mod requests;

use std::future::pending;
use std::net::SocketAddr;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::{any, get};
use felix_fila_auth::{Keyring, Secret};
use felix_fila_http::{Api, Browsers, Memory, Peer, Refusal, Site, serve};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const KEY: &str = "Authorization: Bearer the-bootstrap-key";

fn probes() -> Router {
    Router::new().route("/live", get(async || "live")).route("/metrics", get(async || "metrics"))
}

/// `/who` needs a key, and answers with its id. `/open` needs none.
fn api(more: Router) -> Api {
    let keyring = Keyring::new(Some(&Secret::new("the-bootstrap-key")));
    let who = async move |peer: Peer, headers: HeaderMap| {
        Ok::<_, Refusal>(peer.authenticate(&keyring, &headers)?.key_id().to_owned())
    };
    Api {
        routes: more.route("/who", get(who)).route("/open", any(async || "open")),
        tls: None,
        browsers: Browsers {
            origins: vec![],
            hosts: Some(vec![]),
            keys: ["origins", "hosts"],
            is_signed: |request| request.headers().contains_key("signature"),
        },
        max_connections: 10,
        memory: Memory::new(4 << 20),
    }
}

async fn start(api: Api) -> SocketAddr {
    let listener = felix_fila_host::tcp::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(serve(listener, Site::new(probes(), api).unwrap(), pending()));
    addr
}

/// The answer from its status on, in lower case.
async fn ask(addr: SocketAddr, line: &str, headers: &[&str]) -> String {
    exchange(TcpStream::connect(addr).await.unwrap(), line, headers, "").await
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    line: &str,
    headers: &[&str],
    body: &str,
) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let request = format!("{line} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n{body}");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer.split_once(' ').unwrap().1.to_lowercase()
}

#[track_caller]
fn expect(answer: String, status: u16, text: &str) {
    assert!(answer.starts_with(&status.to_string()) && answer.contains(text), "{answer}");
}
