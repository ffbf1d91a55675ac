//! `fila topic`, as processes.

use felix_fila_harness::{Broker, wait_for, wait_until};
use serde_json::{Value, json};

use crate::cli_admin::{fail, run, run_json, start};

/// A broker with the queue `jobs` and the topic `orders`, made with `flags`.
fn with_topic(flags: &str) -> Broker {
    let broker = start("");
    run(&broker, &format!("topic create orders {flags}"));
    broker
}

/// Publishes each line, and gives their positions.
#[track_caller]
fn publish(broker: &Broker, flags: &str, lines: &str) -> String {
    let line = format!("topic publish orders {flags}");
    broker.client(line.split_whitespace()).stdin(lines).run().success()
}

/// All that is stored.
#[track_caller]
fn read(broker: &Broker, flags: &str) -> String {
    run(broker, &format!("topic read orders --idle 1ms {flags}"))
}

#[test]
fn a_topic_is_made_changed_listed_and_deleted() {
    let broker = start("");
    let created = broker.client("topic create orders --streams a.* --streams b".split(' ')).run();
    assert_eq!(created.stderr, "created orders, which keeps records for 7days, up to 1GiB\n");
    let settings = || run_json(&broker, "topic inspect orders")["settings"].take();
    run(&broker, "topic update orders --retention 1h --max-bytes 1MiB --on-full drop");
    let (retention_ms, max_bytes) = (3_600_000, 1 << 20);
    assert_eq!(
        settings(),
        json!({ "streams": ["a.*", "b"], "retention_ms": retention_ms, "max_bytes": max_bytes, "on_full": "drop" })
    );
    run(&broker, "topic update orders --streams c.>");
    assert_eq!(settings()["streams"], json!(["c.>"]));
    run(&broker, "topic update orders --no-streams");
    assert_eq!(settings()["streams"], json!([]));

    run(&broker, "topic publish orders one");
    let list = run(&broker, "topic list");
    assert!(list.lines().nth(1).unwrap().starts_with("orders  1  "), "{list}");
    assert_eq!(run_json(&broker, "topic list")[0], run_json(&broker, "topic inspect orders"));
    run(&broker, "topic delete orders");
    assert_eq!(run_json(&broker, "topic list"), json!([]));
}

#[test]
fn a_read_starts_at_a_position_a_time_or_the_newest_records() {
    let broker = with_topic("");
    assert_eq!(publish(&broker, "--stream eu.a", "1\n2\n3\n"), "1\n2\n3\n");
    publish(&broker, "--stream us.a", &"x\n".repeat(200));
    let line = "topic publish orders 4 --stream eu.b --key acme -H a=b --idempotency-key once";
    assert_eq!([run(&broker, line), run(&broker, line)], ["204\n", "204\n"]);

    let mut record = run_json(&broker, "topic read orders --from 204 --count 1");
    assert!(record["time"].take().is_u64());
    assert_eq!(
        record,
        json!({ "position": 204, "stream": "eu.b", "seq": 1, "time": null, "key": "acme",
                "headers": { "a": "b" }, "payload": "4" })
    );
    for (flags, expected) in [
        ("--count 2", "1\n2\n"),
        ("--stream eu.*", "1\n2\n3\n4\n"),
        ("--from 203", "x\n4\n"),
        ("--from latest", ""),
        ("--from 2020-01-01T00:00:00Z --count 1", "1\n"),
        ("--from 2999-01-01T00:00:00Z", ""),
        ("--last 2", "x\n4\n"),
        ("--last 2 --stream eu.a", "2\n3\n"),
        ("--last 3 --stream eu.*", "2\n3\n4\n"),
        ("--last 9 --stream eu.*", "1\n2\n3\n4\n"),
    ] {
        assert_eq!(read(&broker, flags), expected, "{flags}");
    }
}

#[test]
fn a_read_goes_on_with_new_records() {
    let broker = with_topic("");
    publish(&broker, "", "old\n");
    let reader = broker.client("topic read orders --count 2".split(' ')).spawn();
    reader.wait_for_stdout("old");
    publish(&broker, "", "new\n");
    assert_eq!(reader.finish().success(), "old\nnew\n");
}

