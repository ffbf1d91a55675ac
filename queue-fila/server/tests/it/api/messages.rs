//! Enqueuing, leasing and settling.

use super::*;

#[test]
fn a_message_keeps_its_fields_from_enqueue_to_ack() {
    let (_broker, api) = start();
    let message = json!({
        "payload": "héllo\n", "headers": { "to": "a@example.com" }, "fairness_key": "acme",
        "weight": 3, "ttl_ms": 3_600_000, "idempotency_key": "once",
    });
    let first = api.ok("POST /queues/jobs/messages", message.clone());
    let again = api.ok("POST /queues/jobs/messages", message.clone());
    assert_eq!(
        (&first["duplicate"], again),
        (&json!(false), json!({ "id": first["id"], "duplicate": true }))
    );
    assert_eq!(api.call("GET /queues/jobs")["largest_keys"][0]["weight"], 3);

    let (peeked, leased) = (api.call("GET /queues/jobs/messages")["items"][0].take(), api.lease());
    for field in ["payload", "headers", "fairness_key"] {
        assert_eq!((&leased[field], &peeked[field]), (&message[field], &message[field]));
    }
    let [born, dies] = ["enqueued_at", "expires_at"].map(|field| peeked[field].as_u64().unwrap());
    assert_eq!((dies - born) / 1000, 3600);
    assert_eq!((&leased["id"], &leased["attempt"]), (&first["id"], &json!(1)));
    for _ in 0..2 {
        api.ok("POST /queues/jobs/ack", json!({ "token": leased["token"] }));
    }
    assert_eq!(api.call("GET /queues/jobs/messages"), json!({ "items": [], "next": null }));
    assert_eq!(api.call("POST /queues/jobs/lease"), json!({ "messages": [] }));
}

#[test]
fn bytes_cross_between_the_two_protocols() {
    let (broker, api) = start();
    api.ok("POST /queues/jobs/messages", json!({ "payload_base64": "/wA=" }));
    let leased = api.lease();
    assert_eq!((leased.get("payload"), &leased["payload_base64"]), (None, &json!("/wA=")));
    api.ok("POST /queues/jobs/release", json!({ "token": leased["token"] }));
    let line = broker.client(["consume", "jobs", "--count", "1", "--json"]).run().success();
    let line: Value = serde_json::from_str(&line).unwrap();
    assert_eq!((&line["payload_base64"], &line["attempt"]), (&json!("/wA="), &json!(1)));
}

#[test]
fn failed_attempts_end_in_the_dead_letter_queue_and_are_redriven() {
    let (_broker, api) = start();
    api.enqueue("work", "acme");
    let first = api.lease();
    api.ok("POST /queues/jobs/extend", json!({ "token": first["token"], "lease_ms": 1 }));
    let second = api.lease();
    assert_eq!(second["attempt"], 2);
    let stale = api.refusal("POST /queues/jobs/ack", json!({ "token": first["token"] }));
    assert!(stale.starts_with("409 lease_lost"), "{stale}");
    api.ok("POST /queues/jobs/nack", json!({ "token": second["token"], "error": "no route" }));

    assert_eq!(api.call("GET /queues/jobs.dlq/messages")["items"][0]["cause"]["error"], "no route");
    assert_eq!(api.call("POST /queues/jobs.dlq/redrive"), json!({ "redriven": 1 }));
    let third = api.lease();
    assert_eq!((&third["id"], &third["attempt"]), (&first["id"], &json!(1)));
    api.ok("POST /queues/jobs/ack", json!({ "token": third["token"] }));
    let mut totals = api.call("GET /queues")["items"][0]["totals"].take();
    assert!(totals["since"].take().as_u64() <= first["enqueued_at"].as_u64());
    let expected = json!({
        "since": null, "enqueued": 1, "delivered": 3, "acked": 1, "nacked": 1, "expired": 1,
        "dead_lettered": 1,
    });
    assert_eq!(totals, expected);
}

