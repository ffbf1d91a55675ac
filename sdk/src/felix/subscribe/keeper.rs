//! The task that keeps one subscription attached: to its stream's owner, or to every broker.

use std::sync::Arc;

use felix_fila_backlog::Limits;
use felix_fila_wire::felix::control::{Origin, Request};
use felix_fila_wire::felix::name::Pattern;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio_util::task::AbortOnDropHandle;

use super::Subscription;
use super::feed::Feed;
use super::inbox::Inbox;
use super::router::Route;
use crate::felix::error::CallError;
use crate::felix::link::{HANDOVER, Link, Node};
use crate::felix::{ConnectError, Policy, Position};

/// No broker has been here, so one that is asked to resume from it starts after a gap.
const NOWHERE: Origin = Origin::Position(Position::new(0, 0));

pub(super) struct Keeper {
    link: Arc<Link>,
    turn: usize,
    pattern: Pattern,
    inbox: Arc<Inbox>,
}

/// One of the inbox's sources.
struct Leg {
    source: u64,
    from: Origin,
    /// The broker that it stays with. Without one it follows the stream's owner.
    node: Option<Arc<Node>>,
}

type Attached = (Route, Arc<Node>);

impl Keeper {
    /// Subscribes, and leaves a task to resume after each lost connection or change of broker.
    pub(super) async fn start(
        link: Arc<Link>,
        turn: usize,
        pattern: Pattern,
        from: Origin,
        policy: Option<Policy>,
    ) -> Result<Subscription, CallError> {
        let (welcome, config) = (link.welcome()?, &link.config);
        let limits = Limits::queue(
            config.client_sub_queue_capacity,
            config.client_sub_queue_bytes,
            welcome.event_batch_max_events,
            welcome.event_batch_max_bytes,
        );
        let inbox = Arc::new(Inbox::new(limits, policy, welcome.subscriber_pacing));
        let stamped = config.bench_embed_ts;
        let keeper = Self { link, turn, pattern: pattern.clone(), inbox: inbox.clone() };
        let nodes = match pattern.stream() {
            Some(_) => vec![None],
            None => keeper.link.map().nodes.iter().cloned().map(Some).collect(),
        };
        let legs = nodes.into_iter().map(|node| keeper.first(keeper.leg(node, from)));
        let legs = try_join_all(legs).await?;
        let _keeper = AbortOnDropHandle::new(tokio::spawn(keeper.run(legs)));
        Ok(Subscription { pattern, inbox, current: None, stamped, _keeper })
    }

    fn leg(&self, node: Option<Arc<Node>>, from: Origin) -> Leg {
        Leg { source: self.inbox.add_source(), from, node }
    }

    /// Attaches a leg for a caller who waits, unless its broker leaves the cluster first.
    async fn first(&self, leg: Leg) -> Result<(Leg, Option<Attached>), CallError> {
        let attached = {
            let attach = || async { self.link.for_call(|| self.attach(&leg)).await? };
            match &leg.node {
                Some(node) => node.departed.run_until_cancelled(self.link.following(attach)).await,
                None => Some(self.link.following(attach).await),
            }
        };
        Ok((leg, attached.transpose()?))
    }

    /// One attempt to subscribe. The outer error is one that another attempt may get past.
    async fn attach(&self, leg: &Leg) -> Result<Result<Attached, CallError>, ConnectError> {
        let (map, pattern) = (self.link.map(), self.pattern.as_str());
        let node = leg.node.as_ref().unwrap_or_else(|| map.owner(pattern.as_bytes()));
        let router = node.router(&self.link, self.turn).await?;
        let (tap, position) = self.inbox.attach(leg.source);
        let route = router.route(Feed::new(self.inbox.clone(), tap));
        let control = &route.router.connection.control;
        let request = Request::Subscribe {
            subscription: route.id,
            pattern: pattern.into(),
            from: position.map_or(leg.from, Origin::Position),
            credit: self.inbox.borrow_from(tap, control.clone(), route.id),
        };
        control.use_view(&map.view);
        match control.request::<()>(&request).await {
            Ok(()) => {}
            Err(CallError::Lost(_)) => {
                route.router.connection.quic.close(0u8.into(), b"");
                return Err(ConnectError::Lost(route.router.drained().await));
            }
            Err(fault) => return Ok(Err(fault)),
        }
        // Until the broker has said where delivery starts, there is no place to resume from.
        tokio::select! {
            biased;
            _ = route.feed.started.wait() => {}
            reason = route.router.drained() => return Err(ConnectError::Lost(reason)),
        }
        Ok(Ok((route, node.clone())))
    }

