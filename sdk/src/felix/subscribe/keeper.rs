//! The task that keeps one subscription attached to a broker.

use std::sync::Arc;

use felix_fila_backlog::Limits;
use felix_fila_wire::felix::control::{Origin, Request};
use felix_fila_wire::felix::name::Pattern;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::router::Route;
use super::{EventPool, Subscription};
use crate::felix::error::Fault;
use crate::felix::{ConnectError, Policy};

pub(super) struct Keeper {
    pool: Arc<EventPool>,
    turn: usize,
    pattern: Pattern,
    from: Origin,
    inbox: Arc<Inbox>,
}

impl Keeper {
    /// Subscribes, and leaves a task to resume after each lost connection.
    pub(super) async fn start(
        pool: Arc<EventPool>,
        turn: usize,
        pattern: Pattern,
        from: Origin,
        policy: Option<Policy>,
    ) -> Result<Subscription, Fault> {
        let (link, config) = (&pool.link, &pool.link.config);
        let welcome = link.for_call(|| pool.router(turn)).await?.connection.welcome;
        let limits = Limits {
            batches: config.client_sub_queue_capacity,
            bytes: config.client_sub_queue_bytes,
            batch_events: welcome.event_batch_max_events,
            batch_bytes: welcome.event_batch_max_bytes,
        };
        let inbox = Arc::new(Inbox::new(limits, policy));
        let keeper =
            Self { pool: pool.clone(), turn, pattern: pattern.clone(), from, inbox: inbox.clone() };
        let route = link.for_call(|| keeper.attach()).await??;
        Ok(Subscription {
            pattern,
            inbox,
            current: None,
            stamped: config.bench_embed_ts,
            _keeper: AbortOnDropHandle::new(tokio::spawn(keeper.run(route))),
        })
    }

    /// One attempt to subscribe. The outer error is one that another attempt may get past.
    async fn attach(&self) -> Result<Result<Route, Fault>, ConnectError> {
        let route = self.pool.router(self.turn).await?.route(self.inbox.clone());
        let control = &route.router.connection.control;
        let request = Request::Subscribe {
            subscription: route.id,
            pattern: self.pattern.as_str().into(),
            from: self.inbox.position().map_or(self.from, Origin::Position),
            credit: self.inbox.borrow_from(control.clone(), route.id),
        };
        match control.request::<()>(&request).await {
            Ok(()) => {}
            // Frames may still be on their way to the inbox, and the next attempt must come after.
            Err(Fault::Lost(_)) => {
                route.router.connection.quic.close(0u8.into(), b"");
                return Err(ConnectError::Lost(route.router.drained().await));
            }
            Err(fault) => return Ok(Err(fault)),
        }
        // Until the broker has said where delivery starts, there is no place to resume from.
        while self.inbox.position().is_none() {
            tokio::select! {
                () = self.inbox.milestone.notified() => {}
                reason = route.router.drained() => return Err(ConnectError::Lost(reason)),
            }
        }
        Ok(Ok(route))
    }

    async fn run(self, route: Route) {
        tokio::select! {
            () = self.inbox.shed_when_overloaded() => {}
            outcome = self.keep(route) => self.inbox.end(match outcome {
                Ok(()) | Err(Fault::Connect(ConnectError::Closed)) => None,
                Err(fault) => Some(fault.into()),
            }),
        }
    }

    async fn keep(&self, mut route: Route) -> Result<(), Fault> {
        while !self.inbox.has_ended() {
            tokio::select! {
                () = self.inbox.milestone.notified() => continue,
                _ = route.router.drained() => {}
            }
            drop(route);
            route = Box::pin(self.pool.link.for_subscription(|| self.attach())).await??;
        }
        Ok(())
    }
}