#[test]
fn each_entry_of_a_batch_succeeds_or_fails_by_itself() {
    let (_broker, api) = start();
    api.ok("PATCH /queues/jobs", json!({ "settings": { "max_backlog": 2 } }));
    let messages = ["a", "b", "c"].map(|payload| json!({ "payload": payload }));
    let sent = api.ok("POST /queues/jobs/messages/batch", json!({ "messages": messages }));
    assert_eq!(
        (&sent["failed"], &sent["results"][2]["error"]["code"]),
        (&json!(1), &json!("backlog_full"))
    );

    let leased = api.ok("POST /queues/jobs/lease", json!({ "count": 10, "lease_ms": 600_000 }));
    assert_eq!(column(&leased["messages"], "payload"), json!(["a", "b"]));
    assert_eq!(leased["messages"][0]["lease_ms"], 600_000);
    let tokens = column(&leased["messages"], "token");
    let settlements = json!([
        { "action": "ack", "token": tokens[0] },
        { "action": "nack", "token": tokens[1], "delay_ms": 3_600_000 },
        { "action": "extend", "token": tokens[1], "lease_ms": 1000 },
    ]);
    let settled = api.ok("POST /queues/jobs/settle", json!({ "settlements": settlements }));
    assert_eq!(
        column(&column(&settled["results"], "error"), "code"),
        json!([null, null, "lease_lost"])
    );
    let queue = api.call("GET /queues/jobs");
    assert_eq!([&queue["depth"], &queue["delayed"], &queue["in_flight"]], [1, 1, 0]);
}

#[test]
fn a_long_poll_ends_with_a_message_and_an_abandoned_one_costs_no_attempt() {
    let (_broker, api) = start();
    let poll = || api.send("POST /queues/jobs/lease", r#"{"wait_ms": 60000, "count": 5}"#);
    let abandoned = poll();
    api.wait_for_consumers(1);
    drop(abandoned);
    api.wait_for_consumers(0);

    let waiting = poll();
    api.wait_for_consumers(1);
    api.enqueue("work", "acme");
    assert_eq!(column(&receive(waiting).1["messages"], "attempt"), json!([1]));
}

#[test]
fn a_stopping_server_ends_its_long_polls() {
    let (mut broker, api) = start();
    let waiting = api.send("POST /queues/jobs/lease", r#"{"wait_ms": 60000}"#);
    api.wait_for_consumers(1);
    assert!(broker.terminate().success());
    let (status, answer) = receive(waiting);
    assert_eq!((status, &answer["error"]["code"]), (503, &json!("unavailable")));
}

#[test]
fn the_largest_payload_goes_through() {
    let (_broker, api) = start();
    let payload = "x".repeat(8 << 20);
    api.enqueue(&payload, "acme");
    assert!(api.lease()["payload"] == payload);
    let over = api.refusal("POST /queues/jobs/messages", json!({ "payload": payload + "x" }));
    assert!(over.starts_with("400 invalid") && over.contains("8388608"), "{over}");
}

#[test]
fn workers_that_poll_count_as_consumers() {
    let (_broker, api) = start();
    (0..5).for_each(|_| drop(api.enqueue("job", "acme")));
    let inspect = || {
        let report = api.call("GET /queues/jobs");
        (report["consumers"].as_u64().unwrap(), column(&report["held_by"], "reason"))
    };
    assert_eq!(inspect(), (0, json!(["no_consumer"])));
    (0..3).for_each(|_| drop(api.lease()));
    assert_eq!(inspect(), (3, json!(["no_credit"])));
}

#[test]
fn a_poll_past_the_memory_for_them_gets_only_what_is_at_hand() {
    let (limit, size) = crate::memory::LIMIT;
    let broker = Broker::fila(env!("CARGO_BIN_EXE_fila")).env(limit, size).start();
    let api = Api::of(&broker);
    for queue in ["jobs", "other"] {
        api.ok("POST /queues", json!({ "queue": queue }));
    }
    let wait = json!({ "wait_ms": 60_000 });
    let _polls =
        Vec::from_iter((0..128).map(|_| api.send("POST /queues/jobs/lease", &wait.to_string())));
    api.wait_for_consumers(128);
    assert!(api.refusal("POST /queues/other/lease", &wait).starts_with("429 limit"));
    api.ok("POST /queues/other/messages", json!({ "payload": "at hand" }));
    assert_eq!(api.ok("POST /queues/other/lease", wait)["messages"][0]["payload"], "at hand");
}
