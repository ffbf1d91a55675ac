//! Consuming by running a command on each message.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use felix_fila::fila::{Client, Job};
use felix_fila_cli::note;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Args;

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
    if let Some(time) = args.max_run_time {
        worker = worker.max_run_time(time);
    }
    worker = args.throttles.into_iter().fold(worker, |all, one| all.throttle(one));

    let runner = Arc::new(Runner {
        command: args.command,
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

    async fn execute(&self, job: &Job) -> Result<(), String> {
        let program = self.command[0].display();
        let spawned = Command::new(&self.command[0])
            .args(&self.command[1..])
            .env("FILA_MESSAGE_ID", job.id().to_string())
            .env("FILA_ATTEMPT", job.attempt().to_string())
            .env("FILA_FAIRNESS_KEY", job.fairness_key().unwrap_or("").replace('\0', "\u{fffd}"))
            .stdin(Stdio::piped())
            // Out of the reach of Ctrl-C, which asks to let it finish.
            .process_group(0)
            .kill_on_drop(true)
            .spawn();
        let mut child = spawned.map_err(|error| {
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
        let status = tokio::select! {
            status = child.wait() => status,
            never = feed => never,
        };
        match status {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{program} ended with {status}")),
            Err(error) => Err(format!("cannot wait for {program}: {error}")),
        }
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
