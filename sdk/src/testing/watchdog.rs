//! Cleaning up after a test process that never drops its brokers: it is killed, aborts, exits, or
//! keeps them in a static.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Collects process ids until its input ends, which the kernel sees to when this process does.
const SCRIPT: &str = r#"
while read -r id; do ids="$ids $id"; done
kill -s KILL $ids
command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }
"#;

/// A shell that outlives this process, to kill the brokers and remove their directory. Dropping it
/// ends it before it does either.
#[derive(Debug)]
pub(super) struct Watchdog(Child);

impl Watchdog {
    pub(super) fn start(dir: &Path) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "felix-fila-watchdog"]).arg(dir).env_clear();
        // In a group of its own, it is spared by Ctrl-C and by a test runner's timeout.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self)
    }

    pub(super) fn watch(&mut self, broker: &Child) -> io::Result<()> {
        let input = self.0.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{}\n", broker.id()).as_bytes())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
