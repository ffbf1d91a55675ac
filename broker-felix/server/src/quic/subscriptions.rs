//! One connection's subscriptions.

use std::collections::HashMap;
use std::sync::Arc;

use felix_broker::Caller;
use felix_broker::durable::Control;
use felix_broker::meters::Meters;
use felix_broker::subscribe::{AllowedPattern, Opened, Subscribe, Subscription};
use felix_fila_wire::felix::control::{Origin, Part};
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, RequestError};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::client::Client;
use super::durable_sender;
use super::send_stream::SendStream;
use super::sender::{Batching, Sender};
use crate::config::{Config, StreamMode};

/// The subscriptions by the ids that the client gave them. They end with this.
pub(super) struct Subscriptions {
    client: Client,
    subscribe: Arc<Subscribe>,
    meters: Arc<Meters>,
    batching: Batching,
    limit: usize,
    open: Mutex<HashMap<u64, Open>>,
    /// The streams that they share under `hashed_pool`.
    pool: Mutex<Vec<Arc<SendStream>>>,
    senders: TaskTracker,
}

/// The connection's end of one subscription.
enum Open {
    Memory(Arc<Subscription>),
    Durable(Arc<Control>),
}

impl Open {
    fn close(&self, taken: u64) {
        match self {
            Self::Memory(subscription) => subscription.close_after(taken),
            Self::Durable(control) => control.close(),
        }
    }

    /// Ends it after what only this broker has.
    fn finish(&self) {
        match self {
            Self::Memory(subscription) => subscription.finish(),
            Self::Durable(control) => control.close(),
        }
    }

    fn recheck(&self, caller: &Caller) -> bool {
        match self {
            Self::Memory(subscription) => subscription.recheck(caller),
            Self::Durable(control) => control.recheck(caller),
        }
    }
}

impl Subscriptions {
    pub(super) fn new(
        client: Client,
        subscribe: Arc<Subscribe>,
        config: &Config,
        meters: Arc<Meters>,
    ) -> Self {
        let pooled = config.sub_stream_mode == StreamMode::HashedPool;
        let shared = if pooled { config.sub_streams_per_conn } else { 0 };
        Self {
            pool: Mutex::new((0..shared).map(|_| SendStream::new(client.quic.clone())).collect()),
            client,
            subscribe,
            meters,
            batching: Batching::new(config),
            limit: config.max_subscriptions_per_conn,
            open: Mutex::default(),
            senders: TaskTracker::new(),
        }
    }

    pub(super) fn open(
        &self,
        id: u64,
        pattern: &AllowedPattern,
        from: (Origin, Option<Part>),
        credit: u64,
    ) -> Result<(), RequestError> {
        let (mut open, limit, quic) = (self.open.lock(), self.limit, &self.client.quic);
        // A sender outlives its subscription while a client leaves its last write unread.
        if open.len() >= limit || self.senders.len() >= 2 * limit + 1024 {
            let why = format!("this connection has max_subscriptions_per_conn ({limit}) already");
            return Err(RequestError::refused(Code::LimitReached, why));
        }
        if open.contains_key(&id) {
            let why = format!("subscription {id} is open already");
            return Err(RequestError::refused(Code::Invalid, why));
        }
        let opened = self.subscribe.open_part(pattern, from, self.client.id)?;
        let pool = self.pool.lock();
        let shared = (id as usize).checked_rem(pool.len()).map(|index| pool[index].clone());
        let (stream, meters) =
            (shared.unwrap_or_else(|| SendStream::new(quic.clone())), self.meters.clone());
        let opened = match opened {
            Opened::Memory(subscription, start) => {
                let (subscription, batching) = (Arc::new(subscription), self.batching);
                subscription.set_rtt(quic.rtt());
                subscription.grant(credit);
                let sender =
                    Sender { id, subscription: subscription.clone(), stream, batching, meters };
                subscription.spawn_on_lane(self.senders.track_future(sender.run(start)));
                Open::Memory(subscription)
            }
            Opened::Durable(subscription, seat) => {
                let control = subscription.control().clone();
                control.grant(credit);
                let sender = durable_sender::run(id, subscription, stream, meters);
                seat.spawn_on_lane(self.senders.track_future(sender));
                Open::Durable(control)
            }
        };
        if self.senders.is_closed() {
            opened.finish();
        }
        open.insert(id, opened);
        Ok(())
    }

    /// Credit may cross an unsubscribe on the wire, so an unknown id is no error.
    pub(super) fn grant(&self, credit: Credit) {
        match (self.open.lock().get(&credit.subscription), credit.bytes) {
            (Some(Open::Durable(control)), bytes) => control.grant(bytes),
            (Some(Open::Memory(subscription)), 0) => subscription.suspend_pacing(),
            (Some(Open::Memory(subscription)), bytes) => subscription.confirm(bytes),
            (None, _) => {}
        }
    }

    /// One that has ended already needs no draining.
    pub(super) fn drain(&self, id: u64) {
        match self.open.lock().get(&id) {
            Some(Open::Memory(subscription)) => subscription.drain(),
            Some(Open::Durable(control)) => control.drain(),
            None => {}
        }
    }

    /// Ends one whose client has `taken` so many events.
    pub(super) fn close(&self, id: u64, taken: u64) {
        let mut open = self.open.lock();
        open.remove(&id).inspect(|subscription| subscription.close(taken));
        if open.len() < open.capacity() / 4 {
            open.shrink_to_fit();
        }
    }

    /// Ends those that the key's grants no longer cover, and drops what waits for them.
    pub(super) fn recheck(&self) {
        self.open.lock().retain(|_, subscription| subscription.recheck(&self.client.caller));
    }

    /// Returns once the client has acknowledged everything that waits for it.
    pub(super) async fn finish(&self) {
        self.open.lock().values().for_each(|subscription| subscription.finish());
        self.senders.close();
        self.senders.wait().await;
        let pool = std::mem::take(&mut *self.pool.lock());
        futures_util::future::join_all(pool.into_iter().map(SendStream::release)).await;
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        // Each sender holds its subscription too, and ends only once that is closed.
        self.open.lock().values().for_each(|subscription| subscription.close(0));
    }
}
