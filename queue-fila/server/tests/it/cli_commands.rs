//! What `fila consume -- COMMAND` gives a command, and when it ends one.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use felix_fila::fila::QueueSettings;
use felix_fila_harness::{Process, Signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::cli_admin::{run, start};
use crate::cli_messages::{consume_with, enqueue};
use crate::sdk_support::{self, Proxy, QUEUE, eventually};

/// Starts a grandchild that ignores SIGTERM, and prints its id. Both outlast any test.
const HANG: &str = r#"sh -c 'trap "" TERM; echo "pid $$"; exec sleep 300' & wait"#;

fn grandchild(worker: &Process) -> String {
    wait_for("the command", || {
        Some(worker.stdout().split_once("pid ")?.1.split_once('\n')?.0.to_owned())
    })
}

/// A process that nobody has waited for yet has ended all the same.
fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_command_whose_time_is_up_is_ended_with_its_group_and_nacked() {
    let broker = start("--max-attempts 1 --visibility-timeout 1h");
    enqueue(&broker, "hang\nnext\n");
    let script =
        format!(r#"[ $(cat) = hang ] || exec echo done; trap "echo told" TERM; {HANG}; wait"#);
    let worker = consume_with(&broker, "--max-run-time 3s --count 2", &script).spawn();
    let pid = grandchild(&worker);
    assert!(worker.finish().success().ends_with("told\ndone\n"));
    wait_until("the grandchild is gone", || !is_running(&pid));
    assert!(run(&broker, "queue peek jobs.dlq --json").contains("--max-run-time of 3s"));
}

#[test]
fn a_command_does_not_outlive_a_killed_worker() {
    let broker = start("");
    enqueue(&broker, "a\nb\n");
    let mut worker = consume_with(&broker, "", HANG).spawn();
    let pid = grandchild(&worker);
    assert!(is_running(&pid));
    worker.signal(Signal::KILL);
    wait_until("the grandchild is gone", || !is_running(&pid));

    // Even if the worker dies at the command's first step. Its stdout closes with the last process.
    let killed = consume_with(&broker, "", "kill -9 $PPID; sleep 300; :").run();
    assert_eq!(killed.status.code(), None);
}

#[test]
fn what_a_command_leaves_running_ends_only_if_it_failed() {
    let broker = start("--max-attempts 1");
    enqueue(&broker, "1\n0\n");
    let script = "sleep 300 > /dev/null 2>&1 & echo $!; exit $(cat)";
    let printed = consume_with(&broker, "--count 2", script).run().success();
    let (failed, succeeded) = printed.trim().split_once('\n').unwrap();
    wait_until("the first is gone", || !is_running(failed));
    assert!(is_running(succeeded));
    let pid = rustix::process::Pid::from_raw(succeeded.parse().unwrap()).unwrap();
    rustix::process::kill_process(pid, Signal::KILL).unwrap();
}

#[test]
fn a_deleted_queue_ends_the_command_and_then_the_worker() {
    let broker = start("");
    enqueue(&broker, "a\n");
    let worker = consume_with(&broker, "", HANG).spawn();
    let pid = grandchild(&worker);
    run(&broker, "queue delete jobs");
    let error = worker.finish().failure();
    assert!(error.contains("lease is lost") && error.contains(r#""jobs" was deleted"#), "{error}");
    wait_until("the grandchild is gone", || !is_running(&pid));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_is_killed_when_its_lease_cannot_be_renewed() {
    let (broker, client) = sdk_support::start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    client.enqueue(QUEUE, "").await.unwrap();
    let mut worker = consume_with(&broker, &format!("--addr {addr} --lease 3s"), HANG).spawn();
    let pid = grandchild(&worker);
    proxy.down.store(true, SeqCst);
    proxy.cut();
    eventually(async || (!is_running(&pid)).then_some(())).await;
    worker.wait_for_stderr("was killed, because the lease is lost");
    assert_eq!(worker.exit_status(), None);
}

#[tokio::test]
async fn a_command_gets_the_headers_as_text() {
    let (broker, client) = sdk_support::start(QueueSettings::new()).await;
    let sly = "$(touch ran) `touch ran`; \"é\"\n'";
    let message = client.enqueue(QUEUE, "").header("content-type", sly).header("PATH", "/nowhere");
    message.header("a=b é", "x\0y").await.unwrap();
    let script = r#"printf '%s|' "$FILA_HEADERS" "$FILA_HEADER_CONTENT_TYPE" "$FILA_HEADER_A_B__" \
        "$FILA_HEADER_PATH" "${FILA_HEADER_STALE-unset}"; ls"#;
    let worker = consume_with(&broker, "--count 1", script).env("FILA_HEADER_STALE", "1");
    let printed = worker.run().success();
    let fields: Vec<_> = printed.split('|').collect();
    let all = json!({ "content-type": sly, "PATH": "/nowhere", "a=b é": "x\0y" });
    assert_eq!(serde_json::from_str::<Value>(fields[0]).unwrap(), all);
    assert_eq!(fields[1..], [sly, "x\u{fffd}y", "/nowhere", "unset", "data\n"]);

    // As JSON this is too long for a variable, which must not keep the command from starting.
    client.enqueue(QUEUE, "").header("big", "\u{1}".repeat(60_000)).await.unwrap();
    let script = r#"echo ${#FILA_HEADER_BIG} ${FILA_HEADERS-unset}"#;
    let finished = consume_with(&broker, "--count 1", script).run();
    assert_eq!(finished.success(), "60000 unset\n");
    assert!(finished.stderr.contains("FILA_HEADERS is too long"), "{}", finished.stderr);
}
