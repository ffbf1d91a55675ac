//! `fila job` and `fila schedule`, and the flags that go with them, as processes.

use felix_fila_harness::{Broker, wait_until};
use serde_json::{Value, json};

use crate::cli_admin::{counts, fail, run, start};
use crate::cli_messages::consume_with;

#[track_caller]
fn json(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("{line} --json"))).unwrap()
}

#[test]
fn a_wait_prints_the_commands_stdout_or_fails_with_the_cause() {
    let broker = start("--max-attempts 1");
    let script = r#"word=$(cat); case $word in bad) exit 3;; big) yes;; *) echo "$word!";; esac"#;
    let worker = consume_with(&broker, "--result --count 3", script).spawn();
    assert_eq!(run(&broker, "enqueue jobs hello --wait"), "hello!\n");
    assert!(
        fail(&broker, "enqueue jobs bad --wait")
            .contains("ended as dead: sh ended with exit status: 3")
    );
    assert!(
        fail(&broker, "enqueue jobs big --wait").contains("a result has at most 1048576 bytes")
    );
    assert_eq!(worker.finish().success(), "");
    assert_eq!(run(&broker, "job list jobs --state dead --json").lines().count(), 2);
}

#[test]
fn a_job_is_rescheduled_and_its_cancel_ends_its_command() {
    let broker = start("");
    let id = run(&broker, "enqueue jobs x --delay 1h --priority -2 --cost 5");
    let job = |verb: &str| format!("job {verb} jobs {id}");
    let report = json(&broker, &job("get"));
    assert_eq!((&report["state"], &report["priority"]), (&json!("delayed"), &json!(-2)));
    assert!(run(&broker, &job("get")).contains("the delay or backoff has not ended"));
    assert!(fail(&broker, &(job("wait") + " --for 10ms")).contains("is still delayed"));
    run(&broker, &(job("reschedule") + " --at 2020-01-01T01:00:00+01:00"));

    let worker = consume_with(&broker, "--count 1", "sleep 600").spawn();
    wait_until("the lease", || counts(&broker) == (0, 1));
    assert!(fail(&broker, &(job("reschedule") + " --delay 1s")).contains("it is running"));
    run(&broker, &job("cancel"));
    worker.finish().success();
    assert_eq!(json(&broker, &job("wait"))["state"], "cancelled");
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn a_schedule_is_found_by_its_name_alone_unless_that_is_ambiguous() {
    let broker = start("");
    run(&broker, "schedule create nightly jobs hello --cron @yearly --tz Asia/Kolkata");
    assert!(run(&broker, "schedule list").contains("-01-01T00:00:00+05:30"));
    run(&broker, "schedule update nightly --payload bye --catch-up none");
    run(&broker, "schedule run nightly");
    assert_eq!(run(&broker, "consume jobs --count 1"), "bye\n");
    assert!(fail(&broker, "schedule update nightly --tz Mars/Olympus").contains("Mars/Olympus"));

    run(&broker, "queue create other");
    run(&broker, "schedule create nightly other --every 1h");
    assert!(fail(&broker, "schedule pause nightly").contains("jobs, other each have"));
    run(&broker, "schedule delete nightly other");
    run(&broker, "schedule pause nightly");
    let all = json(&broker, "schedule list");
    assert_eq!((all.as_array().unwrap().len(), &all[0]["paused"]), (1, &json!(true)));
}
