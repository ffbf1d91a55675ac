//! Keys, certificates and browsers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use felix_fila_tls::ClientTls;
use felix_fila_tls::rustls::{ClientConnection, StreamOwned};
use felix_fila_tls::testing::Authority;

use crate::support::*;

#[test]
fn each_route_needs_its_own_grant_for_its_own_name() {
    let broker = Guarded::start(HTTP);
    let web = Web::of(&broker);
    let keys = ["publish", "subscribe", "cache"]
        .map(|kind| (kind, broker.mint(&[&format!("{kind}:ours")])));
    for (route, needs) in [
        ("POST /v1/streams/NAME", "publish"),
        ("POST /v1/streams/NAME/batch", "publish"),
        ("GET /v1/streams/NAME", "subscribe"),
        ("PUT /v1/cache/NAME", "cache"),
        ("GET /v1/cache/NAME", "cache"),
        ("DELETE /v1/cache/NAME", "cache"),
    ] {
        let send = |web: &Web, name| {
            web.send(&route.replace("NAME", name), r#"{"events":[{"payload":"x"}]}"#)
        };
        send(&web, "ours").fails(401, "needs an API key");
        send(&web.key("wrong"), "ours").fails(401, "wrong");
        for (kind, key) in &keys {
            let web = web.key(key.secret());
            send(&web, "theirs").fails(403, &format!("{needs}:theirs"));
            assert_eq!(send(&web, "ours").status < 300, *kind == needs, "{route} with {kind}");
        }
    }
}

#[test]
fn revoking_a_key_ends_its_subscription() {
    let broker = Guarded::start(HTTP);
    let key = broker.mint(&["subscribe:s"]);
    let (mut events, _) = Web::of(&broker).key(key.secret()).subscribe("s");
    broker.revoke(&key);
    Web::of(&broker).key(ROOT).publish("s", "secret");
    let end = events.event().unwrap();
    assert_eq!((&*end.kind, &end.data["code"]), ("end", &"unauthenticated".into()));
    assert!(events.event().is_none());
}

#[test]
fn another_site_gets_in_only_if_it_is_listed() {
    let lists =
        "http_allowed_origins: [https://app.example.com]\nhttp_allowed_hosts: mq.example.com";
    let (closed, open) = (start(HTTP), start(&format!("{HTTP}{lists}")));
    for (name, value, key) in [
        ("Origin", "https://app.example.com", "http_allowed_origins"),
        ("Host", "mq.example.com", "http_allowed_hosts"),
    ] {
        Web::of(&closed).with(name, value).send("GET /v1/cache/k", "").fails(403, key);
        Web::of(&open).with(name, value).send("GET /v1/cache/k", "").fails(404, "no value");
    }
    Web::of(&closed).with("Host", "felix.jobs").publish("s", "x");
    let (events, _) = Web::of(&open).with("Origin", "https://app.example.com").subscribe("s");
    assert!(events.head.contains("access-control-allow-origin: https://app.example.com"));
}

#[test]
fn connections_past_the_limit_are_refused() {
    let broker = start(&format!("{HTTP}http_max_connections: 1"));
    let _held = Web::of(&broker).subscribe("s");
    Web::of(&broker).send("POST /v1/streams/s", "x").fails(503, "HTTP connections");
}

#[test]
fn a_client_ca_holds_for_http_too() {
    let setup = setup(&format!("{HTTP}tls_client_ca_file: ca.pem"));
    let issued = Authority::new(setup.dir(), "ca").issue("app", &[]);
    let broker = setup.start();
    let web = Web::of(&broker);
    web.send("POST /v1/streams/s", "x").fails(400, "https://");
    let is_served = |identity| {
        let tls = ClientTls { ca: Some(certificate(&broker)), identity }.config(None).unwrap();
        let tls = ClientConnection::new(Arc::new(tls), "localhost".try_into().unwrap()).unwrap();
        let (mut stream, mut status) =
            (StreamOwned::new(tls, TcpStream::connect(web.addr).unwrap()), [0; 12]);
        let sent = stream.write_all(b"POST /v1/streams/s HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
        sent.and_then(|()| stream.read_exact(&mut status)).is_ok() && status.ends_with(b"200")
    };
    assert!(!is_served(None));
    assert!(is_served(Some((issued.cert, issued.key))));
}
