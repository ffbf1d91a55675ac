//! What packagers and containers rely on in both binaries.

use felix_fila_harness::{Broker, Command, Kind, wait_for};

use crate::BINARIES;

fn health(kind: &Kind, addr: &str, args: &[&str]) -> Command {
    let command = Command::new(BINARIES.join(kind.name)).args(["health"]).args(args);
    command.env(kind.variable(kind.http_key), addr)
}

#[test]
fn health_follows_a_broker_from_ready_to_gone() {
    let felix = (Kind::FELIX, Broker::felix(BINARIES.join("felix")));
    for (kind, broker) in [felix, (Kind::FILA, Broker::fila(BINARIES.join("fila")))] {
        let mut broker = broker.start();
        let addr = format!("0.0.0.0:{}", broker.listener(kind.http_key).unwrap().port());
        assert_eq!(health(kind, &addr, &[]).run().success(), "ready\n");
        let elsewhere = health(kind, &addr, &["--addr", "localhost:1"]).run().failure();
        assert!(elsewhere.contains("--addr is for client commands"), "{elsewhere}");
        broker.kill();
        let gone = health(kind, "127.0.0.1:1", &["--live"]).run().failure();
        assert!(gone.starts_with("error: no answer from 127.0.0.1:1"), "{gone}");
    }
}

#[test]
fn a_node_without_its_peers_is_live_but_not_ready() {
    let node = Broker::fila(BINARIES.join("fila"))
        .env("FILA_CLUSTER_LISTEN_ADDR", "127.0.0.1:0")
        .env("FILA_CLUSTER_PEERS", "1=127.0.0.1:1,2=127.0.0.1:2,3=127.0.0.1:3")
        .spawn();
    let addr = wait_for("its listener", || node.listener(Kind::FILA.http_key)).to_string();
    assert_eq!(health(Kind::FILA, &addr, &["--live"]).run().success(), "live\n");
    let error = health(Kind::FILA, &addr, &[]).run().failure();
    assert!(error.contains("not ready") && error.contains("503"), "{error}");
}

#[test]
fn both_give_their_version_examples_and_completions() {
    for name in ["felix", "fila"] {
        let run = |args: &[&str]| Command::new(BINARIES.join(name)).args(args).run().success();
        assert_eq!(run(&["--version"]), format!("{name} {}\n", env!("CARGO_PKG_VERSION")));
        assert!(run(&["--help"]).contains(&format!("Examples:\n  {name} serve\n")));
        for shell in ["zsh", "fish"] {
            assert!(run(&["completions", shell]).contains("print-config"), "{name} in {shell}");
        }
        let complete = format!(
            "{}\nCOMP_WORDS=({name} se) COMP_CWORD=1; _{name} {name} se {name}; echo $COMPREPLY",
            run(&["completions", "bash"])
        );
        match Command::new("bash").stdin(complete).try_spawn() {
            Ok(bash) => assert_eq!(bash.finish().success(), "serve\n"),
            Err(_) => eprintln!("SKIPPED running the completions: there is no bash"),
        }
    }
}
