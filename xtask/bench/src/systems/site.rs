//! Where servers run, and what is kept of one while it does.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use felix_fila_harness::{Broker, BrokerBuilder, Command, Process};
use felix_fila_tls::testing::Authority;
use tempfile::TempDir;

use super::link::Links;

/// The files that [`Server::issue_certificate`] makes in a server's directory.
pub(super) const CERTIFICATE: &str = "server.crt";
pub(super) const KEY: &str = "server.key";

/// The directory of this binary, which holds the brokers too.
///
/// The servers' files also go there: `/tmp` is often memory, where a sync is free.
#[derive(Debug)]
pub(crate) struct Site(PathBuf);

impl Site {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(std::env::current_exe()?.parent().context("no directory")?.into()))
    }

    pub(super) fn dir(&self) -> &Path {
        &self.0
    }

    /// Settings in this process's environment reach our brokers, for trying them.
    pub(crate) fn felix(&self) -> BrokerBuilder {
        Broker::felix(self.0.join("felix")).scratch_in(&self.0).inherit_settings()
    }

    pub(crate) fn fila(&self) -> BrokerBuilder {
        Broker::fila(self.0.join("fila")).scratch_in(&self.0).inherit_settings()
    }

    /// A server with a directory and a free port, and no process yet.
    pub(super) fn server(&self) -> Result<Server> {
        let ([addr], dir) = (free_addrs()?, TempDir::new_in(&self.0)?);
        Ok(Server { addr, ca: None, brokers: Vec::new(), processes: Vec::new(), links: None, dir })
    }
}

/// The processes and files of one system, which go when this is dropped.
#[derive(Debug)]
pub(crate) struct Server {
    /// Where its clients connect.
    pub(super) addr: SocketAddr,
    /// What they trust, if it speaks TLS.
    pub(super) ca: Option<PathBuf>,
    pub(crate) brokers: Vec<Broker>,
    pub(super) processes: Vec<Process>,
    links: Option<Links>,
    dir: TempDir,
}

impl Server {
    pub(super) fn links(&mut self) -> Result<&Links> {
        let links = self.links.take().map_or_else(Links::start, Ok)?;
        Ok(self.links.insert(links))
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        let brokers = self.brokers.iter().map(|broker| broker.pid());
        brokers.chain(self.processes.iter().map(Process::pid)).collect()
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn issue_certificate(&mut self) {
        let authority = Authority::new(self.dir(), "ca");
        authority.issue("server", &["127.0.0.1"]);
        self.ca = Some(authority.ca);
    }

    /// Starts one of its processes, in its directory.
    pub(super) fn spawn(&mut self, command: Command) -> Result<&Process> {
        Ok(self.processes.push_mut(command.dir(self.dir.path()).try_spawn()?))
    }
}

/// Loopback addresses that nobody listens on, for servers that cannot pick a port themselves.
pub(super) fn free_addrs<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let mut addrs = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    for (addr, listener) in addrs.iter_mut().zip(listeners) {
        *addr = listener?.local_addr()?;
    }
    Ok(addrs)
}

/// A peer's server.
pub(super) struct Program {
    pub(super) name: &'static str,
    /// Where Debian puts it, which is tried after the `PATH`, and in place of `/usr/sbin`.
    pub(super) debian: Option<&'static str>,
    pub(super) install: &'static str,
}

impl Program {
    pub(super) fn find(&self) -> Result<Command> {
        let Self { name, debian, install } = self;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_debians =
            |dir: &PathBuf| debian.is_some() && ["/usr/sbin", "/sbin"].iter().any(|it| dir == *it);
        let dirs = std::env::split_paths(&path).filter(|dir| !is_debians(dir));
        let dirs = dirs.chain(debian.map(PathBuf::from));
        let found = dirs.map(|dir| dir.join(name)).find(|file| file.is_file());
        found
            .map(Command::new)
            .with_context(|| format!("{name} is not on the PATH; run `{install}`"))
    }
}
