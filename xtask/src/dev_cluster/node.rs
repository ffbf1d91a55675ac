//! One running broker, with its log relayed under its name.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use felix_fila_cli::note;
use felix_fila_harness::{PATIENCE, http_get, parse_listening};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::plan::Plan;

/// How long a broker may drain before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

type Listeners = HashMap<String, SocketAddr>;

#[derive(Debug)]
pub(super) struct Node {
    pub(super) plan: Plan,
    child: Child,
    /// By key, as the log announces them. Closed when the log ends.
    listeners: watch::Receiver<Listeners>,
}

impl Node {
    /// Starts the broker in this process's environment, so that any setting can be tried.
    pub(super) fn spawn(plan: Plan) -> Result<Self> {
        let kind = plan.kind;
        let mut command = Command::new(&plan.program);
        command.arg("serve").stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        command.envs(plan.settings.iter().map(|(key, value)| (kind.variable(key), value)));
        command.envs(plan.dir.iter().map(|dir| (kind.dir_variable, dir)));
        if let Some(filter) = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty()) {
            command.env("RUST_LOG", filter + ",listening=info");
        }
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", plan.program.display()))?;
        let (announce, listeners) = watch::channel(Listeners::new());
        tokio::spawn(relay(plan.name.clone(), child.stderr.take().expect("piped"), announce));
        Ok(Self { plan, child, listeners })
    }

    /// Waits for its listeners, and for `/ready`.
    pub(super) async fn ready(&mut self) -> Result<()> {
        let (kind, mut listeners) = (self.plan.kind, self.listeners.clone());
        let keys = [kind.client_key, kind.http_key, self.plan.api_key()];
        let ready = async {
            let all = |up: &Listeners| keys.iter().all(|key| up.contains_key(*key));
            let http = listeners.wait_for(all).await.ok()?[kind.http_key];
            let probe = move || http_get(http, "/ready").is_ok_and(|(status, _)| status == 200);
            while !tokio::task::spawn_blocking(probe).await.ok()? {
                sleep(Duration::from_millis(20)).await;
            }
            Some(())
        };
        tokio::select! {
            Some(()) = ready => Ok(()),
            error = self.death() => Err(error),
            () = sleep(PATIENCE) => Err(anyhow!("{} did not become ready", self.plan.name)),
        }
    }

    /// The address of a listener of a broker that is ready.
    pub(super) fn addr(&self, key: &str) -> SocketAddr {
        self.listeners.borrow()[key]
    }

    /// Ends when the broker has exited and its last words are relayed. Cancel safe.
    pub(super) async fn death(&mut self) -> Error {
        let name = self.plan.name.clone();
        match self.exit().await {
            Ok(status) => anyhow!("{name} stopped unexpectedly ({status}); its log is above"),
            Err(error) => error.into(),
        }
    }

    /// Asks the broker to drain, unless its death has been seen.
    pub(super) async fn stop(mut self) -> Result<()> {
        let name = self.plan.name.clone();
        let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) else {
            return Ok(());
        };
        kill_process(pid, Signal::TERM)?;
        let Ok(status) = timeout(STOP_TIMEOUT, self.exit()).await else {
            self.child.kill().await?;
            return Err(anyhow!("{name} ignored SIGTERM and was killed"));
        };
        // A signal that comes before the broker can handle it just ends the broker.
        let status = status?;
        ensure!(status.code().unwrap_or(0) == 0, "{name} did not stop cleanly ({status})");
        Ok(())
    }

    async fn exit(&mut self) -> std::io::Result<std::process::ExitStatus> {
        while self.listeners.changed().await.is_ok() {}
        self.child.wait().await
    }
}

async fn relay(name: String, log: ChildStderr, announce: watch::Sender<Listeners>) {
    // Lines up `fila` with `felix`.
    let width = name.len() + usize::from(name.starts_with("fila"));
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        note(format_args!("{name:width$} | {line}"));
        if let Some((key, addr)) = parse_listening(&line) {
            announce.send_modify(|up| _ = up.entry(key.into()).or_insert(addr));
        }
    }
}
