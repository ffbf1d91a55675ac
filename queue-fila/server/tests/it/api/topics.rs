//! Publishing to topics, reading them and binding them.

use super::*;
use crate::auth_keys::{ROOT, guarded};

const PUBLISH: &str = "POST /topics/orders/records";

/// A broker with the queue `jobs` and the topic `orders`.
fn with_topic(settings: Value) -> (Broker, Api) {
    let (broker, api) = start();
    api.ok("POST /topics", json!({ "topic": "orders", "settings": settings }));
    (broker, api)
}

#[track_caller]
fn read(api: &Api, query: &str) -> Value {
    api.call(&format!("GET /topics/orders/records?{query}"))
}

#[test]
fn a_record_comes_back_as_it_was_published() {
    let (_broker, api) = with_topic(json!({}));
    let text = "\"<b>\u{1b}\n";
    let record = json!({ "payload": text, "stream": "eu", "key": text, "headers": { "a": text },
                         "idempotency_key": "once" });
    for duplicate in [false, true] {
        let published = api.ok(PUBLISH, record.clone());
        assert_eq!(published, json!({ "position": 1, "seq": 1, "duplicate": duplicate }));
    }
    // Long enough to be sent in parts.
    let binary = "/".repeat(400_000);
    api.ok(PUBLISH, json!({ "payload_base64": binary }));

    let mut page = read(&api, "");
    assert!(page["records"][0]["time"].take().is_u64());
    assert_eq!(
        page["records"][0],
        json!({ "position": 1, "stream": "eu", "seq": 1, "time": null, "key": text,
                "headers": { "a": text }, "payload": text })
    );
    assert_eq!(page["records"][1]["stream"], "orders");
    assert_eq!(page["records"][1]["payload_base64"], binary);
    assert_eq!([&page["next"], &page["end"], &page["gap"]], [&json!(3), &json!(3), &Value::Null]);
}

#[test]
fn a_batch_keeps_its_order_and_pages_follow_each_other() {
    let (_broker, api) = with_topic(json!({ "streams": ["eu.*"] }));
    let records = [("1", "eu.a"), ("2", "eu.a"), ("-", "us"), ("3", "eu.b"), ("4", "eu.a")];
    let records = records.map(|(payload, stream)| json!({ "payload": payload, "stream": stream }));
    let answer = api.ok("POST /topics/orders/records/batch", json!({ "records": records }));
    assert_eq!(column(&answer["results"], "seq"), json!([1, 2, null, 1, 3]));
    assert_eq!(answer["failed"], 1);

    let next = format!("from={}", read(&api, "count=1")["next"]);
    for (query, payloads) in [
        (next.as_str(), json!(["2", "3", "4"])),
        ("stream=eu.b", json!(["3"])),
        ("stream=eu.a&last=2", json!(["2", "4"])),
        ("time=1&count=2", json!(["1", "2"])),
        ("from=latest", json!([])),
    ] {
        assert_eq!(column(&read(&api, query)["records"], "payload"), payloads, "{query}");
    }

    let waiting = api.send("GET /topics/orders/records?from=5&wait_ms=50000", "");
    api.ok(PUBLISH, json!({ "payload": "5", "stream": "eu.a" }));
    assert_eq!(column(&receive(waiting).1["records"], "payload"), json!(["5"]));
}

#[test]
fn a_page_begins_with_the_gap_that_trimming_left() {
    let (_broker, api) = with_topic(json!({ "max_bytes": 4096 }));
    wait_until("the first record to go", || {
        api.ok(PUBLISH, json!({ "payload": "x".repeat(1500) }));
        api.call("GET /topics/orders")["first_position"] != 1
    });
    let page = read(&api, "from=1");
    assert_eq!(page["records"][0]["position"], page["gap"]["missed"].as_u64().unwrap() + 1);
}

