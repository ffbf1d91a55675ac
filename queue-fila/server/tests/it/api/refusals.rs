//! Bad requests, missing grants and other sites' pages.

use super::*;
use crate::auth_keys::{ROOT, guarded};

#[test]
fn a_bad_request_is_told_its_cause_and_changes_nothing() {
    let (_broker, api) = start();
    api.enqueue("kept", "acme");
    let many = json!({ "messages": vec![json!({ "payload": "" }); 4097] }).to_string();
    let headers: Value = (0..200).map(|n| (n.to_string(), "v")).collect();
    let headers = json!({ "payload": "", "headers": headers }).to_string();
    let deep = format!(r#"{{"settings": {}"#, "[".repeat(5000));
    let (enqueue, lease) = ("POST /queues/jobs/messages", "POST /queues/jobs/lease");
    for (route, body, status, cause) in [
        (enqueue, "hello", 400, "bad JSON"),
        (enqueue, "", 400, "one of `payload` and `payload_base64`"),
        (enqueue, r#"{"payload": "", "payload_base64": ""}"#, 400, "one of `payload`"),
        (enqueue, r#"{"payload_base64": "!"}"#, 400, "not base64"),
        (enqueue, r#"{"payload": {"to": 1}}"#, 400, "expected a string"),
        (enqueue, r#"{"payload": "", "delay": 5}"#, 400, "unknown field `delay`"),
        (enqueue, r#"{"payload": "", "weight": 0}"#, 400, "the weight is 0"),
        (enqueue, &headers, 400, "number of headers"),
        ("POST /queues/jobs/messages/batch", &many, 400, "at most 4096"),
        ("POST /queues/nope/messages", r#"{"payload": ""}"#, 404, "nope"),
        ("POST /queues/%FF/messages", r#"{"payload": ""}"#, 400, "bad path"),
        (lease, r#"{"count": 0}"#, 400, "from 1 to 1000"),
        (lease, r#"{"wait_ms": 18446744073709551615}"#, 400, "from 0 to 60000"),
        (lease, r#"{"lease_ms": 0}"#, 400, "the lease in ms is 0"),
        ("POST /queues/jobs/lease?wait_ms=5", "", 400, "takes no query"),
        ("POST /queues/jobs/ack", r#"{"token": "1-1"}"#, 400, "`token` must be"),
        ("POST /queues/jobs/settle", r#"{"settlements": [{"action": "eat"}]}"#, 400, "`eat`"),
        ("POST /queues/jobs/purge?key=other", "", 400, "takes no query"),
        ("POST /queues/jobs/purge", r#"{"keys": "other"}"#, 400, "unknown field `keys`"),
        ("POST /queues/jobs/pause", r#"{"op": "purge"}"#, 400, "`op` is given by the route"),
        ("GET /queues/jobs?op=purge", "", 400, "`op` is given by the route"),
        ("POST /queues/nope/purge", r#"{"queue": "jobs"}"#, 400, "`queue` is given by the route"),
        ("GET /queues/jobs/messages?count=many", "", 400, "`count` must be a whole number"),
        ("POST /queues", r#"{"queue": "jobs"}"#, 409, "jobs"),
        ("PATCH /queues/jobs", &deep, 400, "recursion limit"),
        ("PATCH /queues/jobs", r#"{"settings": {"on_enqueue": "("}}"#, 422, "on_enqueue"),
        ("GET /queues/jobs/purge", "", 405, "method"),
        ("GET /nothing", "", 404, "no such route"),
    ] {
        let refusal = api.refusal(route, body);
        assert!(
            refusal.starts_with(&status.to_string()) && refusal.contains(cause),
            "{route}: {refusal}"
        );
    }
    for (route, limit) in [(enqueue, 16 << 20), (lease, 1 << 20), ("POST /queues", 1 << 20)] {
        let refusal = api.with(&format!("Content-Length: {}", limit + 1)).refusal(route, "");
        assert_eq!(refusal, format!("413 too_large: the body is over the limit of {limit} bytes"));
    }
    let foreign = api.with("Origin: https://example.com").refusal("POST /queues/jobs/purge", "");
    assert!(foreign.starts_with("403 cross_site"), "{foreign}");
    assert_eq!(column(&api.call("GET /queues/jobs/messages")["items"], "payload"), json!(["kept"]));
}

#[test]
fn every_described_route_needs_a_key_and_the_grant_that_it_names() {
    let broker = guarded().start();
    let nobody = Api::of(&broker);
    let bearing = |key: &str| nobody.with(&format!("Authorization: Bearer {key}"));
    let root = bearing(ROOT);
    let holding = |grants: Vec<String>| {
        let key = root.ok("POST /keys", json!({ "name": "test", "grants": grants }));
        bearing(key["secret"].as_str().unwrap())
    };
    let token = "1-1.0000000000000001";
    let description: Value = serde_json::from_str(&broker.get("/v1/openapi.json").1).unwrap();
    let mut tried = 0;
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in
            item.as_object().unwrap().iter().filter(|(_, one)| one.is_object())
        {
            let id = if path.contains("/jobs/") { "9-1" } else { "9" };
            let path = path["/v1".len()..].replace("{id}", id).replace(['{', '}'], "");
            let route = format!("{} {path}", method.to_uppercase());
            let body = match operation["operationId"].as_str().unwrap() {
                "enqueue" | "publish" => json!({ "payload": "" }),
                "enqueueBatch" => json!({ "messages": [] }),
                "publishBatch" => json!({ "records": [] }),
                "createTopic" => json!({ "topic": "topic" }),
                "bind" => json!({ "queue": "queue" }),
                "ack" | "nack" | "release" | "deadLetter" => json!({ "token": token }),
                "extend" => json!({ "token": token, "lease_ms": 1 }),
                "backOff" => json!({ "token": token, "hold_ms": 1 }),
                "createSchedule" => json!({ "name": "a", "terms": {} }),
                "updateSchedule" => json!({ "terms": {} }),
                "settle" => json!({ "settlements": [] }),
                "createQueue" => json!({ "queue": "queue" }),
                "tryScript" => json!({ "source": "", "sample": {} }),
                "setConfig" => json!({ "value": "" }),
                "createKey" => json!({ "name": "x" }),
                "addNode" => json!({ "id": 2, "addr": "localhost:1" }),
                _ => json!({}),
            };
            let needs = operation["description"].as_str().unwrap().split('`').skip(1).step_by(2);
            let grants: Vec<_> = needs.map(|it| it.replace("PREFIX", "").to_lowercase()).collect();
            // The summary of a call on one job says that `admin` reaches it too.
            let others = ["admin", "produce", "consume", "config"].into_iter();
            let others = others.skip(usize::from(path.contains("/jobs/")));
            let others =
                others.filter(|kind| !grants[0].starts_with(kind)).map(|kind| format!("{kind}:*"));

            assert!(nobody.refusal(&route, &body).starts_with("401 unauthenticated"), "{route}");
            assert!(
                holding(others.collect()).refusal(&route, &body).starts_with("403 denied"),
                "{route}"
            );
            let (status, answer) = receive(holding(grants).send(&route, &body.to_string()));
            assert!(![401, 403].contains(&status), "{route}: {answer}");
            tried += 1;
        }
    }
    assert!(tried > 30);
}

#[test]
fn revoking_a_key_ends_its_long_poll() {
    let broker = guarded().start();
    let root = Api::of(&broker).with(&format!("Authorization: Bearer {ROOT}"));
    root.ok("POST /queues", json!({ "queue": "jobs" }));
    let key = root.ok("POST /keys", json!({ "name": "worker", "grants": ["consume:jobs"] }));
    let [id, secret] = ["id", "secret"].map(|field| key[field].as_str().unwrap());
    let worker = root.with(&format!("Authorization: Bearer {secret}"));
    let waiting = worker.send("POST /queues/jobs/lease", r#"{"wait_ms": 60000}"#);
    root.wait_for_consumers(1);
    root.call(&format!("DELETE /keys/{id}"));
    assert_eq!(receive(waiting).0, 401);
}

#[test]
fn an_error_names_its_field() {
    let (_broker, api) = start();
    let token = "1-1.0000000000000001";
    let throttles = json!([{ "name": "t", "limits": [{ "count": "x", "window_ms": 1 }] }]);
    let never = json!([{ "name": "t", "limits": [{ "count": 0, "window_ms": 1 }] }]);
    for (route, body, field) in [
        ("/jobs/messages", json!({ "payload": 1 }), "payload: "),
        ("/jobs/messages", json!({ "payload": "", "ttl_ms": 0 }), "ttl_ms: "),
        ("/jobs/messages", json!({ "payload": "", "headers": { "a": 1 } }), "headers.a: "),
        ("/jobs/messages/batch", json!({ "messages": [{ "weight": -1 }] }), "messages[0].weight: "),
        ("/jobs/lease", json!({ "count": 0 }), "count: "),
        ("/jobs/lease", json!({ "wait_ms": 100_000 }), "wait_ms: "),
        ("/jobs/extend", json!({ "token": token, "lease_ms": 0 }), "lease_ms: "),
        (
            "/jobs/settle",
            json!({ "settlements": [{ "action": "nack", "token": token, "delay_ms": "1" }] }),
            "settlements[0].delay_ms: ",
        ),
        (
            "/jobs/settle",
            json!({ "settlements": [{ "action": "ack", "token": token, "error": "" }] }),
            "`error`",
        ),
        ("/jobs/pause", json!({ "key": 1 }), "key: "),
        ("", json!({ "queue": 1 }), "queue: "),
        ("", json!({ "settings": {} }), "`queue`"),
        ("", json!({ "queue": "q", "settings": { "quantum": 0 } }), "quantum: "),
        (
            "",
            json!({ "queue": "q", "settings": { "throttles": throttles } }),
            "settings.throttles[0].limits[0].count: ",
        ),
        (
            "",
            json!({ "queue": "q", "settings": { "throttles": never } }),
            "throttles[0].limits[0].count: ",
        ),
        ("", json!({ "queue": "q", "settings": vec![0; 10_000] }), "8192 values"),
    ] {
        let refusal = api.refusal(&format!("POST /queues{route}"), body);
        assert!(refusal.starts_with("400") && refusal.contains(field), "{field}: {refusal}");
    }
}
