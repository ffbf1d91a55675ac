//! `fila enqueue` and `fila consume`, as processes.

use std::collections::HashSet;

use felix_fila_harness::{Broker, Command, Signal, wait_until};
use serde_json::{Value, json};

use crate::cli_admin::{counts, fail, run, start};
use crate::sdk_support::closed_port;

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn enqueue(broker: &Broker, lines: impl Into<Vec<u8>>) -> String {
    broker.client(["enqueue", "jobs"]).stdin(lines).run().success()
}

/// Runs `script` in a shell for each message.
pub(crate) fn consume_with(broker: &Broker, flags: &str, script: &str) -> Command {
    broker
        .client(["consume", "jobs"])
        .args(flags.split_whitespace())
        .args(["--", "sh", "-c", script])
}

#[test]
fn lines_come_out_as_they_went_in() {
    let broker = start("");
    let input = b"plain\n\ncr\r\n\xff\xfe\n  \xc3\xa9 \n";
    assert_eq!(enqueue(&broker, input).lines().count(), 5);
    run(&broker, "enqueue jobs -5");
    assert_eq!(broker.client(["consume", "jobs", "--count", "5"]).run().stdout, input);
    assert_eq!(counts(&broker), (1, 0));
    assert_eq!(run(&broker, "consume jobs --count 1"), "-5\n");
    assert_eq!(run(&broker, "consume jobs --idle 100ms"), "");
}

#[test]
fn json_has_the_id_key_attempt_time_headers_and_payload() {
    let broker = start("--backoff 0s --max-attempts 2");
    let once = "enqueue jobs hi --key acme --weight 2 -H a=b=c --ttl 1h --idempotency-key k";
    let id = run(&broker, once);
    assert_eq!(run(&broker, once), id);
    let mut lines = json_lines(&run(&broker, "consume jobs --count 2 --json --nack"));
    assert!(lines[1]["delivered_at"].take().as_u64().unwrap() > 1_700_000_000_000);
    let expected = json!({
        "id": id.trim(), "fairness_key": "acme", "attempt": 2, "delivered_at": null,
        "headers": { "a": "b=c" }, "payload": "hi",
    });
    assert_eq!(lines[1], expected);
    let dead = json_lines(&run(&broker, "consume jobs.dlq --count 1 --json")).remove(0);
    assert_eq!((&dead["cause"]["reason"], &dead["cause"]["attempts"]), (&json!("nack"), &json!(2)));

    enqueue(&broker, b"\xff");
    assert_eq!(
        json_lines(&run(&broker, "consume jobs --count 1 --json"))[0]["payload_base64"],
        "/w=="
    );
}

