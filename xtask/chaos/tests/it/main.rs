//! The command line, as far as it goes without namespaces.

use felix_fila_harness::Command;

fn chaos() -> Command {
    Command::new(env!("CARGO_BIN_EXE_xtask-chaos"))
}

#[test]
fn a_bad_history_fails_the_command_and_names_the_rule() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let history = r#"
        {"format":1,"plan":{"case":"random","seed":7,"seconds":60,"felix":false,"moves":false}}
        {"start":1,"end":2,"event":{"enqueue":{"queue":"q","number":1,"id":[1,1],"outcome":"done"}}}
        {"start":3,"end":3,"event":{"drained":{"left":0}}}"#;
    std::fs::write(&file, history).unwrap();
    let finished = chaos().args(["--check"]).args([file.path()]).run();
    finished.failure();
    let report = String::from_utf8_lossy(&finished.stdout);
    assert!(report.starts_with("FAILED random seed 7") && report.contains("Lost:"), "{report}");
}

#[test]
fn options_that_cannot_make_a_run_are_refused() {
    for (line, why) in [
        ("--duration 1s", "from 10s to 1h"),
        ("--jobs 0", "--jobs"),
        ("--case felix-failover --no-felix", "needs Felix"),
        ("--binaries /nonexistent", "has no `fila`"),
    ] {
        let error = chaos().args(line.split(' ')).run().failure();
        assert!(error.contains(why), "{error}");
    }
}
