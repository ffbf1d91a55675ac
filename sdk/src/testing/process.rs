//! One running broker: learning its ports from its log, waiting until it is ready, and killing it.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::error::StartError;
use super::program::Program;
use super::watchdog::Watchdog;

/// How long a broker has to become ready, on a machine that may be starting many.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// A broker that is ready. Dropping it kills it.
#[derive(Debug)]
pub(super) struct Process {
    pub(super) addrs: Addrs,
    _running: Running,
}

#[derive(Debug)]
pub(super) struct Addrs {
    pub(super) client: SocketAddr,
    pub(super) http: SocketAddr,
}

#[derive(Debug)]
struct Running {
    program: &'static Program,
    child: Child,
    /// A file, since a pipe that nobody reads would fill.
    log: PathBuf,
}

impl Process {
    pub(super) async fn start(
        program: &'static Program,
        mut command: Command,
        dir: &Path,
        watchdog: &mut Watchdog,
    ) -> Result<Self, StartError> {
        let failed = |why, log| StartError::NotReady { program: program.name, why, log };
        let log = dir.join(format!("{}.log", program.name));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let child = command.spawn();
        let child = child.map_err(|why| failed(format!("cannot be run: {why}"), String::new()))?;
        let mut running = Running { program, child, log };
        watchdog.watch(&running.child)?;
        let late = |_| Err(format!("was not ready in {PATIENCE:?}"));
        match timeout(PATIENCE, running.ready()).await.unwrap_or_else(late) {
            Ok(addrs) => Ok(Self { addrs, _running: running }),
            Err(why) => Err(failed(why, running.log())),
        }
    }
}

impl Running {
    async fn ready(&mut self) -> Result<Addrs, String> {
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                return Err(format!("ended with {status}"));
            }
            let log = self.log();
            if let [Some(client), Some(http), Some(health)] =
                self.program.listeners.map(|key| listener(&log, key))
                && is_ready(health).await.unwrap_or(false)
            {
                return Ok(Addrs { client, http });
            }
            sleep(POLL).await;
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of `{} serve`\n{}---", self.program.name, self.log());
        }
    }
}

/// The address that `log`, as text or as JSON, gives for the listener `key`.
fn listener(log: &str, key: &str) -> Option<SocketAddr> {
    let text = (format!(" listening key={key} addr="), '\n');
    let json = (format!(r#""listening","key":"{key}","addr":""#), '"');
    [text, json].iter().find_map(|(start, end)| {
        // Without its end, a port may be half written.
        log.split_once(start)?.1.split_once(*end)?.0.parse().ok()
    })
}

async fn is_ready(addr: SocketAddr) -> io::Result<bool> {
    let mut socket = TcpStream::connect(addr).await?;
    socket.write_all(format!("GET /ready HTTP/1.1\r\nHost: {addr}\r\n\r\n").as_bytes()).await?;
    let mut status = [0; 12];
    socket.read_exact(&mut status).await?;
    Ok(status.ends_with(b" 200"))
}