#[test]
fn an_id_is_printed_as_soon_as_its_line_is_confirmed() {
    let broker = start("");
    let mut producer = broker.client(["enqueue", "jobs"]).spawn();
    let mut consumer = broker.client(["consume", "jobs"]).spawn();
    producer.write_stdin("first\n");
    producer.wait_for_stdout("\n");
    consumer.wait_for_stdout("first\n");
    consumer.signal(Signal::INT);
    assert_eq!(consumer.finish().success(), "first\n");
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn enqueue_stops_at_the_first_failure_and_accounts_for_what_followed() {
    let broker = start("--max-backlog 2");
    let full = broker.client(["enqueue", "jobs"]).stdin("a\nb\nc\nd\n").run();
    assert!(full.failure().starts_with("error: line 3: "), "{}", full.stderr);
    assert_eq!(String::from_utf8_lossy(&full.stdout).lines().count(), 2);

    let script = "function on_enqueue(m) assert(m.payload_size < 2, 'too long') return {} end";
    std::fs::write(broker.setup().dir().join("short.lua"), script).unwrap();
    run(&broker, "queue create short --on-enqueue short.lua --lua-timeout 5s");
    let refused = broker.client(["enqueue", "short"]).stdin("a\nbb\nc\nd\nee\nf\n").run().failure();
    assert!(refused.starts_with("error: line 2: ") && refused.contains("too long"), "{refused}");
    assert!(refused.ends_with("later lines enqueued all the same: 3-4, 6\n"), "{refused}");
    assert!(fail(&broker, "enqueue jobs --idempotency-key k").contains("needs a PAYLOAD"));
}

#[test]
fn every_printed_id_survives_sigkill_and_no_acked_line_returns() {
    let mut broker = start("");
    let lines: Vec<_> =
        (0..100_000).map(|n| format!("line {n} {}\n", "é".repeat(n % 40))).collect();
    let mut producer = broker.client(["enqueue", "jobs", "--timeout", "5s"]).spawn();
    producer.write_stdin(lines[..50_000].concat());
    producer.wait_for_stdout("\n");
    broker.kill();
    let (mut stdin, rest) = (producer.take_stdin(), lines[50_000..].concat());
    std::thread::spawn(move || drop(std::io::Write::write_all(&mut stdin, rest.as_bytes())));
    let producer = producer.finish();
    let ids = String::from_utf8_lossy(&producer.stdout).into_owned();
    let next_line = format!("error: line {}: ", ids.lines().count() + 1);
    assert!(producer.failure().starts_with(&next_line), "{}", producer.stderr);

    broker.restart();
    let stored = counts(&broker).0 as usize;
    let consumed = json_lines(&run(&broker, &format!("consume jobs --json --count {stored}")));
    assert!(stored >= ids.lines().count());
    assert!(ids.lines().zip(&consumed).all(|(id, message)| message["id"] == id));
    assert!(
        consumed.iter().zip(&lines).all(|(one, line)| one["payload"] == line[..line.len() - 1])
    );

    broker.restart();
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn enqueue_and_consume_ride_out_a_restart() {
    let mut broker = start("");
    let lines: Vec<_> = (0..100_000).map(|n| format!("{n}\n")).collect();
    let consumer = broker.client(["consume", "jobs", "--count", "100000"]).spawn();
    let mut producer = broker.client(["enqueue", "jobs"]).spawn();
    producer.write_stdin(lines[..50_000].concat());
    consumer.wait_for_stdout("\n");
    broker.restart();
    producer.write_stdin(lines[50_000..].concat());
    assert_eq!(producer.finish().success().lines().collect::<HashSet<_>>().len(), 100_000);
    assert_eq!(consumer.finish().success().lines().collect::<HashSet<_>>().len(), 100_000);
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn what_could_not_be_written_is_not_acked() {
    let broker = start("");
    enqueue(&broker, "a\nb\n");
    let shell = |script: &str| {
        let command = Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_fila")]);
        command.env("FILA_ADDR", broker.addr().to_string()).dir(broker.setup().dir()).run()
    };
    assert!(shell("$0 consume jobs > /dev/full").failure().contains("cannot write to stdout"));
    let closed_pipe = shell("mkfifo p; exec 3<>p 4>p 3<&-; $0 consume jobs >&4");
    assert_eq!((closed_pipe.success().as_str(), closed_pipe.stderr.as_str()), ("", ""));
    let lines = json_lines(&run(&broker, "consume jobs --count 2 --json"));
    assert!(lines.iter().all(|line| line["attempt"] == 1), "{lines:?}");
}

#[test]
fn a_commands_exit_status_acks_or_nacks() {
    let broker = start("--backoff 0s --max-attempts 2");
    let good = run(&broker, "enqueue jobs good --key acme");
    let script =
        r#"p=$(cat); echo "$p $FILA_MESSAGE_ID $FILA_ATTEMPT $FILA_FAIRNESS_KEY"; [ $p = good ]"#;
    let printed = consume_with(&broker, "--count 1", script).run().success();
    assert_eq!(printed, format!("good {} 1 acme\n", good.trim()));

    run(&broker, "enqueue jobs bad");
    assert!(fail(&broker, "consume jobs -- no-such-program").contains("no-such-program"));
    assert_eq!(consume_with(&broker, "--count 2", script).run().success().lines().count(), 2);
    assert!(run(&broker, "queue peek jobs.dlq").contains("sh ended with exit status: 1"));

    enqueue(&broker, vec![b'x'; 1 << 20]);
    consume_with(&broker, "--count 1", "true").run().success();
    assert_eq!(consume_with(&broker, "--idle 100ms", "echo ran").run().success(), "");
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn sigterm_lets_a_running_command_finish_past_its_lease() {
    let broker = start("");
    enqueue(&broker, "a\nb\n");
    let script = "echo started; sleep 4; echo finished";
    let mut consumer = consume_with(&broker, "--lease 3s", script).spawn();
    consumer.wait_for_stdout("started");
    consumer.signal(Signal::TERM);
    assert_eq!(consumer.finish().success(), "started\nfinished\n");
    let left = json_lines(&run(&broker, "consume jobs --count 1 --json")).remove(0);
    assert_eq!((&left["payload"], &left["attempt"]), (&json!("b"), &json!(1)));
}

#[test]
fn a_consumer_whose_broker_is_gone_says_so_and_can_still_be_stopped() {
    let mut broker = start("");
    enqueue(&broker, "a\n");
    let mut consumer = broker.client(["consume", "jobs"]).spawn();
    wait_until("the message is acked", || counts(&broker) == (0, 0));
    assert!(broker.terminate().success());
    consumer.wait_for_stderr("the connection to Fila was lost");
    consumer.signal(Signal::TERM);
    assert_eq!(consumer.finish().success(), "a\n");
}

#[test]
fn a_consumers_throttle_is_declared() {
    let broker = start("");
    enqueue(&broker, "a\nb\nc\n");
    let consumer = broker.client(["consume", "jobs", "--throttle", "api=2/1h,by=key"]).spawn();
    consumer.wait_for_stdout("b\n");
    wait_until("the third message is held", || {
        json_lines(&run(&broker, "throttle inspect api --json"))[0]["waiting"] == 1
    });
    assert!(run(&broker, "throttle inspect api").contains("2/1h"));
    assert!(run(&broker, "queue inspect jobs").contains("1 message: the throttle api has no room"));
    assert_eq!(consumer.stdout(), "a\nb\n");
}

#[tokio::test]
async fn an_unknown_queue_and_an_unreachable_broker_each_get_one_clear_line() {
    let (broker, (_socket, closed)) = (start(""), closed_port());
    for command in ["enqueue nope hi", "consume nope", "consume nope -- true", "queue inspect nope"]
    {
        assert!(fail(&broker, command).contains("nope"));
        let unreachable = fail(&broker, &format!("--addr {closed} {command}"));
        assert!(unreachable.contains(&format!("cannot reach Fila at {closed}")), "{unreachable}");
        assert!(unreachable.contains("--addr"));
    }
    let http = broker.listener("http.listen_addr").unwrap();
    assert!(fail(&broker, &format!("queue list --addr {http}")).contains("--addr"));
    run(&broker, "enqueue jobs still-serving");
}