#[test]
fn a_binding_starts_with_the_next_record_unless_it_is_told_otherwise() {
    let broker = with_topic("");
    run(&broker, "queue create all");
    publish(&broker, "--stream eu", "before\n");
    run(&broker, "topic bind orders jobs --stream eu");
    run(&broker, "topic bind orders all --from earliest");
    publish(&broker, "--stream us", "elsewhere\n");
    publish(&broker, "--stream eu", "after\n");
    assert_eq!(run(&broker, "consume jobs --count 1"), "after\n");
    assert_eq!(run(&broker, "consume all --count 3"), "before\nelsewhere\nafter\n");
    assert!(run(&broker, "queue inspect jobs").contains("fed by         orders"));

    run(&broker, "topic unbind orders jobs");
    let bindings = run_json(&broker, "topic inspect orders")["bindings"].take();
    assert_eq!((bindings.as_array().unwrap().len(), &bindings[0]["queue"]), (1, &json!("all")));
}

#[test]
fn a_full_topic_names_its_binding_or_shows_the_loss_and_the_gap() {
    let broker = with_topic("--max-bytes 4KiB");
    run(&broker, "queue update jobs --max-backlog 1");
    run(&broker, "topic bind orders jobs");
    let line = "x".repeat(1500) + "\n";
    let refused = wait_for("a refusal", || {
        let finished = broker.client(["topic", "publish", "orders"]).stdin(&*line).run();
        (!finished.status.success()).then_some(finished.stderr)
    });
    assert!(refused.contains("line 1: ") && refused.contains("\"jobs\""), "{refused}");
    let binding = || run_json(&broker, "topic inspect orders")["bindings"][0].take();
    assert!(binding()["lag"].as_u64() > Some(0) && binding()["lost"] == 0, "{}", binding());

    run(&broker, "topic update orders --on-full drop");
    wait_until("a loss", || {
        publish(&broker, "", &line);
        binding()["lost"] != 0
    });
    let shown = run(&broker, "topic inspect orders");
    let row = shown.lines().find(|row| row.starts_with("  jobs")).unwrap();
    assert!(shown.contains("LOST") && !row.ends_with(" 0"), "{shown}");

    let lines = read(&broker, "--from 1 --json");
    let mut lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let missed = lines.next().unwrap()["gap"].as_u64().unwrap();
    assert_eq!(lines.next().unwrap()["position"], missed + 1);
    let plain = broker.client("topic read orders --from 1 --count 1".split(' ')).run();
    assert!(plain.stderr.starts_with("gap: missed "), "{}", plain.stderr);
    assert_eq!(plain.success(), line);
}

#[test]
fn a_restore_counts_topics_and_records() {
    let broker = with_topic("");
    publish(&broker, "", "1\n2\n");
    run(&broker, "backup all.bak");
    assert_eq!(
        run(&broker, "restore all.bak --data-dir restored"),
        "restored 1 queue with 0 messages, and 1 topic with 2 records\n"
    );
}

#[test]
fn a_mistake_is_told_its_cause() {
    let broker = with_topic("--streams orders.*");
    for (line, cause) in [
        ("topic create jobs", "jobs"),
        ("topic create other --streams orders.eu", "which topic \"orders\" claims"),
        ("topic create other --max-bytes 1B", "max_bytes"),
        ("topic update orders", "no setting was given"),
        ("topic publish nope x", "nope"),
        ("topic publish jobs x", "jobs"),
        ("topic publish orders x --stream refunds", "must lie within"),
        ("topic publish orders --idempotency-key k", "needs a PAYLOAD"),
        ("topic read orders --from 99", "no such position"),
        ("topic read orders --stream refunds --last 1", "must lie within"),
        ("topic bind orders nope", "nope"),
        ("topic unbind orders jobs", "not bound"),
    ] {
        let error = fail(&broker, line);
        assert!(error.contains(cause), "{line}: {error}");
    }
    let usage = broker.client("topic read orders --from soon".split(' ')).run();
    assert!(usage.stderr.contains("expected earliest, latest, a position"), "{}", usage.stderr);
}