    async fn run(self, legs: Vec<(Leg, Option<Attached>)>) {
        tokio::select! {
            () = self.inbox.shed_when_overloaded() => {}
            fault = self.keep_all(legs) => self.inbox.end(match fault {
                CallError::Connect(ConnectError::Closed) => None,
                fault => Some(fault.into()),
            }),
        }
    }

    /// Keeps every leg, and gives a pattern one more for each broker that joins.
    async fn keep_all(&self, legs: Vec<(Leg, Option<Attached>)>) -> CallError {
        let mut known = Vec::from_iter(legs.iter().filter_map(|(leg, _)| leg.node.clone()));
        let mut kept = FuturesUnordered::from_iter(legs.into_iter().map(|leg| self.keep(leg)));
        let (mut maps, is_pattern) = (self.link.maps(), self.pattern.stream().is_none());
        maps.mark_changed();
        loop {
            tokio::select! {
                Some(outcome) = kept.next() => if let Err(fault) = outcome {
                    return fault;
                },
                _ = maps.changed(), if is_pattern => {
                    let nodes = maps.borrow_and_update().nodes.clone();
                    for node in &nodes {
                        if !known.iter().any(|known| Arc::ptr_eq(known, node)) {
                            kept.push(self.keep((self.leg(Some(node.clone()), NOWHERE), None)));
                        }
                    }
                    known = nodes;
                }
            }
        }
    }

    /// Keeps one leg attached, until the broker that it stays with is gone.
    async fn keep(&self, (leg, mut attached): (Leg, Option<Attached>)) -> Result<(), CallError> {
        loop {
            if let Some((route, node)) = attached {
                self.hold(&leg, route, &node).await?;
            }
            let resumed = Box::pin(self.link.for_subscription(|| self.resume(&leg)));
            let resumed = match &leg.node {
                Some(node) => node.departed.run_until_cancelled(resumed).await,
                None => Some(resumed.await),
            };
            let Some(resumed) = resumed else { break };
            attached = Some(resumed??);
        }
        self.inbox.remove_source(leg.source);
        Ok(())
    }

    /// As [`attach`](Self::attach), but a broker that redirects for now does not end it.
    async fn resume(&self, leg: &Leg) -> Result<Result<Attached, CallError>, ConnectError> {
        match self.attach(leg).await? {
            Err(why) if why.is_redirect() => Err(ConnectError::Lost(why.to_string())),
            outcome => Ok(outcome),
        }
    }

    /// Returns once nothing more will come by `route`, with an error if nothing will by another.
    async fn hold(&self, leg: &Leg, route: Route, node: &Arc<Node>) -> Result<(), CallError> {
        let outlived = async {
            if leg.node.is_some() {
                node.departed.cancelled().await;
                // A broker that is back, at once or after it was expired, gets a new leg, and two
                // would repeat events.
                _ = self
                    .link
                    .maps()
                    .wait_for(|map| map.nodes.iter().any(|live| live.id == node.id))
                    .await;
                return;
            }
            let name = self.pattern.as_str().as_bytes();
            _ = self.link.maps().wait_for(|map| !Arc::ptr_eq(map.owner(name), node)).await;
            // The old owner ends the subscription after its last event, if it can learn the news.
            route.router.connection.control.use_view(&self.link.map().view);
            tokio::time::sleep(HANDOVER).await;
        };
        tokio::select! {
            biased;
            why = route.feed.ended.wait() => match why.is_redirect() && self.link.reconnects() {
                true => Ok(()),
                false => Err(why.clone()),
            },
            _ = route.router.drained() => Ok(()),
            () = outlived => Ok(()),
        }
    }
}
