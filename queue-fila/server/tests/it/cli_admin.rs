//! The commands that manage a broker, as processes.

use felix_fila_harness::{Broker, Command};
use serde_json::{Value, json};

const BY_TENANT: &str = "function on_enqueue(msg)
  local region = fila.get('routing.region') or 'us'
  return { fairness_key = msg.headers['tenant'] .. ':' .. region, weight = msg.payload_size }
end
";

/// A broker with the queue `jobs`, made with `flags`.
pub(crate) fn start(flags: &str) -> Broker {
    let broker =
        Broker::fila(env!("CARGO_BIN_EXE_fila")).env("FILA_LUA_DEFAULT_TIMEOUT", "5s").start();
    run(&broker, &format!("queue create jobs {flags}"));
    broker
}

/// The stdout of a command that succeeds.
#[track_caller]
pub(crate) fn run(broker: &Broker, line: &str) -> String {
    broker.client(line.split_whitespace()).run().success()
}

/// The one line on stderr of a command that fails and prints nothing.
#[track_caller]
pub(crate) fn fail(broker: &Broker, line: &str) -> String {
    let finished = broker.client(line.split_whitespace()).run();
    let error = finished.failure();
    assert_eq!((finished.stdout.len(), error.lines().count()), (0, 1), "{error}");
    error
}

#[track_caller]
pub(crate) fn run_json(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("{line} --json"))).unwrap()
}

/// How many messages of `jobs` are waiting, and how many are leased.
pub(crate) fn counts(broker: &Broker) -> (u64, u64) {
    let queue = run_json(broker, "queue inspect jobs");
    (queue["depth"].as_u64().unwrap(), queue["in_flight"].as_u64().unwrap())
}

fn write(broker: &Broker, name: &str, contents: impl AsRef<[u8]>) {
    std::fs::write(broker.setup().dir().join(name), contents).unwrap();
}

#[test]
fn each_flag_sets_its_setting_and_can_be_unset() {
    let broker = start("");
    let on_failure = "function on_failure(msg) return { action = 'dlq' } end";
    write(&broker, "in.lua", BY_TENANT);
    write(&broker, "out.lua", on_failure);
    let flags = "--visibility-timeout 1s --quantum 2 --max-attempts 3 --backoff 4s --max-backoff 5s \
        --ttl 6s --on-expiry delete --dedup-window 7s --max-in-flight-per-key 8 \
        --max-backlog-per-key 9 --max-backlog 10 --on-enqueue in.lua --on-failure out.lua \
        --retention 11s --dead-letter-queue dead --share-by time --keep-results 12s \
        --lua-timeout 2s --lua-memory 2MB --throttle t=1/1m,by=header:h,skip-missing,cost";
    run(&broker, "queue create dead");
    run(&broker, &format!("queue create all --order-by key {flags}"));
    let mut expected = json!({
        "visibility_timeout_ms": 1000, "quantum": 2, "max_attempts": 3, "backoff_ms": 4000,
        "max_backoff_ms": 5000, "ttl_ms": 6000, "on_expiry": "delete", "dedup_window_ms": 7000,
        "max_in_flight_per_key": 8, "max_backlog_per_key": 9, "max_backlog": 10, "order_by": "key",
        "on_enqueue": BY_TENANT, "on_failure": on_failure,
        "retention_ms": 11_000, "dead_letter_queue": "dead", "share_by": "time",
        "keep_results_ms": 12_000,
        "lua_timeout_ms": 2000, "lua_memory_bytes": 2_000_000,
        "throttles": [{
            "name": "t", "limits": [{ "count": 1, "window_ms": 60_000 }],
            "by": ["header:h"], "skip_missing": true, "cost": true,
        }],
    });
    let settings = |queue| run_json(&broker, &format!("queue inspect {queue}"))["settings"].take();
    assert_eq!(settings("all"), expected);
    assert!(run(&broker, "queue inspect all").contains("t=1/1m,by=header:h,skip-missing"));

    let defaults = settings("jobs");
    run(&broker, &format!("queue update jobs {flags}"));
    expected["order_by"] = Value::Null;
    assert_eq!(settings("jobs"), expected);
    let names: Vec<_> =
        flags.split_whitespace().filter_map(|word| word.strip_prefix("--")).collect();
    run(&broker, &format!("queue update jobs --unset {}", names.join(",")));
    assert_eq!(settings("jobs"), defaults);
    assert!(fail(&broker, "queue update jobs").contains("no setting was given"));
}

#[test]
fn queues_are_listed_and_deleted() {
    let broker = start("");
    run(&broker, "queue create emails");
    run(&broker, "enqueue emails hi");
    assert!(fail(&broker, "queue create emails").contains("exists"));
    assert!(fail(&broker, "queue create ../x").contains("not a queue name"));
    let listed = run(&broker, "queue list");
    let starts = listed.lines().map(|row| row.split_whitespace().take(2).collect::<String>());
    assert!(starts.eq(["NAMEDEPTH", "emails1", "jobs0"]), "{listed}");
    run(&broker, "queue delete emails");
    assert_eq!(run_json(&broker, "queue list")[0]["name"], "jobs");
    assert!(fail(&broker, "queue delete emails").contains("emails"));
}

