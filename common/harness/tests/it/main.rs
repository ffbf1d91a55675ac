//! The process handling. Each server's own tests exercise `Broker`.

use std::os::unix::process::ExitStatusExt;

use felix_fila_harness::{Command, Signal, check_generated, metric, parse_listening};

fn shell(script: &str) -> Command {
    Command::new("sh").args(["-c", script])
}

#[test]
fn a_command_gets_its_input_and_only_the_variables_it_was_given() {
    let input = "x".repeat(1 << 20);
    let run = shell("cat; echo $GIVEN$CARGO").env("GIVEN", "yes").stdin(input.clone()).run();
    assert_eq!(run.success(), input + "yes\n");
    assert_eq!(shell("echo why >&2; exit 3").run().failure(), "why\n");
}

#[test]
fn a_process_can_be_fed_watched_and_signalled() {
    let mut cat = Command::new("cat").spawn();
    cat.write_stdin("hello\n");
    cat.wait_for_stdout("hello");
    cat.signal(Signal::TERM);
    assert_eq!(cat.wait().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_is_measured_while_it_runs_and_killed_on_drop() {
    let busy = shell("while :; do :; done").spawn();
    felix_fila_harness::wait_until("processor time", || !busy.usage().cpu_time.is_zero());
    assert!(busy.usage().rss_bytes > 4096);
    let pid = busy.pid();
    drop(busy);
    assert!(felix_fila_harness::Usage::of(pid).is_none());
}

#[test]
#[should_panic = "never wrote \"ready\""]
fn a_wait_ends_when_the_process_does() {
    shell("echo no >&2").spawn().wait_for_stderr("ready");
}

#[test]
fn log_lines_and_metrics_are_read() {
    let line = "2030-01-01T00:00:00Z  INFO listening key=quic_bind addr=[::1]:5000\n";
    assert_eq!(parse_listening(line), Some(("quic_bind", "[::1]:5000".parse().unwrap())));
    let page = "# TYPE a counter\na{q=\"x y\"} 1\na{q=\"z\"} 2\nab 4\n";
    assert_eq!(
        ["a", "a{q=\"z\"}", "b"].map(|name| metric(page, name)),
        [Some(3.0), Some(2.0), None]
    );
}

#[test]
fn a_stale_page_fails_or_is_updated() {
    let page = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&page, "a\n<!-- generated -->\nold\n<!-- end generated -->\n").unwrap();
    check_generated(&page, "old");
    let passed = std::panic::catch_unwind(|| check_generated(page.path(), "new")).is_ok();
    assert_eq!(passed, std::fs::read_to_string(&page).unwrap().contains("new"));
}
