//! Events on their way out: a connection's subscriptions, and the lanes that write to them.

mod courier;
mod lanes;
mod outlet;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use courier::Courier;
use felix_core::Subscriber;
use felix_fila_auth::Kind;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::name::Pattern;
pub(crate) use lanes::Lanes;
use outlet::Outlet;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::access;
use crate::config::StreamMode;
use crate::connection::Connection;

/// One connection's subscriptions, by the ids that its client gave them. They end with this.
pub(crate) struct Subscriptions {
    connection: Connection,
    open: Mutex<HashMap<u64, Open>>,
    /// The streams that they share under `hashed_pool`.
    pool: Mutex<Vec<Arc<Outlet>>>,
    couriers: TaskTracker,
}

struct Open {
    subscriber: Arc<Subscriber>,
    /// Why the broker has ended it, for its courier to tell the client.
    verdict: Arc<OnceLock<RequestError>>,
}

impl Subscriptions {
    pub(crate) fn new(connection: Connection) -> Self {
        let config = &connection.broker.config;
        let pooled = config.sub_stream_mode == StreamMode::HashedPool;
        let shared = if pooled { config.sub_streams_per_conn } else { 0 };
        let pool = Mutex::new((0..shared).map(|_| Outlet::new(connection.quic.clone())).collect());
        Self { connection, open: Mutex::default(), pool, couriers: TaskTracker::new() }
    }

    pub(crate) fn open(
        &self,
        id: u64,
        pattern: &str,
        from: Origin,
        credit: u64,
    ) -> Result<(), RequestError> {
        let Connection { broker, quic, side, .. } = &self.connection;
        let mut open = self.open.lock();
        let limit = broker.config.max_subscriptions_per_conn;
        // A courier outlives its subscription while a client leaves its last write unread.
        if open.len() >= limit || self.couriers.len() >= 2 * limit + 1024 {
            let why = format!("this connection has max_subscriptions_per_conn ({limit}) already");
            return Err(RequestError::refused(Code::LimitReached, why));
        }
        if open.contains_key(&id) {
            return Err(RequestError::refused(
                Code::Invalid,
                format!("subscription {id} is open already"),
            ));
        }
        let subscribed = broker.hub.subscribe(Pattern::parse(pattern)?, from);
        let (subscriber, start) = subscribed.map_err(|why| broker.refusal(&why, pattern, *side))?;
        subscriber.set_rtt(quic.rtt());
        subscriber.grant(credit);
        if self.couriers.is_closed() {
            subscriber.finish();
        }
        let pool = self.pool.lock();
        let shared = (id as usize).checked_rem(pool.len()).map(|index| pool[index].clone());
        let outlet = shared.unwrap_or_else(|| Outlet::new(quic.clone()));
        let verdict = Arc::<OnceLock<RequestError>>::default();
        let courier = Courier::new(broker.clone(), id, subscriber.clone(), outlet);
        broker.lanes.add(
            self.connection.id,
            &subscriber,
            self.couriers.track_future(courier.run(start, *side, verdict.clone())),
        );
        open.insert(id, Open { subscriber, verdict });
        Ok(())
    }

    /// Credit may cross an unsubscribe on the wire, so an unknown id is no fault.
    pub(crate) fn grant(&self, credit: Credit) {
        let now = self.connection.broker.now();
        match (self.open.lock().get(&credit.subscription), credit.bytes) {
            (Some(open), 0) => open.subscriber.suspend_pacing(now),
            (Some(open), bytes) => open.subscriber.confirm(bytes, now),
            (None, _) => {}
        }
    }

    pub(crate) fn close(&self, id: u64) {
        let mut open = self.open.lock();
        open.remove(&id).inspect(|open| self.end(&open.subscriber));
        if open.len() < open.capacity() / 4 {
            open.shrink_to_fit();
        }
    }

    /// Ends those that the key's grants no longer cover, and drops what waits for them.
    pub(crate) fn review(&self) {
        self.open.lock().retain(|_, Open { subscriber, verdict }| {
            let pattern = subscriber.pattern().as_str();
            let Err(denied) = self.connection.session.check("subscribe", Kind::Subscribe, pattern)
            else {
                return true;
            };
            verdict.get_or_init(|| access::refusal(denied));
            self.end(subscriber);
            false
        });
    }

    /// Returns once the client has acknowledged everything that waits for it.
    pub(crate) async fn finish(&self) {
        self.open.lock().values().for_each(|open| open.subscriber.finish());
        self.couriers.close();
        self.couriers.wait().await;
        let pool = std::mem::take(&mut *self.pool.lock());
        futures_util::future::join_all(pool.into_iter().map(Outlet::release)).await;
    }

    fn end(&self, subscriber: &Subscriber) {
        self.connection.broker.hub.unsubscribe(subscriber);
        self.connection.broker.lanes.remove(subscriber);
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        self.open.lock().values().for_each(|open| self.end(&open.subscriber));
    }
}
