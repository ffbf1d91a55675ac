//! What every connection of one broker shares.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use felix_core::{Hub, HubError};
use felix_fila_admission::Budget;
use felix_fila_auth::Lobby;
use felix_fila_quic::{Runtimes, Transport};
use felix_fila_telemetry::Tracer;
use felix_fila_wire::felix::VERSION;
use felix_fila_wire::felix::control::Welcome;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::stats::Stats;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Keys;
use crate::cluster::{Cluster, Side};
use crate::egress::Lanes;
use crate::ingress::Pacing;
use crate::limits::{HANDSHAKES, HELLO_TIMEOUT};
use crate::meters::Meters;
use crate::shelves::Shelves;
use crate::store::Store;
use crate::{Config, Error, config};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// Expired cache entries freed under one hold of the lock.
const EXPIRIES_AT_ONCE: usize = 1024;

pub(crate) struct Broker {
    pub(crate) config: Config,
    /// Where its QUIC listener is bound.
    pub(crate) bound: SocketAddr,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) keys: Keys,
    pub(crate) lobby: Lobby,
    pub(crate) hub: Hub,
    pub(crate) cache: Shelves,
    pub(crate) store: Store,
    pub(crate) budget: Budget,
    pub(crate) pacing: Pacing,
    pub(crate) lanes: Lanes,
    pub(crate) meters: Meters,
    /// Set before any connection is accepted.
    pub(crate) tracer: OnceLock<Tracer>,
    /// Where connections and lanes run.
    pub(crate) io: Runtimes,
    /// Where publish workers run under `core_shards`.
    pub(crate) shards: Runtimes,
    /// Everything that reads publishes or holds admitted ones.
    pub(crate) publishing: TaskTracker,
    /// The first step of a shutdown: no more requests are read.
    pub(crate) stopping: CancellationToken,
    /// The second: nothing more will be published, so subscriptions end once they are empty.
    pub(crate) draining: CancellationToken,
    started: Instant,
}

impl Broker {
    pub(crate) fn new(
        config: Config,
        transport: &Transport,
        bound: SocketAddr,
    ) -> Result<Self, Error> {
        let hub = Hub::new(config.hub_limits(), first_epoch());
        let threads = io_threads(transport);
        let io = Runtimes::start("felix-io", threads, |_| ())?;
        let shards = Runtimes::start("felix-shard", config.core_shards, pin)?;
        for runtime in
            (0..threads).map(|n| io.pick(n)).chain((0..config.core_shards).map(|n| shards.pick(n)))
        {
            runtime.spawn(async {
                loop {
                    tokio::time::sleep(TIDY_INTERVAL).await;
                    return_memory();
                }
            });
        }
        Ok(Self {
            bound,
            cluster: Cluster::new(&config, bound.port())?,
            keys: Keys::load(&config)?,
            lobby: Lobby::new(HANDSHAKES, HELLO_TIMEOUT),
            store: Store::open(&config, &hub)?,
            hub,
            cache: Shelves::new(&config, threads),
            budget: Budget::new("pub_inflight_bytes", config.pub_inflight_bytes),
            pacing: Pacing::default(),
            lanes: Lanes::start(&config, &io, threads),
            meters: Meters::new(&config),
            tracer: OnceLock::new(),
            io,
            shards,
            publishing: TaskTracker::new(),
            stopping: CancellationToken::new(),
            draining: CancellationToken::new(),
            started: Instant::now(),
            config,
        })
    }

    /// The tracer, if spans are exported.
    pub(crate) fn tracer(&self) -> Option<&Tracer> {
        self.tracer.get().filter(|tracer| tracer.is_on())
    }

    /// The clock of the hub and the cache.
    pub(crate) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.now().as_millis() as u64
    }

    /// When that clock shows `time`.
    pub(crate) fn instant(&self, time: Duration) -> Instant {
        self.started + time
    }

    pub(crate) fn welcome(&self, side: Side) -> Welcome {
        let view = self.cluster.as_ref().and_then(|cluster| cluster.view(side));
        Welcome { view, ..self.limits() }
    }

    fn limits(&self) -> Welcome {
        let config = &self.config;
        Welcome {
            version: VERSION,

            max_frame_bytes: config.max_frame_bytes,
            pub_inflight_bytes: config.pub_inflight_bytes,
            pub_conn_inflight_bytes: config.pub_conn_inflight_bytes,
            event_batch_max_events: config.event_batch_max_events,
            event_batch_max_bytes: config.event_batch_max_bytes,
            subscriber_pacing: config.pacing(),

            view: None,
        }
    }

    /// The settings that bound a publish, with their values.
    pub(crate) fn publish_limits(&self) -> [(&'static str, usize); 3] {
        self.limits().publish_limits()
    }

    /// Points a client on `side` to the owner of `name`.
    pub(crate) fn redirect(&self, name: &[u8], side: Side) -> RequestError {
        self.meters.redirects.fetch_add(1, Relaxed);
        let owner = self.cluster.as_ref().and_then(|cluster| cluster.owner(name, side));
        let name = String::from_utf8_lossy(name);
        let why = format!("{name:?} is now served by {}", owner.as_deref().unwrap_or("no broker"));
        RequestError::redirect(Code::Moved, why, owner)
    }

    /// What a client on `side` is told when the hub will not give it the stream `name`.
    pub(crate) fn refusal(&self, error: &HubError, name: &str, side: Side) -> RequestError {
        let code = match error {
            HubError::NotOwned => return self.redirect(name.as_bytes(), side),
            HubError::TooManyStreams(_) => Code::LimitReached,
            HubError::FuturePosition { .. } => Code::Invalid,
        };
        RequestError::refused(code, error.to_string())
    }

    /// Refuses a new session while the broker's view of its cluster will not do for one.
    pub(crate) fn check_admitting(&self) -> Result<(), RequestError> {
        self.cluster.as_ref().map_or(Ok(()), Cluster::check_admitting)
    }

    /// The totals, and up to `rows` streams and subscribers.
    pub(crate) fn stats(&self, rows: usize) -> Stats {
        let mut stats = self.hub.stats(rows);
        stats.connections = self.meters.connections.get();
        stats.shed = self.meters.shed.load(Relaxed);
        stats.ingress_bytes = self.budget.in_use() as u64;
        stats.cache = self.cache.stats();
        (stats.subscriber_count, stats.subscribers) = self.lanes.stats(rows);
        stats
    }

    /// Frees idle streams and expired cache entries. Never returns.
    pub(crate) async fn tidy(&self) {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            self.hub.sweep(self.now_ms());
            for shelf in self.cache.all() {
                while shelf.lock().sweep(self.now_ms(), EXPIRIES_AT_ONCE) {
                    tokio::task::yield_now().await;
                }
            }
            return_memory();
        }
    }
}

pub(crate) fn io_threads(transport: &Transport) -> usize {
    transport.io_runtime_threads.unwrap_or((config::cores() / 2).clamp(1, 8))
}

/// Streams are made far less often than once a microsecond, so no epoch of an earlier life or an
/// earlier owner is this high. It also stays exact in JSON.
pub(crate) fn first_epoch() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

/// Gives the calling thread's free pages back to the system. The allocator would do that only
/// while the thread goes on allocating, so a broker that fell quiet would stay at its peak.
fn return_memory() {
    mimalloc::collect(true);
}

/// Pins the calling thread to one of the cores that the process may use.
fn pin(shard: usize) {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let core = shard.checked_rem(cores.len()).map(|index| cores[index]);
    if !core.is_some_and(core_affinity::set_for_current) {
        tracing::warn!(shard, "cannot pin a core shard; it runs wherever the system puts it");
    }
}