#[test]
fn inspect_says_what_holds_messages_back() {
    let broker = start("");
    run(&broker, "enqueue jobs a --key acme");
    run(&broker, "enqueue jobs b --key \x1b[2J --delay 1h");
    let inspect = || run(&broker, "queue inspect jobs");
    for expected in ["no consumer is connected", "1 message: the delay", "acme", "\\u{1b}[2J"] {
        assert!(inspect().contains(expected), "{}", inspect());
    }
    for (key, expected) in [("", "the queue is paused"), ("--key acme", "the key is paused")] {
        run(&broker, &format!("queue pause jobs {key}"));
        assert!(inspect().contains(expected), "{}", inspect());
        assert_eq!(run(&broker, "consume jobs --idle 100ms"), "");
        run(&broker, &format!("queue resume jobs {key}"));
    }
    assert_eq!(run(&broker, "consume jobs --count 1"), "a\n");
}

#[test]
fn dead_letters_are_peeked_redriven_and_purged() {
    let broker = start("--max-attempts 1");
    for key in ["a", "b"] {
        broker
            .client(["enqueue", "jobs", "--key", key, "-H", "h=v"])
            .stdin("1\n2\n3\n")
            .run()
            .success();
    }
    run(&broker, "consume jobs --count 6 --nack");
    assert_eq!(run(&broker, "queue peek jobs.dlq").matches("nack").count(), 12);
    let first = run_json(&broker, "queue peek jobs.dlq --key b --count 1");
    assert_eq!((&first["payload"], &first["headers"]), (&json!("1"), &json!({ "h": "v" })));

    assert!(fail(&broker, "redrive jobs").contains(".dlq"));
    assert_eq!(run(&broker, "redrive jobs.dlq --key b --count 2"), "redrove 2 messages\n");
    assert_eq!(run(&broker, "redrive jobs.dlq"), "redrove 4 messages\n");
    assert_eq!(run(&broker, "queue purge jobs --key a"), "purged 3 messages\n");
    assert_eq!(run(&broker, "queue purge jobs"), "purged 3 messages\n");
}

#[test]
fn the_runtime_store_is_set_read_listed_and_cleared() {
    let broker = start("");
    run(&broker, "config set routing.region eu");
    run(&broker, "config set other -1");
    assert_eq!(run(&broker, "config get other"), "-1\n");
    assert_eq!(run_json(&broker, "config list routing."), json!({ "routing.region": "eu" }));
    assert_eq!(run(&broker, "config list").lines().count(), 3);
    run(&broker, "config delete other");
    assert!(fail(&broker, "config get other").contains("not set"));
}

#[test]
fn a_script_is_tried_however_it_was_saved() {
    let broker = start("");
    run(&broker, "config set routing.region eu");
    let windows = format!("\u{feff}{}", BY_TENANT.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [BY_TENANT.into(), windows.into_bytes(), utf16] {
        write(&broker, "hook.lua", bytes);
        let trial = run_json(&broker, "script try hook.lua -H tenant=acme --payload-size 7");
        assert_eq!(
            trial,
            json!({ "fairness_key": "acme:eu", "weight": 7, "cost": null, "attributes": {} })
        );
        let error = fail(&broker, "script try hook.lua");
        assert!(error.contains("hook.lua") && error.contains('3'), "{error}");
    }
    assert!(fail(&broker, "script try missing.lua").contains("cannot read missing.lua"));

    let script = "function on_failure(m) return m.error == 'fatal' and { action = 'dlq' } \
        or { action = 'retry', delay_ms = m.attempts * 1000 } end";
    write(&broker, "failure.lua", script);
    assert!(
        run(&broker, "script try failure.lua --hook on_failure --attempts 3").contains("in 3s")
    );
    assert_eq!(run_json(&broker, "script try failure.lua --error fatal")["action"], "dlq");
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn bench_counts_whole_lifecycles_and_leaves_no_queue_behind() {
    let broker = start("");
    let report = run_json(&broker, "bench --duration 1s --size 100B --in-flight 8");
    assert!(report["messages"].as_u64().unwrap() >= 8, "{report}");
    assert_eq!(run_json(&broker, "queue list").as_array().unwrap().len(), 1);
}

#[test]
fn help_version_and_completions_need_no_broker() {
    let fila = |line: &str| Command::new(env!("CARGO_BIN_EXE_fila")).args(line.split(' ')).run();
    assert_eq!(fila("--version").success(), format!("fila {}\n", env!("CARGO_PKG_VERSION")));
    assert!(fila("consume --help").success().contains("Examples:"));
    assert!(fila("completions bash").success().contains("--visibility-timeout"));
    assert!(!fila("serve --help").success().contains("--addr"));
    assert!(fila("serve --check --addr 127.0.0.1:1").failure().contains("server.listen_addr"));
}
