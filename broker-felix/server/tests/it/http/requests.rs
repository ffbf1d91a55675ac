//! Publishing, the cache, and what is refused.

use serde_json::json;

use crate::ingress::blocked;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_post_reaches_a_quic_subscriber_with_its_headers_and_place() {
    let broker = start(HTTP);
    let (web, client) = (Web::of(&broker), connect(&broker).await);
    let mut subscription = client.subscribe("é.a/b").await.unwrap();
    let path = "POST /v1/streams/%C3%A9.a%2Fb";
    let one = web.send(&format!("{path}?header=k=a%26b&header=l=x=y"), b"\xff\0").json(200);
    let events = json!([{ "payload": "t", "headers": { "m": "n" } }, { "payload_base64": "/wA=" }]);
    let batch = format!("\u{feff}{}\r\n", json!({ "events": events }));
    let two = web.send(&format!("{path}/batch"), batch).json(200);
    let chunked = "HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";
    let pieces = format!("{path} {chunked}1\r\na\r\n800\r\n{}\r\n0\r\n\r\n", "b".repeat(0x800));
    assert_eq!(web.raw(pieces.as_bytes()).status, 200);

    let first = next_event(&mut subscription).await;
    let epoch = first.position().epoch;
    assert_eq!(one, json!({ "count": 1, "epoch": epoch, "seq": 1 }));
    assert_eq!(two, json!({ "count": 2, "epoch": epoch, "seq": 2 }));
    assert_eq!(Vec::from_iter(first.headers().iter()), [("k", "a&b"), ("l", "x=y")]);
    assert_eq!(next_event(&mut subscription).await.headers().get("m"), Some("n"));
    assert_eq!(next_event(&mut subscription).await.payload(), first.payload());
    assert_eq!(next_event(&mut subscription).await.payload().len(), 0x801);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_is_the_one_that_quic_clients_see() {
    let broker = start(HTTP);
    let (web, cache) = (Web::of(&broker), connect(&broker).await.cache());
    assert_eq!(web.send("PUT /v1/cache/a/b%20c", b"\xff").status, 204);
    assert_eq!(cache.get("a/b c").await, Ok(Some(b"\xff"[..].into())));
    cache.put("k", "v").await.unwrap();
    assert_eq!(web.send("GET /v1/cache/k", "").bytes(), b"v");
    assert_eq!(web.send("DELETE /v1/cache/k", "").status, 204);
    web.send("DELETE /v1/cache/k", "").fails(404, "no value");
    assert_eq!(web.send("PUT /v1/cache/k?ttl=20ms", "v").status, 204);
    until(async || web.send("GET /v1/cache/k", "").status == 404).await;
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let broker = start(&format!("{HTTP}max_frame_bytes: 100\nmax_streams: 1"));
    let web = Web::of(&broker);
    web.publish("s", "x");
    let long_key = format!("GET /v1/cache/{}", "k".repeat(4097));
    for (line, body, status, words) in [
        ("POST /v1/streams/a.*", "", 400, "is a pattern"),
        ("POST /v1/streams/%FF", "", 400, "not UTF-8"),
        ("POST /v1/streams/s?headers=a=b", "", 400, "header=NAME=VALUE"),
        ("POST /v1/streams/s", &*"x".repeat(101), 413, "max_frame_bytes is 100"),
        ("POST /v1/streams/s", &*"x".repeat(99), 413, "max_frame_bytes is 100"),
        ("POST /v1/streams/other", "", 503, "max_streams"),
        ("POST /v1/streams/s/batch", "[", 400, "bad JSON"),
        ("POST /v1/streams/s/batch?header=a=b", "", 400, "no query"),
        ("POST /v1/streams/s/batch", r#"{"events":[]}"#, 400, "no events"),
        ("POST /v1/streams/s/batch", r#"{"events":[{"payload":""},{}]}"#, 400, "events[1]"),
        ("POST /v1/streams/s/batch", r#"{"events":[{"payload_base64":"!"}]}"#, 400, "not base64"),
        ("GET /v1/streams/a..b", "", 400, "empty part"),
        ("GET /v1/streams/s?from=yesterday", "", 400, "EPOCH:SEQ"),
        ("GET /v1/streams/s?form=earliest", "", 400, "unknown field"),
        ("PUT /v1/cache/k?ttl=30", "", 400, "ttl"),
        ("PUT /v1/cache/k?ttl=0s", "", 400, "store nothing"),
        (&*long_key, "", 400, "4096"),
        ("PUT /v1/streams/s", "", 405, "method"),
    ] {
        assert_eq!(web.send(line, body).fails(status, words)["outcome"], "refused");
    }
    web.with("Last-Event-ID", "7").send("GET /v1/streams/s", "").fails(400, "Last-Event-ID");
    let endless = b"POST /v1/streams/s HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n";
    web.raw(endless).fails(413, "max_frame_bytes");
    assert_eq!(broker.metric("felix_events_published_total"), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_blocking_subscriber_posts_hold_budget_and_then_are_refused() {
    let limits = "pub_inflight_bytes: 2048\nack_wait_timeout_ms: 50\n";
    let (broker, mut subscriber) =
        blocked(&format!("{HTTP}{limits}publish_queue_wait_timeout_ms: 50")).await;
    let post = || Web::of(&broker).send("POST /v1/streams/s", "x");
    for _ in 0..2 {
        assert_eq!(post().fails(504, "ack_wait_timeout_ms")["outcome"], "unknown");
    }
    assert_eq!(post().fails(503, "pub_inflight_bytes")["code"], "overloaded");
    subscriber.release().await;
    assert_eq!(subscriber.deliveries().await.timeline(3).await.to_string(), "1-3");
}

#[test]
fn every_operation_of_the_description_is_served() {
    let broker = start(HTTP);
    let web = Web::of(&broker);
    let description = web.send("GET /v1/openapi.json", "").json(200);
    let mut served = 0;
    for (path, item) in description["paths"].as_object().unwrap() {
        let path = path.replace("{name}", "s").replace("{key}", "k");
        for method in ["post", "put", "get", "delete"] {
            let line = format!("{} {path}", method.to_uppercase());
            let status = web.send(&line, r#"{"events":[{"payload":"x"}]}"#).status;
            let is_listed = item[method]["responses"][status.to_string()].is_object();
            assert!(if item[method].is_null() { status == 405 } else { is_listed }, "{line}");
            served += usize::from(status < 300);
        }
    }
    assert_eq!(served, 6);
    assert_eq!(
        ["ready", "metrics"].map(|it| web.send(&format!("GET /{it}"), "").status),
        [200, 404]
    );
}
