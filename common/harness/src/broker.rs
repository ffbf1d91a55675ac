//! A broker as a real process, on ports of its own, in a scratch directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use tempfile::TempDir;

use crate::wait::poll;
use crate::{Command, Process, Signal, http_get, metric};

/// The names that tell one broker from the other.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    /// The binary.
    pub name: &'static str,
    /// The key of the listener that clients use.
    pub client_key: &'static str,
    /// The key of the listener with `/ready`.
    pub http_key: &'static str,
    /// The variable that says where it keeps its files.
    pub dir_variable: &'static str,
}

impl Kind {
    /// The fanout broker.
    pub const FELIX: &Self = &Self {
        name: "felix",
        client_key: "quic_bind",
        http_key: "metrics_bind",
        dir_variable: "FELIX_STATE_DIR",
    };
    /// The work queue.
    pub const FILA: &Self = &Self {
        name: "fila",
        client_key: "server.listen_addr",
        http_key: "http.listen_addr",
        dir_variable: "FILA_DATA_DIR",
    };

    /// The variable that sets `key`.
    pub fn variable(&self, key: &str) -> String {
        format!("{}_{key}", self.name).replace('.', "_").to_uppercase()
    }
}

/// The key and address in a broker's `listening key=… addr=…` log line, or in its JSON form.
pub fn parse_listening(line: &str) -> Option<(&str, SocketAddr)> {
    if let Some((_, fields)) = line.split_once(r#""message":"listening","key":""#) {
        let (key, rest) = fields.split_once(r#"","addr":""#)?;
        return Some((key, rest.split('"').next()?.parse().ok()?));
    }
    let (key, addr) = line.split_once(" listening key=")?.1.split_once(" addr=")?;
    Some((key, addr.trim_end().parse().ok()?))
}

/// A broker that has not been started.
#[derive(Debug)]
#[must_use]
pub struct BrokerBuilder {
    kind: &'static Kind,
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    dir: TempDir,
}

impl BrokerBuilder {
    fn new(kind: &'static Kind, program: &Path) -> Self {
        let program = std::path::absolute(program).expect("a path to the binary");
        let dir = TempDir::with_prefix(format!("{}-", kind.name)).expect("a scratch directory");
        Self { kind, program, args: vec!["serve".into()], env: BTreeMap::new(), dir }
            .env(kind.variable(kind.client_key), "127.0.0.1:0")
            .env(kind.variable(kind.http_key), "127.0.0.1:0")
    }

    /// Sets a variable for the server.
    pub fn env(mut self, name: impl Into<String>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    /// Takes a variable away, such as one of those that give it free ports.
    pub fn unset(mut self, name: impl AsRef<str>) -> Self {
        self.env.remove(name.as_ref());
        self
    }

    /// Passes on this process's variables with the broker's prefix, but for its ports and files.
    pub fn inherit_settings(mut self) -> Self {
        let prefix = self.kind.variable("");
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with(&prefix) && !name.ends_with("_DIR") {
                self.env.entry(name.into()).or_insert(value);
            }
        }
        self
    }

    /// Adds arguments after `serve`.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Writes a configuration file and passes it with `--config`.
    pub fn config(self, contents: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.dir.path().join("config"), contents).expect("a scratch file");
        self.args(["--config", "config"])
    }

    /// Replaces the scratch directory with one under `parent`, to choose the file system.
    /// Call it before [`config`](Self::config).
    pub fn scratch_in(self, parent: impl AsRef<Path>) -> Self {
        Self { dir: TempDir::new_in(parent).expect("a scratch directory"), ..self }
    }

    /// The scratch directory, which is the working directory of the server and its clients.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Where the broker keeps its files: `data` in the scratch directory.
    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    /// The `serve` command itself, for a start that should fail or only print.
    pub fn command(&self) -> Command {
        let command = self.binary().args(&self.args);
        self.env.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Starts the broker and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Broker {
        let mut broker = self.spawn();
        broker.wait_until_ready();
        broker
    }

    /// Starts the broker and does not wait, since one of a cluster needs the others to get ready.
    pub fn spawn(self) -> Broker {
        Broker { process: self.command().spawn(), setup: self }
    }

    fn binary(&self) -> Command {
        Command::new(&self.program).dir(self.dir()).env(self.kind.dir_variable, self.data_dir())
    }
}

/// A running broker. It dereferences to its [`Process`], for signals, logs and usage.
#[derive(Debug)]
pub struct Broker {
    // In this order, so that the process is gone before its directory.
    process: Process,
    setup: BrokerBuilder,
}

impl Broker {
    /// Prepares the `felix` binary at `program`.
    pub fn felix(program: impl AsRef<Path>) -> BrokerBuilder {
        BrokerBuilder::new(Kind::FELIX, program.as_ref())
    }

    /// Prepares the `fila` binary at `program`.
    pub fn fila(program: impl AsRef<Path>) -> BrokerBuilder {
        BrokerBuilder::new(Kind::FILA, program.as_ref())
    }

    /// How it was started, with its directories.
    pub fn setup(&self) -> &BrokerBuilder {
        &self.setup
    }

    /// The address that clients use.
    #[track_caller]
    pub fn addr(&self) -> SocketAddr {
        self.listener(self.setup.kind.client_key).expect("a ready broker listens")
    }

    /// The address of the listener that `key` configures, once it has been logged.
    pub fn listener(&self, key: &str) -> Option<SocketAddr> {
        self.listeners().into_iter().find_map(|(found, addr)| (found == key).then_some(addr))
    }

    /// The status and body of an HTTP `GET`.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let addr = self.listener(self.setup.kind.http_key).expect("an HTTP listener");
        http_get(addr, path).expect("an HTTP answer")
    }

    /// A [`metric`] from a fresh scrape.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        metric(&self.get("/metrics").1, series)
    }

    /// A client command of the same binary, pointed at this broker.
    pub fn client(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        self.setup
            .binary()
            .env(self.setup.kind.variable("addr"), self.addr().to_string())
            .args(args)
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Changes a variable for the next [`restart`](Self::restart).
    pub fn set_env(&mut self, name: impl Into<String>, value: impl AsRef<OsStr>) {
        self.setup.env.insert(name.into(), value.as_ref().into());
    }

    /// Kills it if it still runs, and starts it again as it was set up, without waiting.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.kill();
        self.process = self.setup.command().spawn();
    }

    /// Kills it if it still runs, and starts it again with the same files and client address.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let kind = self.setup.kind;
        for (key, addr) in self.listeners().into_iter().filter(|(key, _)| key != kind.http_key) {
            self.set_env(kind.variable(&key), addr.to_string());
        }
        // While it was down, the kernel may have lent its port to someone else for a moment.
        poll(|| {
            self.process = self.setup.command().spawn();
            (self.becomes_ready() || !self.stderr().contains("in use")).then_some(())
        });
        self.wait_until_ready();
    }

    fn listeners(&self) -> Vec<(String, SocketAddr)> {
        let log = self.stderr();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.filter_map(parse_listening).map(|(key, addr)| (key.into(), addr)).collect()
    }

    /// Waits until `/ready` says so.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        assert!(self.becomes_ready(), "{} did not become ready", self.setup.kind.name);
    }

    fn becomes_ready(&mut self) -> bool {
        let kind = self.setup.kind;
        let has_http =
            self.setup.env.get(&kind.variable(kind.http_key)).is_none_or(|addr| !addr.is_empty());
        let outcome = poll(|| {
            if self.exit_status().is_some() {
                self.wait();
                return Some(false);
            }
            self.listener(kind.client_key)?;
            let ready =
                !has_http || http_get(self.listener(kind.http_key)?, "/ready").ok()?.0 == 200;
            ready.then_some(true)
        });
        outcome == Some(true)
    }
}

impl Deref for Broker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
