//! The admin routes, and the figures that the dashboard draws.

use super::*;

#[test]
fn a_queue_is_changed_paused_peeked_purged_and_deleted() {
    let (_broker, api) = start();
    api.ok(
        "PATCH /queues/jobs",
        json!({ "settings": { "quantum": 7 }, "unset": ["max_attempts"] }),
    );
    let settings = api.call("GET /queues/jobs")["settings"].take();
    assert_eq!([&settings["quantum"], &settings["max_attempts"]], [7, 5]);

    for (payload, key) in [("1", "a b"), ("2", "7"), ("3", "a b"), ("4", "a b")] {
        api.enqueue(payload, key);
    }
    let page = api.call("GET /queues/jobs/messages?key=a%20b&count=2");
    assert_eq!(column(&page["items"], "payload"), json!(["1", "3"]));
    let rest =
        api.call(&format!("GET /queues/jobs/messages?after={}", page["next"].as_str().unwrap()));
    assert_eq!(column(&rest["items"], "payload"), json!(["4"]));
    assert_eq!(
        column(&api.call("GET /queues/jobs/messages?key=7")["items"], "payload"),
        json!(["2"])
    );

    api.call("POST /queues/jobs/pause");
    assert_eq!(api.call("POST /queues/jobs/lease")["messages"], json!([]));
    assert_eq!(api.call("GET /queues")["items"][0]["held_by"][0]["reason"], "paused");
    api.call("POST /queues/jobs/resume");
    assert_eq!(api.ok("POST /queues/jobs/purge", json!({ "key": "a b" })), json!({ "purged": 3 }));
    assert_eq!(api.lease()["payload"], "2");
    api.call("DELETE /queues/jobs");
    assert_eq!(api.call("GET /queues")["items"], json!([]));
}

#[test]
fn a_key_without_a_backlog_shows_its_share_of_deliveries() {
    let (_broker, api) = start();
    for key in ["noisy", "noisy", "quiet", "noisy", "noisy"] {
        api.enqueue("work", key);
    }
    let leased = api.ok("POST /queues/jobs/lease", json!({ "count": 5 }));
    let quiet =
        leased["messages"].as_array().unwrap().iter().find(|one| one["fairness_key"] == "quiet");
    api.ok("POST /queues/jobs/ack", json!({ "token": quiet.unwrap()["token"] }));
    let queue = api.call("GET /queues/jobs");
    assert_eq!(column(&queue["largest_keys"], "key"), json!(["noisy"]));
    assert_eq!(column(&queue["busiest_keys"], "recent_deliveries"), json!([4, 1]));
    assert_eq!(column(&queue["busiest_keys"], "in_flight"), json!([4, 0]));
    assert_eq!(queue["recent_deliveries"], 5);
}

#[test]
fn throttles_are_listed_in_pages_with_what_they_hold() {
    let (_broker, api) = start();
    let throttle =
        |name: String| json!({ "name": name, "limits": [{ "count": 1, "window_ms": 3_600_000 }] });
    for queue in 0..7 {
        let throttles: Vec<_> = (0..15).map(|n| throttle(format!("t{queue}.{n:02}"))).collect();
        api.ok(
            "POST /queues",
            json!({ "queue": format!("q{queue}"), "settings": { "throttles": throttles } }),
        );
    }
    api.ok("PATCH /queues/jobs", json!({ "settings": { "throttles": [throttle("smtp".into())] } }));
    api.enqueue("first", "acme");
    api.enqueue("second", "acme");
    api.lease();
    let _waiting = api.send("POST /queues/jobs/lease", r#"{"wait_ms": 60000}"#);
    wait_until("a held message", || api.call("GET /throttles/smtp")["waiting"] == 1);

    let page = api.call("GET /throttles");
    assert_eq!(
        (&page["items"][0]["buckets_at_limit"], &page["next"]),
        (&json!(1), &json!("t6.08"))
    );
    let rest = api.call("GET /throttles?after=t6.08");
    assert_eq!((rest["items"].as_array().unwrap().len(), &rest["next"]), (6, &Value::Null));
}

#[test]
fn the_runtime_store_takes_any_key() {
    let (_broker, api) = start();
    api.ok("PUT /config/plan/a%20b%3F", json!({ "value": "gold" }));
    api.ok("PUT /config/other", json!({ "value": "" }));
    assert_eq!(api.call("GET /config/plan%2Fa%20b%3F"), json!({ "value": "gold" }));
    assert_eq!(
        api.call("GET /config?prefix=plan")["items"],
        json!([{ "key": "plan/a b?", "value": "gold" }])
    );
    assert_eq!(api.call("DELETE /config/other"), json!({ "existed": true }));
    assert!(api.refusal("GET /config/other", "").starts_with("404 not_found"));
    assert_eq!(column(&api.call("GET /config")["items"], "value"), json!(["gold"]));
}