#[test]
fn a_topic_is_bound_changed_unbound_and_deleted() {
    let (_broker, api) = with_topic(json!({ "streams": ["eu.*"] }));
    for payload in ["1", "2"] {
        api.ok(PUBLISH, json!({ "payload": payload, "stream": "eu.a", "key": "acme" }));
    }
    let binding = json!({ "queue": "jobs", "stream": "eu.a", "from": { "position": 2 } });
    assert_eq!(api.ok("POST /topics/orders/bindings", binding), json!({ "position": 2 }));
    let message = api.lease();
    assert_eq!([&message["payload"], &message["fairness_key"]], ["2", "acme"]);
    assert_eq!(api.call("GET /queues/jobs")["fed_by"], json!(["orders"]));
    assert_eq!(api.call("GET /queues/jobs.dlq")["fed_by"], json!([]));
    wait_until("no lag", || api.call("GET /topics")["items"][0]["bindings"][0]["lag"] == 0);

    api.call("DELETE /topics/orders/bindings/jobs");
    let topic = api.ok("PATCH /topics/orders", json!({ "settings": { "streams": [] } }));
    assert_eq!([&topic["bindings"], &topic["settings"]["streams"]], [&json!([]); 2]);
    api.call("DELETE /topics/orders");
    assert_eq!(api.call("GET /topics")["items"], json!([]));
}

#[test]
fn a_bad_request_is_told_its_cause() {
    let (_broker, api) = with_topic(json!({}));
    let get = |query: &str| format!("GET /topics/orders/records?{query}");
    let (create, bind) = ("POST /topics", "POST /topics/orders/bindings");
    for (route, body, status, cause) in [
        (PUBLISH, "", 400, "one of `payload` and `payload_base64`"),
        (PUBLISH, r#"{"payload": "", "fairness_key": "a"}"#, 400, "unknown field `fairness_key`"),
        (PUBLISH, r#"{"payload": "", "key": ""}"#, 400, "key: "),
        (PUBLISH, r#"{"payload": "", "stream": "a.*"}"#, 400, "stream: "),
        ("POST /topics/nope/records", r#"{"payload": ""}"#, 404, "nope"),
        ("GET /topics/%FF/records", "", 400, "bad path"),
        (&get("from=soon"), "", 400, "from: "),
        (&get("from=9"), "", 400, "no such position"),
        (&get("from=1&last=1"), "", 400, "only one of"),
        (&get("last=1"), "", 400, "one stream"),
        (&get("count=0"), "", 400, "count: "),
        (&get("wait_ms=60001"), "", 400, "wait_ms: "),
        (&get("binding=1"), "", 400, "unknown field `binding`"),
        (create, r#"{"topic": "jobs"}"#, 409, "jobs"),
        (create, r#"{"topic": "a", "settings": {"streams": [1]}}"#, 400, "settings.streams[0]: "),
        (bind, r#"{"queue": "jobs", "from": "soon"}"#, 400, "from: "),
        (bind, r#"{"queue": "nope"}"#, 404, "nope"),
        ("DELETE /topics/orders/bindings/jobs", "", 404, "not bound"),
    ] {
        let refusal = api.refusal(route, body);
        let is_told = refusal.starts_with(&status.to_string()) && refusal.contains(cause);
        assert!(is_told, "{route}: {refusal}");
    }
    assert_eq!(api.call("GET /topics/orders")["records"], 0);
}

#[test]
fn a_claimed_stream_needs_the_grant_that_felix_would_ask_for() {
    let broker = guarded().start();
    let root = Api::of(&broker).with(&format!("Authorization: Bearer {ROOT}"));
    root.ok("POST /topics", json!({ "topic": "orders", "settings": { "streams": ["eu.*"] } }));
    let grants = ["produce:orders", "consume:orders", "publish:eu.a", "subscribe:eu.a"];
    let key = root.ok("POST /keys", json!({ "name": "a", "grants": grants }));
    let api = root.with(&format!("Authorization: Bearer {}", key["secret"].as_str().unwrap()));
    let record = |stream: &str| json!({ "payload": "x", "stream": stream });
    api.ok(PUBLISH, record("eu.a"));
    assert_eq!(read(&api, "stream=eu.a")["records"][0]["payload"], "x");
    assert!(api.refusal(PUBLISH, record("eu.b")).starts_with("403 denied"));
    for query in ["", "stream=eu.b", "stream=eu.*"] {
        let refusal = api.refusal(&format!("GET /topics/orders/records?{query}"), "");
        assert!(refusal.starts_with("403 denied"), "{query}: {refusal}");
    }
}
