//! Finding brokers, getting connections to them, and getting those back.

mod dial;
mod map;
mod pooled;
mod retry;
mod slot;
mod trust;
mod watcher;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use felix_fila_wire::felix::cluster::View;
use felix_fila_wire::felix::control::{Role, Welcome, check_size};
pub(super) use map::{HANDOVER, Map, Node};
use parking_lot::Mutex;
pub(super) use pooled::CacheStream;
pub(super) use retry::{MAX_REDIRECTS, catch_up};
pub(super) use slot::Slot;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::{self, Connection};
use super::error::CallError;
use super::{ClientConfig, ConnectError, ReconnectPolicy};

/// What all parts of one client share: where the brokers are, and what they allow.
#[derive(Debug)]
pub(super) struct ConnectionPool {
    pub(super) config: ClientConfig,
    this: Weak<Self>,
    seeds: Vec<String>,
    /// Its receivers are also told when a broker has only caught up with it.
    map: watch::Sender<Arc<Map>>,
    reconnect: Option<ReconnectPolicy>,
    welcome: Mutex<Option<Arc<Welcome>>>,
    /// The tightest limit on a publish frame, which is 0 until a broker has answered.
    max_publish: AtomicUsize,
    opened: Mutex<Vec<Weak<quinn::Connection>>>,
    closed: CancellationToken,
}

impl ConnectionPool {
    /// With a policy it follows the cluster, if its seeds turn out to be in one.
    pub(super) fn new(
        seeds: impl IntoIterator<Item: AsRef<str>>,
        config: ClientConfig,
        reconnect: Option<ReconnectPolicy>,
    ) -> Arc<Self> {
        let mut list = Vec::new();
        for given in seeds {
            let parts = given.as_ref().split(',').map(str::trim);
            list.extend(parts.filter(|seed| !seed.is_empty()).map(String::from));
        }
        let connections = Arc::new_cyclic(|this| Self {
            map: watch::Sender::new(Arc::new(Map::lone(&list, &config))),
            config,
            this: this.clone(),
            seeds: list,
            reconnect,
            welcome: Mutex::default(),
            max_publish: 0.into(),
            opened: Mutex::default(),
            closed: CancellationToken::new(),
        });
        if connections.reconnects() {
            tokio::spawn(watcher::run(connections.this.clone(), connections.maps()));
        }
        connections
    }

    #[inline]
    pub(super) fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    /// A receiver that is told of news of the cluster from now on.
    pub(super) fn maps(&self) -> watch::Receiver<Arc<Map>> {
        self.map.subscribe()
    }

    /// Routes by `view` from now on, if it is later than what is known.
    fn learn(&self, view: View) {
        let is_usable = self.reconnects() && !view.brokers.is_empty();
        self.redraw(|map| {
            (is_usable && map.precedes(&view.id)).then(|| map.next(view, &self.config))
        });
    }

    /// Forgets a cluster that no longer answers, for what is now at a seed.
    fn start_over(&self, view: Option<View>) {
        let lone = Map::lone(&self.seeds, &self.config);
        let view = view.filter(|view| !view.brokers.is_empty());
        self.redraw(|_| Some(view.map(|view| lone.next(view, &self.config)).unwrap_or(lone)));
    }

    fn redraw(&self, next: impl FnOnce(&Map) -> Option<Map>) {
        self.map.send_if_modified(|map| {
            let Some(next) = next(map) else { return false };
            for node in map.nodes.iter().filter(|node| !next.has(node)) {
                node.clone().depart(next.expired.contains(&node.id));
            }
            *map = Arc::new(next);
            true
        });
    }

    /// Whether a lost connection is replaced.
    pub(super) fn reconnects(&self) -> bool {
        self.reconnect.is_some() && !self.closed.is_cancelled()
    }

    /// Fails once the client is closed.
    pub(super) fn check_open(&self) -> Result<(), ConnectError> {
        if self.closed.is_cancelled() { Err(ConnectError::Closed) } else { Ok(()) }
    }

    async fn dial(&self, addr: &str, role: Role) -> Result<Connection, ConnectError> {
        let this = self.this.clone();
        let told = move |view| {
            if let Some(connections) = this.upgrade().filter(|connections| connections.reconnects())
            {
                connections.learn(view);
                connections.map.send_modify(|_| ());
            }
        };
        let dialled = dial::dial(addr, role, &self.config, Arc::new(told));
        let connection =
            self.closed.run_until_cancelled(dialled).await.ok_or(ConnectError::Closed)??;
        let welcome = &connection.welcome;
        *self.welcome.lock() = Some(welcome.clone());
        let tightest = self.publish_limits(welcome).map(|(_, limit)| limit).min();
        self.max_publish.store(tightest.unwrap_or(0), Relaxed);
        connection.enlist(&self.opened);
        welcome.view.iter().for_each(|view| self.learn(view.clone()));
        self.check_open().map(|()| connection)
    }

    /// What the broker that answered last allows.
    pub(super) fn welcome(&self) -> Result<Arc<Welcome>, ConnectError> {
        self.welcome.lock().clone().ok_or(ConnectError::NotConfigured)
    }

    fn publish_limits(&self, welcome: &Welcome) -> impl Iterator<Item = (&'static str, usize)> {
        let own = [
            ("the client's max_frame_bytes", self.config.max_frame_bytes),
            ("the client's publish_inflight_bytes", self.config.publish_inflight_bytes),
        ];
        own.into_iter().chain(welcome.publish_limits())
    }

    /// The longest publish frame that fits every limit.
    #[inline]
    pub(super) fn max_publish(&self) -> usize {
        self.max_publish.load(Relaxed)
    }

    /// Refuses a publish frame that can never fit, naming the setting.
    #[inline]
    pub(super) fn check_publish(&self, len: usize) -> Result<(), CallError> {
        if len <= self.max_publish() {
            return Ok(());
        }
        let welcome = self.welcome()?;
        Ok(check_size("it", len, self.publish_limits(&welcome))?)
    }

    /// Closes every connection, and makes no more.
    pub(super) async fn close(&self) {
        self.closed.cancel();
        let open: Vec<_> = self.opened.lock().iter().filter_map(Weak::upgrade).collect();
        futures_util::future::join_all(open.iter().map(|quic| connection::close(quic))).await;
    }
}

fn is_silence(error: &ConnectError) -> bool {
    matches!(error, ConnectError::NotConfigured | ConnectError::Unreachable { .. })
}
