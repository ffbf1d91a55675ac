//! One server process on a host of its own, with one log file for all its lives.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::time::{Instant, sleep, timeout};

use crate::network::{Host, address, command_on};

/// Where every server answers `/ready` and `/metrics`.
pub(crate) const HTTP_PORT: u16 = 5556;
pub(crate) const API_KEY: &str = "the-bootstrap-key-of-a-chaos-run";
/// How long anything may take that must happen once no fault is in force.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Server {
    pub(crate) name: String,
    host: Host,
    program: PathBuf,
    child: Option<Child>,
}

impl Server {
    pub(crate) fn new(name: String, host: Host, program: PathBuf) -> Self {
        Self { name, host, program, child: None }
    }

    pub(crate) fn log(&self) -> PathBuf {
        format!("{}.log", self.name).into()
    }

    /// Starts it with no variables but these, unless it runs.
    pub(crate) fn start(&mut self, settings: Vec<(&str, String)>) -> Result<()> {
        if self.child.is_none() {
            let mut command = command_on(self.host, &self.program);
            command.arg("serve").env_clear().envs(settings).stdin(Stdio::null());
            command
                .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
            command.stderr(File::options().create(true).append(true).open(self.log())?);
            self.child =
                Some(command.spawn().with_context(|| format!("cannot start {}", self.name))?);
        }
        Ok(())
    }

    /// Fails if it has ended by itself.
    pub(crate) fn check_running(&mut self) -> Result<()> {
        if let Some(status) = self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            let log = std::fs::read_to_string(self.log())?;
            bail!("{} ended with {status}: {}", self.name, log.lines().last().unwrap_or_default());
        }
        Ok(())
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        let pid = self.child.as_ref().and_then(|child| Pid::from_raw(child.id()? as i32));
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    pub(crate) async fn terminate(&mut self) -> Result<()> {
        // One that has only just been started has no handler for the signal yet.
        self.wait_for("/metrics").await?;
        self.signal(Signal::TERM)?;
        ensure!(self.wait().await?, "{} did not stop cleanly", self.name);
        Ok(())
    }

    /// Waits for its end, and says whether that was a success.
    pub(crate) async fn wait(&mut self) -> Result<bool> {
        let Some(mut child) = self.child.take() else { return Ok(true) };
        let ended = timeout(PATIENCE, child.wait()).await;
        Ok(ended.with_context(|| format!("{} did not end", self.name))??.success())
    }

    pub(crate) async fn is_ready(&self) -> bool {
        get(self.host, "/ready").await.is_some()
    }

    pub(crate) async fn wait_until_ready(&mut self) -> Result<()> {
        self.wait_for("/ready").await
    }

    async fn wait_for(&mut self, path: &str) -> Result<()> {
        let name = self.name.clone();
        let answer = async {
            while get(self.host, path).await.is_none() {
                self.check_running()?;
                sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        timeout(PATIENCE, answer).await.with_context(|| format!("{name} kept failing {path}"))?
    }
}

/// The answer to a `GET`, if it is a success and comes soon.
pub(crate) async fn get(host: Host, path: &str) -> Option<String> {
    let exchange = async {
        let (mut socket, mut answer) =
            (TcpStream::connect((address(host), HTTP_PORT)).await?, String::new());
        let headers = format!("Host: {}\r\nAuthorization: Bearer {API_KEY}", address(host));
        let request = format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = timeout(Duration::from_secs(1), exchange).await.ok()?.ok()?;
    (answer.split(' ').nth(1) == Some("200")).then_some(answer)
}

/// Tries until `attempt` succeeds, for as long as a healthy cluster could need.
pub(crate) async fn persist<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match timeout(PATIENCE, attempt()).await.context("no answer")? {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)).await,
            outcome => return outcome,
        }
    }
}
