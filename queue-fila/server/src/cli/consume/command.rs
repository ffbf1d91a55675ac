//! Consuming by running a command on each message.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use felix_fila::fila::{Client, Job, MAX_RESULT_BYTES};
use felix_fila_cli::note;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::process_group::Watchdog;
use super::{Args, environment};

const DEFAULT_MAX_RUN_TIME: Duration = Duration::from_secs(3600);
/// How long a command whose time is up has between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// How long past that time its lease is still renewed, so that no retry starts before it is gone.
const LEASE_MARGIN: Duration = Duration::from_secs(60);

/// Gives the number of messages whose ack or nack was not confirmed.
pub(super) async fn run(args: Args, client: &Client, stop: &CancellationToken) -> Result<u64> {
    // A typing mistake must not cost any message an attempt.
    let program = &args.command[0];
    ensure!(is_runnable(program), "{} is not an executable file or on the PATH", program.display());

    let mut worker = client.worker(args.queue).concurrency(args.prefetch.unwrap_or(1));
    if let Some(count) = args.count {
        worker = worker.limit(count);
    }
    if let Some(lease) = args.lease {
        worker = worker.lease(lease);
    }
    let max_run_time = args.max_run_time.unwrap_or(DEFAULT_MAX_RUN_TIME);
    worker = worker.max_run_time(max_run_time.saturating_add(LEASE_MARGIN));
    worker = args.throttles.into_iter().fold(worker, |all, one| all.throttle(one));

    let runner = Arc::new(Runner {
        command: args.command,
        has_result: args.result,
        max_run_time,
        watchdog: Watchdog::start().context("cannot start the commands' watchdog")?,
        running: watch::Sender::new(0),
        stop: stop.clone(),
        broken: OnceLock::new(),
    });
    let shutdown = async {
        stop.run_until_cancelled(runner.idle_for(args.idle.unwrap_or(Duration::MAX))).await;
    };
    let report = worker.run_until(shutdown, |job| runner.clone().handle(job)).await?;
    match runner.broken.get() {
        Some(why) => bail!("{why}"),
        None => Ok(report.unconfirmed),
    }
}

struct Runner {
    command: Vec<OsString>,
    has_result: bool,
    max_run_time: Duration,
    watchdog: Watchdog,
    running: watch::Sender<u32>,
    stop: CancellationToken,
    /// Why the command could not be started. It would fail on every message, so the worker stops.
    broken: OnceLock<String>,
}

impl Runner {
    async fn idle_for(&self, idle: Duration) {
        let mut running = self.running.subscribe();
        while timeout(idle, running.changed()).await.is_ok() || *running.borrow() > 0 {}
    }

    async fn handle(self: Arc<Self>, job: Job) -> Result<(), String> {
        self.running.send_modify(|running| *running += 1);
        let outcome = self.execute(&job).await;
        self.running.send_modify(|running| *running -= 1);
        if let (Err(why), None) = (&outcome, self.broken.get()) {
            note(format_args!("message {}, attempt {}: {why}", job.id(), job.attempt()));
        }
        outcome
    }

    /// Unless the command succeeds, all that it started is killed, since its message may run again.
    async fn execute(&self, job: &Job) -> Result<(), String> {
        let program = self.command[0].display();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::piped());
        if self.has_result {
            command.stdout(Stdio::piped());
        }
        environment::describe(job, &mut command);
        let (mut child, group) = self.watchdog.spawn(command).map_err(|error| {
            self.stop.cancel();
            self.broken.get_or_init(|| format!("cannot run {program}: {error}")).clone()
        })?;
        let mut stdin = child.stdin.take().expect("it is piped");
        let feed = async move {
            // A command need not read its input.
            let _ = stdin.write_all(job.payload()).await;
            drop(stdin);
            std::future::pending().await
        };
        let run = async {
            let finished = async {
                if let Some(stdout) = child.stdout.take() {
                    job.set_result(read_result(stdout).await?);
                }
                child.wait().await
            };
            let Ok(status) = timeout(self.max_run_time, finished).await else {
                group.signal(Signal::TERM);
                _ = timeout(TERM_GRACE, child.wait()).await;
                let limit = humantime::format_duration(self.max_run_time);
                return Err(format!("{program} was ended after its --max-run-time of {limit}"));
            };
            match status {
                Ok(status) if status.success() => Ok(()),
                Ok(status) => Err(format!("{program} ended with {status}")),
                Err(error) => Err(format!("{program}: {error}")),
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = run => outcome,
            // The message may be running elsewhere already, so there is no grace.
            () = job.lease_lost() => Err(match job.is_cancelled() {
                true => format!("{program} was killed, because the job is cancelled"),
                false => format!("{program} was killed, because the lease is lost"),
            }),
            never = feed => never,
        };
        if outcome.is_ok() {
            group.detach();
        } else {
            drop(group);
            // For a command that has moved to another group. This also waits for it.
            _ = child.kill().await;
        }
        outcome
    }
}

async fn read_result(stdout: ChildStdout) -> io::Result<Vec<u8>> {
    let mut result = Vec::new();
    match stdout.take(MAX_RESULT_BYTES as u64 + 1).read_to_end(&mut result).await? {
        ..=MAX_RESULT_BYTES => Ok(result),
        _ => Err(io::Error::other(format!("a result has at most {MAX_RESULT_BYTES} bytes"))),
    }
}

fn is_runnable(program: &OsStr) -> bool {
    let is_executable = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.as_encoded_bytes().contains(&b'/') {
        return is_executable(program.as_ref());
    }
    std::env::var_os("PATH").is_none_or(|path| {
        std::env::split_paths(&path).any(|dir| is_executable(&dir.join(program)))
    })
}
