//! Crowds of clients that misbehave, on a thread of their own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use felix_fila_cli::print;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout};

/// For how long a client keeps at one attempt, before it starts again.
const ATTEMPT: Duration = Duration::from_secs(20);
/// Each crowd rests for one in three periods of this, drawn at random. So they meet in changing
/// company, and none is always kept waiting by another.
const PERIOD: Duration = Duration::from_secs(20);

/// Dropping it ends every client.
pub(crate) struct Flood {
    runtime: Option<Runtime>,
    began: Instant,
    /// Each crowd's name, and how often its clients got as far as they meant to.
    crowds: Vec<(&'static str, Arc<AtomicU64>)>,
}

/// What a client does once it has sent its bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Then {
    /// It reads until the broker closes the connection.
    Reads,
    /// It keeps the connection, and does nothing more.
    Stalls,
}

/// Counts a client that has done what it came for.
#[derive(Clone)]
pub(crate) struct Tally(Arc<AtomicU64>);

impl Tally {
    pub(crate) fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Counts it, and does nothing more until its attempt is over.
    pub(crate) async fn stall(&self) -> Result<()> {
        self.count();
        std::future::pending().await
    }
}

impl Flood {
    pub(crate) fn new() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { runtime: Some(runtime), began: Instant::now(), crowds: Vec::new() })
    }

    /// Adds `clients` that each make one `attempt` after another, given their number.
    pub(crate) fn crowd<F: Future<Output = Result<()>> + Send>(
        &mut self,
        name: &'static str,
        clients: usize,
        attempt: impl Fn(usize, Tally) -> F + Clone + Send + 'static,
    ) {
        let tally = Tally(Arc::default());
        self.crowds.push((name, tally.0.clone()));
        let (began, seed) = (self.began, self.crowds.len() as u64);
        let rests = move || {
            let period = began.elapsed().as_secs() / PERIOD.as_secs();
            fastrand::Rng::with_seed(period << 16 | seed).u8(..3) == 0
        };
        for number in 0..clients {
            let (attempt, tally) = (attempt.clone(), tally.clone());
            self.runtime.as_ref().expect("it is taken only on drop").spawn(async move {
                loop {
                    sleep(Duration::from_millis(fastrand::u64(..200))).await;
                    if rests() {
                        continue;
                    }
                    let patience = ATTEMPT.mul_f64(0.5 + fastrand::f64());
                    _ = timeout(patience, attempt(number, tally.clone())).await;
                }
            });
        }
    }

    /// Adds `clients` that connect to `addr` and send what `bytes` gives for their number.
    pub(crate) fn tcp(
        &mut self,
        (name, clients): (&'static str, usize),
        addr: SocketAddr,
        then: Then,
        bytes: impl Fn(usize) -> [Bytes; 2] + Clone + Send + 'static,
    ) {
        self.crowd(name, clients, move |number, tally| {
            let parts = bytes(number);
            async move {
                let socket = TcpSocket::new_v4()?;
                if let Then::Stalls = then {
                    socket.set_recv_buffer_size(4096)?;
                }
                let mut socket = socket.connect(addr).await?;
                for part in parts {
                    socket.write_all(&part).await?;
                }
                match then {
                    Then::Reads => copy(&mut socket, &mut sink()).await.map(|_| tally.count())?,
                    Then::Stalls => tally.stall().await?,
                }
                Ok(())
            }
        });
    }

    /// Ends it, and prints what each crowd did. It fails if one never got through.
    pub(crate) fn finish(self) -> Result<()> {
        let counts: Vec<_> =
            self.crowds.iter().map(|(name, it)| (*name, it.load(Relaxed))).collect();
        drop(self);
        for (name, count) in &counts {
            print(format!("  {count:>8}  {name}\n"))?;
        }
        let lacking: Vec<_> = counts.iter().filter(|it| it.1 == 0).map(|it| it.0).collect();
        ensure!(lacking.is_empty(), "the flood lacked {lacking:?}");
        Ok(())
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// The same bytes for every client.
pub(crate) fn always(parts: [Bytes; 2]) -> impl Fn(usize) -> [Bytes; 2] + Clone {
    move |_| parts.clone()
}
