//! How a command ends.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use crate::{OutputError, escape};

/// How long a server that has failed waits for stderr to take the reason.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Runs a client command on a single-threaded runtime, without waiting for whatever it left
/// blocked on a pipe.
pub fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// Turns a command's outcome into its exit code, writing a failure as one line on stderr.
/// A closed stdout is not a failure.
pub fn exit(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome.err().as_ref().and_then(failure) {
        Some(line) => {
            note(line);
            ExitCode::FAILURE
        }
        None => ExitCode::SUCCESS,
    }
}

/// Passes on a server's `outcome`. After a failure the process ends soon, even if nobody reads
/// stderr and the reason cannot be written.
pub fn exit_soon(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    outcome.inspect_err(|_| {
        _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(LAST_WORDS);
            std::process::exit(1);
        });
    })
}

/// Makes a panic on any thread end the process. A server with a dead task would look alive while
/// part of it did nothing.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The report blocks if nobody reads stderr.
        _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(LAST_WORDS);
            std::process::abort();
        });
        report(panic);
        std::process::abort();
    }));
}

/// Writes one line on stderr. Unlike `eprintln!`, it escapes control characters and survives a
/// closed pipe.
pub fn note(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{}\n", escape(&line.to_string())).as_bytes());
}

fn failure(error: &anyhow::Error) -> Option<String> {
    let mut line = String::from("error");
    for cause in error.chain() {
        if matches!(cause.downcast_ref(), Some(OutputError::Closed)) {
            return None;
        }
        // Many errors already quote their source.
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    Some(line)
}

#[cfg(test)]
mod tests {
    use std::io;

    use anyhow::{Error, anyhow};

    use super::*;

    #[test]
    fn a_failure_gives_each_cause_once() {
        let error = anyhow!("refused").context("cannot connect: refused").context("cannot publish");
        assert_eq!(failure(&error).unwrap(), "error: cannot publish: cannot connect: refused");
    }

    #[test]
    fn only_stdout_may_close_quietly() {
        let broken = || io::Error::from(io::ErrorKind::BrokenPipe);
        assert_eq!(failure(&Error::new(OutputError::from(broken())).context("printing")), None);
        assert!(failure(&broken().into()).is_some());
    }
}
