use std::collections::BTreeMap;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::http::Uri;
use axum::routing::post;
use felix_fila_http::{Peer, Refusal, Site, json, parse_json, query, serve};
use tokio::net::{TcpListener, TcpStream};

use crate::{KEY, api, ask, exchange, expect, probes, start};

#[tokio::test]
async fn each_refusal_names_its_cause_in_json() {
    let addr = start(api(Router::new())).await;
    expect(ask(addr, "GET /who", &[]).await, 401, "needs an api key");
    expect(ask(addr, "GET /who", &["Authorization: bearer no"]).await, 401, "is wrong");
    expect(ask(addr, "GET /who", &["Authorization: Basic eA=="]).await, 401, "bearer key");
    expect(ask(addr, "GET /nothing", &[KEY]).await, 404, r#""code":"not_found""#);
    expect(ask(addr, "PUT /who", &[KEY]).await, 405, r#""outcome":"refused""#);
}

#[tokio::test]
async fn bodies_and_queries_are_read_within_their_limits() {
    type Numbers = BTreeMap<String, u8>;
    let echo = async |peer: Peer, uri: Uri, body: Body| {
        let (body, _room) = peer.read_body(body, 16).await?;
        Ok::<_, Refusal>(json(&[query::<Numbers>(&uri)?, parse_json(&body)?]))
    };
    let addr = start(api(Router::new().route("/echo", post(echo)))).await;
    let send = async |line, framing: &str, body| {
        exchange(TcpStream::connect(addr).await.unwrap(), line, &[framing], body).await
    };
    let marked = "\u{feff}{\"b\":2}\r\n";
    expect(send("POST /echo?%61=1", "Content-Length: 12", marked).await, 200, r#"{"a":1},{"b":2}"#);
    expect(send("POST /echo", "Content-Length: 0", "").await, 200, "[{},{}]");
    expect(send("POST /echo?a=x", "Content-Length: 0", "").await, 400, "bad query: a: ");
    expect(send("POST /echo", "Content-Length: 9", r#"{"b":300}"#).await, 400, "bad json: b: ");
    expect(send("POST /echo", "Content-Length: 1", "{").await, 400, "bad json");
    expect(send("POST /echo", "Content-Length: 17", "").await, 413, "limit of 16 bytes");
    let chunked = "11\r\n                 \r\n0\r\n\r\n";
    expect(send("POST /echo", "Transfer-Encoding: chunked", chunked).await, 413, "too_large");
}

#[tokio::test]
async fn a_loopback_only_site_takes_a_proxied_request_for_remote() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    let rule = felix_fila_auth::LoopbackOnly::new("APP_", "auth", "bind", addr);
    let site = Site::new(probes(), api(Router::new())).unwrap().loopback_only(Some(rule));
    tokio::spawn(serve(listener, site, pending()));
    expect(ask(addr, "GET /open", &[]).await, 200, "open");
    for header in ["Forwarded: for=127.0.0.1", "x-forwarded-for: 10.0.0.1", "X-Forwarded-For:"] {
        for line in ["GET /open", "GET /metrics", "OPTIONS /open", "GET /live/../open"] {
            expect(ask(addr, line, &[header]).await, 403, "app_bind");
        }
        expect(ask(addr, "GET /live", &[header]).await, 200, "live");
    }
}
