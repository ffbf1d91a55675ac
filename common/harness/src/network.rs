//! A network of a test's own, where the default ports are free and one address is not loopback.

use std::io::Write;

use crate::Command;

/// An address of that network. A client that dials it is seen to come from it.
pub const REMOTE_HOST: &str = "192.0.2.1";

/// Whether the calling test runs in a network namespace of its own. If not, it has been run to its
/// end in one, or skipped because the machine allows none, and the caller should return.
#[track_caller]
pub fn has_own_network() -> bool {
    const MARK: &str = "TEST_HAS_OWN_NETWORK";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let thread = std::thread::current();
    let test = thread.name().expect("a test's thread has its name");
    let script = format!(
        r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip addr add {REMOTE_HOST} dev lo; exec "$@""#
    );
    // With process ids of its own too, no broker outlives the test.
    let inside =
        || Command::new("unshare").args(["-Urnpf", "--kill-child", "sh", "-ec", &script, "sh"]);
    if !inside().args(["true"]).try_spawn().is_ok_and(|mut probe| probe.wait().success()) {
        // Not `eprintln`, which a passing test hides.
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs `ip` and `unshare -Urn`");
        return false;
    }
    let program = std::env::current_exe().expect("a path to the tests");
    let run = inside().args([program]).args(["--exact", test]).env(MARK, "1").run();
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && report.contains(" 1 passed"), "{report}{}", run.stderr);
    false
}
