//! `dev-cluster` as a user runs it.
//!
//! The brokers inherit its stdout, and a wait lasts until that is closed. So every test that sees
//! it exit also shows that it left no broker behind.

use std::net::TcpListener;

use felix_fila_harness::{Command, Process, Signal, http_get, metric, wait_until};

use crate::{BINARIES, XTASK};

const PORTS: [&str; 6] = [
    "--felix-port",
    "--felix-metrics-port",
    "--felix-http-port",
    "--fila-port",
    "--fila-http-port",
    "--fila-cluster-port",
];

/// On free ports, but for the flags in `args`.
fn dev_cluster(args: &[&str]) -> Command {
    let free = PORTS.iter().filter(|flag| !args.contains(flag)).flat_map(|&flag| [flag, "0"]);
    Command::new(XTASK).args(["dev-cluster", "--binaries"]).args([&*BINARIES]).args(free).args(args)
}

fn running(command: Command) -> Process {
    let cluster = command.spawn();
    cluster.wait_for_stdout("Ctrl-C stops");
    cluster
}

#[test]
fn exit_stops_after_a_round_trip_through_each_broker() {
    let run = dev_cluster(&["--single", "--exit"]).env("RUST_LOG", "error").run();
    assert_eq!(run.success().matches("/metrics").count(), 2);
    for line in ["felix | ", "fila  | ", "felix: round trip ok", "fila: round trip ok"] {
        assert!(run.stderr.contains(line), "{}", run.stderr);
    }
}

#[test]
fn the_printed_commands_work_and_an_interrupt_stops_everything() {
    let dir = tempfile::TempDir::with_prefix("it's $a dir").unwrap();
    let mut cluster = running(dev_cluster(&["--dir", dir.path().to_str().unwrap()]));
    let guide = cluster.stdout();
    let script: Vec<_> = guide.lines().filter(|line| line.starts_with("  ")).collect();
    let printed = Command::new("sh").args(["-ec", &script.join("\n")]).run().success();
    assert!(printed.contains("1.08\n") && printed.ends_with("welcome\n"), "{printed}");

    cluster.signal(Signal::INT);
    assert!(cluster.wait().success());
}

#[test]
fn the_demo_has_a_backlog_a_busy_throttle_dead_letters_and_a_topic() {
    let mut cluster = running(dev_cluster(&["--single", "--demo"]));
    let guide = cluster.stdout();
    for receiver in ["a Felix subscriber", "the queue billing", "the queue mail"] {
        assert!(guide.contains(&format!("{receiver} got it")), "{guide}");
    }
    let url = guide.lines().find(|line| line.starts_with("fila")).unwrap().split("//").last();
    let addr = url.unwrap().split('/').next().unwrap().parse().unwrap();
    for series in [
        r#"fila_queue_depth{queue="reports"}"#,
        r#"fila_messages_acked_total{queue="newsletter"}"#,
        r#"fila_throttle_limited_total{throttle="smtp"}"#,
        r#"fila_queue_depth{queue="webhooks.dlq"}"#,
        r#"fila_topic_published_total{topic="orders"}"#,
    ] {
        wait_until(series, || metric(&http_get(addr, "/metrics").unwrap().1, series) > Some(0.0));
    }
    cluster.signal(Signal::INT);
    assert!(cluster.wait().success());
}

#[test]
fn a_port_in_use_is_named_with_the_flag_that_moves_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_eq!(
        dev_cluster(&["--fila-port", &port]).run().failure(),
        format!("error: TCP port {port} is in use: move it with --fila-port PORT\n")
    );
}

#[test]
fn a_broker_that_cannot_start_is_reported_with_its_own_words() {
    let log = dev_cluster(&["--single"]).env("FELIX_PUB_QUEUE_DEPTH", "many").run().failure();
    assert!(log.contains("felix | error: FELIX_PUB_QUEUE_DEPTH"), "{log}");
    assert!(log.contains("error: felix stopped unexpectedly"), "{log}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_broker_that_dies_takes_the_cluster_down() {
    use rustix::process::{Pid, kill_process};

    let cluster = running(dev_cluster(&["--single"]));
    let is_child = |stat: &String| stat.split(' ').nth(3) == Some(&cluster.pid().to_string());
    let stat = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("stat")).ok())
        .find(|stat| stat.contains(" (fila) ") && is_child(stat))
        .unwrap();
    let pid = Pid::from_raw(stat.split(' ').next().unwrap().parse().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();

    let log = cluster.finish().failure();
    assert!(log.contains("error: fila stopped unexpectedly (signal: 9"), "{log}");
}
