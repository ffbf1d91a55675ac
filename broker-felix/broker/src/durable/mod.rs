//! Durable streams: those that a topic of Fila claims.
//!
//! A broker keeps nothing of them but what its subscribers have yet to take, so any broker serves any
//! of them, with or without a lease. A publish is an append to the topic. Each topic that has
//! subscribers here has one `Feed`, which reads its new records for all of them. A subscriber that is
//! behind the feed reads for itself until it has caught up.

mod append;
mod control;
mod feed;
mod frame;
mod subscription;
mod tail;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use felix_fila_admission::Budget;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::topic::{Append, Appended, ClaimedTopic, Claims, Page, Read};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub use self::append::Defaults;
pub(crate) use self::append::{Pending, Route};
pub use self::control::Control;
pub(crate) use self::control::drained;
use self::feed::Feed;
pub use self::frame::DurableFrame;
use self::frame::Memory;
pub use self::subscription::{DurableSubscription, Output};
use crate::limits::CATCH_UP_READS;
use crate::meters::Meters;

/// The way to Fila's topics, which the server provides.
pub trait TopicLog: Send + Sync + 'static {
    /// Returns once [`append`](Self::append) may be called, or says why Fila is out of reach.
    fn connect(&self) -> BoxFuture<'_, Result<(), RequestError>>;

    /// Starts an append, behind those that were started before. It is sent again as need be, and never
    /// added twice.
    fn append(
        &self,
        topic: &str,
        append: Append,
    ) -> BoxFuture<'static, Result<Appended, RequestError>>;

    /// Reads a page. One that `is_live` must not wait behind the others.
    fn read(&self, read: Read, is_live: bool) -> BoxFuture<'_, Result<Page, RequestError>>;
}

/// The durable streams of a broker that has a control plane.
pub(crate) struct Topics {
    log: Box<dyn TopicLog>,
    claims: watch::Sender<Arc<Claims>>,
    /// By the epochs of their topics.
    feeds: Mutex<BTreeMap<u64, Weak<Feed>>>,
    memory: Arc<Memory>,
    catch_up: Semaphore,
    /// The part of `pub_inflight_bytes` that may wait for Fila, so that other streams go on without it.
    pub(crate) budget: Budget,
    meters: Arc<Meters>,
}

impl Topics {
    /// Subscribers may hold `subscriber_bytes`, and publishes `inflight_bytes`.
    pub(crate) fn new(
        log: Box<dyn TopicLog>,
        subscriber_bytes: usize,
        inflight_bytes: usize,
        meters: Arc<Meters>,
    ) -> Self {
        Self {
            log,
            claims: watch::Sender::default(),
            feeds: Mutex::default(),
            memory: Memory::new(subscriber_bytes),
            catch_up: Semaphore::new(CATCH_UP_READS),
            budget: Budget::new("pub_inflight_bytes", inflight_bytes),
            meters,
        }
    }

    /// Puts `claims` in force, and gives them if they are new.
    pub(crate) fn claim(&self, claims: &Claims) -> Option<Arc<Claims>> {
        let new = (**self.claims.borrow() != *claims).then(|| Arc::new(claims.clone()))?;
        self.claims.send_replace(new.clone());
        Some(new)
    }

    pub(crate) fn is_durable(&self, stream: &str) -> bool {
        self.claims.borrow().find(stream).is_some()
    }

    /// The bytes of events that wait for subscribers.
    pub(crate) fn held_bytes(&self) -> usize {
        self.memory.used()
    }

    /// The feed of `topic`, which runs for as long as someone holds it.
    fn feed(self: &Arc<Self>, topic: &ClaimedTopic) -> Arc<Feed> {
        let mut feeds = self.feeds.lock();
        feeds.get(&topic.epoch).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Feed::start(self.clone(), topic);
            feeds.retain(|_, feed| feed.strong_count() > 0);
            feeds.insert(topic.epoch, Arc::downgrade(&feed));
            feed
        })
    }
}
