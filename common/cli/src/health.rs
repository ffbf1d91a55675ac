//! `health`, which is a container's health check where there is no shell and no curl.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::print;

/// For each of connecting, sending and receiving.
const TIMEOUT: Duration = Duration::from_secs(3);
const STATUS_LINE_BYTES: u64 = 256;

/// Asks the broker on this machine whether it is ready.
#[derive(Debug, Clone, clap::Args)]
pub struct HealthArgs {
    /// Find the broker's port in this configuration file instead of looking for one
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Only ask whether it is running
    #[arg(long)]
    live: bool,
}

impl HealthArgs {
    /// Probes the HTTP listener that is bound to `addr`.
    pub fn run(&self, mut addr: SocketAddr) -> Result<()> {
        ensure!(addr.port() != 0, "the broker listens on port 0, so its real port is not known");
        // A listener on `[::]` takes IPv4 too, and not every host has `::1`.
        if addr.ip().is_unspecified() {
            addr.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let state = if self.live { "live" } else { "ready" };
        let line = status_line(addr, state).with_context(|| format!("no answer from {addr}"))?;
        let is_ok = line.split(' ').nth(1) == Some("200");
        ensure!(is_ok, "not {state}: {addr} answered {:?}", line.trim_end());
        Ok(print(format!("{state}\n"))?)
    }
}

fn status_line(addr: SocketAddr, path: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect_timeout(&addr, TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.write_all(format!("GET /{path} HTTP/1.0\r\nHost: {addr}\r\n\r\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(socket.take(STATUS_LINE_BYTES)).read_line(&mut line)?;
    Ok(line)
}
