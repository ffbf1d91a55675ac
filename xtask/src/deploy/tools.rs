//! Running other programs, and waiting for what they do.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// It only ends a hang, so it allows for a rolling restart on a loaded machine.
const DEADLINE: Duration = Duration::from_secs(240);

/// `program` with `args`, which are split at spaces.
pub(super) fn tool(program: impl AsRef<OsStr>, args: &str) -> Command {
    let mut command = Command::new(program);
    command.args(args.split_whitespace()).stdin(Stdio::null());
    command
}

pub(super) trait Run {
    /// Runs it to success and gives its stdout. An error holds all of its output.
    fn text(&mut self) -> Result<String>;

    /// Gives it all of its stdin.
    fn input(&mut self, text: &str) -> Result<&mut Self>;

    fn json(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }

    /// Runs it to a failure that mentions `reason`, and gives the whole message.
    fn refusal(&mut self, reason: &str) -> Result<String> {
        match self.text().map_err(|error| error.to_string()) {
            Err(message) if message.contains(reason) => Ok(message),
            outcome => bail!("expected a refusal that says {reason:?}, but got {outcome:?}"),
        }
    }
}

impl Run for Command {
    fn text(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = self.output().with_context(|| format!("cannot run {program}"))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|o| String::from_utf8_lossy(o));
        let args: Vec<_> = self.get_args().map(OsStr::to_string_lossy).collect();
        ensure!(
            output.status.success(),
            "`{program} {}` failed:\n{stdout}{stderr}",
            args.join(" ")
        );
        Ok(stdout.into())
    }

    fn input(&mut self, text: &str) -> Result<&mut Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes())?;
        file.rewind()?;
        Ok(self.stdin(file))
    }
}

/// Repeats `attempt` until it succeeds. Past the deadline, its last error is the cause.
pub(super) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < DEADLINE => std::thread::sleep(Duration::from_secs(1)),
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// The elements of an array, or none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text, or any other value as JSON.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
