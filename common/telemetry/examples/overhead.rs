//! Counts the instructions that a broker spends on a message, with telemetry off and on.
//!
//! `overhead BINARY...` takes release builds of `felix` and `fila`, and needs valgrind.
//! `docs/metrics.md` has the method and the results.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use felix_fila_harness::{Broker, BrokerBuilder, Collector};

const ROUNDS: usize = 3;
/// The header of a producer that traces, and did not sample this message.
const UNSAMPLED: &str = "traceparent=00-0123456789abcdef0123456789abcdef-0123456789abcdef-00";

struct System {
    messages: usize,
    /// With a collector, everything is on.
    setup: fn(&Path, Option<&Collector>) -> BrokerBuilder,
    /// Sends this many messages, with these flags, to one receiver.
    pass: fn(&Broker, usize, &[&str]),
}

const FELIX: System = System {
    messages: 500_000,
    setup: |program, collector| {
        Broker::felix(program)
            .env("FELIX_SUB_QUEUE_POLICY", "block")
            .env("FELIX_SUB_LANE_QUEUE_POLICY", "block")
            .env("FELIX_DISABLE_TIMINGS", collector.is_none().to_string())
            .env("FELIX_OTLP_ENDPOINT", collector.map(Collector::endpoint).unwrap_or_default())
    },
    pass: |felix, count, flags| {
        let subscriber = felix.client(["sub", "s", "--count", &count.to_string()]).spawn();
        subscriber.wait_for_stderr("subscribed");
        felix.client(["pub", "s"]).args(flags).stdin(lines(count)).run().success();
        assert_eq!(subscriber.finish().success().lines().count(), count);
    },
};

const FILA: System = System {
    messages: 50_000,
    setup: |program, collector| {
        let endpoint = collector.map(Collector::endpoint).unwrap_or_default();
        Broker::fila(program).env("FILA_TELEMETRY_OTLP_ENDPOINT", endpoint)
    },
    pass: |fila, count, flags| {
        fila.client(["queue", "create", "q"]).run().success();
        fila.client(["enqueue", "q"]).args(flags).stdin(lines(count)).run().success();
        let consume = fila.client(["consume", "q", "--count", &count.to_string()]);
        assert_eq!(consume.run().success().lines().count(), count);
    },
};

fn lines(count: usize) -> String {
    format!("{}\n", "x".repeat(64)).repeat(count)
}

fn main() {
    println!("| Broker | Headers | Off | On | Added |\n|---|---|--:|--:|--:|");
    for binary in std::env::args_os().skip(1).map(PathBuf::from) {
        let name = binary.file_name().unwrap_or_default().to_string_lossy();
        let system = if name.starts_with("felix") { FELIX } else { FILA };
        // Starting and stopping are not a message's cost.
        let fixed = [false, true].map(|on| instructions(&system, &binary, on, 1, &[]));
        for (headers, flags) in [("none", &[][..]), ("`traceparent`", &["-H", UNSAMPLED][..])] {
            let [off, on] = [false, true].map(|on| {
                let mut costs = [(); ROUNDS].map(|()| {
                    let total = instructions(&system, &binary, on, 1 + system.messages, flags);
                    (total - fixed[usize::from(on)]) / system.messages as f64
                });
                costs.sort_by(f64::total_cmp);
                eprintln!("{name}, headers {headers}, on {on}: {costs:.1?}");
                costs[ROUNDS / 2]
            });
            let added = (on / off - 1.0) * 100.0;
            println!("| {name} | {headers} | {off:.1} | {on:.1} | {added:+.1}% |");
        }
    }
}

/// What all of a broker's threads execute in a life that passes `count` messages.
fn instructions(system: &System, binary: &Path, on: bool, count: usize, flags: &[&str]) -> f64 {
    let dir = tempfile::tempdir().unwrap();
    let (wrapper, profile) = (dir.path().join("wrapper"), dir.path().join("profile"));
    std::os::unix::fs::symlink(binary.canonicalize().unwrap(), dir.path().join("binary")).unwrap();
    let script = r#"#!/bin/sh
        here=$(dirname "$0")
        [ "$1" = serve ] || exec "$here/binary" "$@"
        # Unfairly scheduled, a thread that spins for another can keep the processor for a minute.
        exec valgrind --quiet --fair-sched=yes --tool=callgrind \
            --callgrind-out-file="$here/profile" "$here/binary" "$@"
    "#;
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755)).unwrap();

    let collector = on.then(Collector::start);
    let mut broker = (system.setup)(&wrapper, collector.as_ref()).start();
    (system.pass)(&broker, count, flags);
    assert!(broker.terminate().success(), "{}", broker.stderr());
    assert!(collector.is_none_or(|collector| !collector.points().is_empty()), "nothing came");

    let profile = fs::read_to_string(profile).unwrap();
    profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).unwrap()
}
