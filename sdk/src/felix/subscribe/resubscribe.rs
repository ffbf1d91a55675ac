//! The task that keeps one subscription attached: to its stream's owner, or to every broker.
//!
//! A pattern that touches durable streams has one more upstream, which any one broker serves.

use std::sync::Arc;

use felix_fila_backlog::Limits;
use felix_fila_wire::felix::control::{Origin, Part, Request};
use felix_fila_wire::felix::name::Pattern;
use futures_util::StreamExt;
use futures_util::future::{OptionFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use tokio_util::task::AbortOnDropHandle;

use super::{Subscription, Terms};
use crate::felix::delivery::{Feed, Inbox, Route};
use crate::felix::error::CallError;
use crate::felix::pool::{ConnectionPool, HANDOVER, Node};
use crate::felix::{ConnectError, Policy, Position};

/// A position that no broker ever gives out, so resuming from it starts with a gap.
pub(super) const NOWHERE: Origin = Origin::Position(Position::new(0, 0));

/// The most bytes that wait in the client for a member of a group. The rest are left to the others.
const MEMBER_BYTES: usize = 256 << 10;

pub(super) struct Resubscriber {
    connections: Arc<ConnectionPool>,
    turn: usize,
    pattern: Pattern,
    inbox: Arc<Inbox>,
    terms: Terms,
}

/// The subscription's part on one broker, which is one of the inbox's sources.
struct Upstream {
    source: u64,
    from: Origin,
    /// The broker that it stays with. Without one it follows the owner of the stream, or for the
    /// durable part of a pattern the owner of the pattern's text.
    node: Option<Arc<Node>>,
}

type Attached = (Route, Arc<Node>);

impl Resubscriber {
    /// Subscribes, and leaves a task to resume after each lost connection or change of broker.
    pub(super) async fn start(
        connections: Arc<ConnectionPool>,
        turn: usize,
        pattern: Pattern,
        terms: Terms,
    ) -> Result<Subscription, CallError> {
        let (welcome, config) = (connections.welcome()?, &connections.config);
        let limits = Limits::queue(
            config.client_sub_queue_capacity,
            config.client_sub_queue_bytes,
            welcome.event_batch_max_events,
            welcome.event_batch_max_bytes,
        );
        let (limits, policy) = match terms.group {
            Some(_) => (
                Limits { bytes: limits.bytes.min(MEMBER_BYTES), ..limits },
                terms.policy.or(Some(Policy::Block)),
            ),
            None => (limits, terms.policy),
        };
        let inbox = Arc::new(Inbox::new(limits, policy, welcome.subscriber_pacing));
        let (from, cursor) = (terms.from, terms.cursor.clone());
        let stamped = config.bench_embed_ts;
        let resubscriber =
            Self { connections, turn, pattern: pattern.clone(), inbox: inbox.clone(), terms };
        let nodes = match pattern.has_one_owner() {
            true => vec![None],
            false => resubscriber.connections.map().nodes.iter().cloned().map(Some).collect(),
        };
        let upstreams =
            nodes.into_iter().map(|node| resubscriber.first(resubscriber.upstream(node, from)));
        let mut upstreams = try_join_all(upstreams).await?;
        if inbox.has_durable_part.initialized() {
            upstreams.push(resubscriber.first(resubscriber.upstream(None, from)).await?);
        }
        let cursor = cursor.or_else(|| inbox.first_cursor());
        let _resubscriber = AbortOnDropHandle::new(tokio::spawn(resubscriber.run(upstreams)));
        Ok(Subscription { pattern, inbox, current: None, cursor, stamped, _resubscriber })
    }

    fn upstream(&self, node: Option<Arc<Node>>, from: Origin) -> Upstream {
        Upstream { source: self.inbox.add_source(), from, node }
    }

    /// Attaches an upstream for a caller who waits, unless its broker leaves the cluster first.
    async fn first(&self, upstream: Upstream) -> Result<(Upstream, Option<Attached>), CallError> {
        let attached = {
            let attach = || async { self.connections.for_call(|| self.attach(&upstream)).await? };
            match &upstream.node {
                Some(node) => {
                    node.departed.run_until_cancelled(self.connections.following(attach)).await
                }
                None => Some(self.connections.following(attach).await),
            }
        };
        Ok((upstream, attached.transpose()?))
    }

    /// One attempt to subscribe. The outer error is one that another attempt may get past.
    async fn attach(
        &self,
        upstream: &Upstream,
    ) -> Result<Result<Attached, CallError>, ConnectError> {
        let (map, pattern) = (self.connections.map(), self.pattern.as_str());
        let node = upstream.node.as_ref().unwrap_or_else(|| map.owner(pattern.as_bytes()));
        let router = node.router(&self.connections, self.turn).await?;
        let (tap, position) = self.inbox.attach(upstream.source);
        let route = router.route(Feed::new(self.inbox.clone(), tap));
        let control = &route.router.connection.control;
        let Terms { cursor, group, owner, .. } = &self.terms;
        let part = (!self.pattern.has_one_owner()).then(|| match upstream.node {
            Some(_) => Part::Memory,
            None => Part::Durable(self.inbox.cursor().map(|(it, _)| it).or(cursor.clone())),
        });
        let (subscription, pattern) = (route.id, pattern.into());
        let from = position.map_or(upstream.from, Origin::Position);
        let credit = self.inbox.borrow_from(tap, control.clone(), route.id);
        let request = match group.clone() {
            Some(group) => Request::Join {
                subscription,
                pattern,
                group,
                credit,
                part,
                resumes: from != Origin::Latest,
            },
            None => Request::Subscribe {
                subscription,
                pattern,
                from,
                credit,
                part,
                owner: owner.clone(),
            },
        };
        control.use_view(&map.view);
        match control.request::<()>(&request).await {
            Ok(()) => {}
            Err(CallError::Lost(_)) => {
                route.router.connection.quic.close(0u8.into(), b"");
                return Err(ConnectError::Lost(route.router.drained().await));
            }
            Err(error) => return Ok(Err(error)),
        }
        // Until the broker has said where delivery starts, there is no place to resume from.
        tokio::select! {
            biased;
            _ = route.feed.started.wait() => {}
            why = route.feed.ended.wait() => return Ok(Err(why.clone())),
            reason = route.router.drained() => return Err(ConnectError::Lost(reason)),
        }
        Ok(Ok((route, node.clone())))
    }

    async fn run(self, upstreams: Vec<(Upstream, Option<Attached>)>) {
        tokio::select! {
            () = self.inbox.shed_when_overloaded() => {}
            error = self.keep_all(upstreams) => self.inbox.end(match error {
                CallError::Connect(ConnectError::Closed) => None,
                error => Some(error.into()),
            }),
        }
    }

    /// Keeps every upstream, and gives a pattern one more for each broker that joins.
    async fn keep_all(&self, upstreams: Vec<(Upstream, Option<Attached>)>) -> CallError {
        let mut known =
            Vec::from_iter(upstreams.iter().filter_map(|(upstream, _)| upstream.node.clone()));
        let mut follows_owner = upstreams.iter().any(|(upstream, _)| upstream.node.is_none());
        let mut kept =
            FuturesUnordered::from_iter(upstreams.into_iter().map(|upstream| self.keep(upstream)));
        let (mut maps, is_pattern) = (self.connections.maps(), !self.pattern.has_one_owner());
        maps.mark_changed();
        while !(kept.is_empty() && self.inbox.is_draining.initialized()) {
            tokio::select! {
                Some(outcome) = kept.next() => if let Err(error) = outcome {
                    return error;
                },
                _ = self.inbox.is_draining.wait(), if kept.is_empty() => {}
                _ = self.inbox.has_durable_part.wait(), if !follows_owner => {
                    follows_owner = true;
                    kept.push(self.keep((self.upstream(None, NOWHERE), None)));
                }
                _ = maps.changed(), if is_pattern => {
                    let nodes = maps.borrow_and_update().nodes.clone();
                    for node in &nodes {
                        if !known.iter().any(|known| Arc::ptr_eq(known, node)) {
                            let upstream = self.upstream(Some(node.clone()), NOWHERE);
                            kept.push(self.keep((upstream, None)));
                        }
                    }
                    known = nodes;
                }
            }
        }
        ConnectError::Closed.into()
    }

    /// Keeps one upstream attached, until it is drained or the broker that it stays with is gone.
    async fn keep(
        &self,
        (upstream, mut attached): (Upstream, Option<Attached>),
    ) -> Result<(), CallError> {
        loop {
            if let Some((route, node)) = attached
                && self.hold(&upstream, route, &node).await?
            {
                return Ok(());
            }
            let resumed = Box::pin(self.connections.for_subscription(|| self.resume(&upstream)));
            let departed =
                OptionFuture::from(upstream.node.as_ref().map(|node| node.departed.cancelled()));
            let resumed = tokio::select! {
                biased;
                _ = self.inbox.is_draining.wait() => None,
                Some(()) = departed => None,
                resumed = resumed => Some(resumed),
            };
            let Some(resumed) = resumed else { break };
            attached = Some(resumed??);
        }
        self.inbox.remove_source(upstream.source);
        Ok(())
    }

    /// As [`attach`](Self::attach), but a broker that redirects for now does not end it.
    async fn resume(
        &self,
        upstream: &Upstream,
    ) -> Result<Result<Attached, CallError>, ConnectError> {
        match self.attach(upstream).await? {
            Err(why) if why.is_redirect() => Err(ConnectError::Lost(why.to_string())),
            outcome => Ok(outcome),
        }
    }

    /// Returns once nothing more will come by `route`, with an error if nothing will by another. True
    /// means that it has been drained.
    async fn hold(
        &self,
        upstream: &Upstream,
        route: Route,
        node: &Arc<Node>,
    ) -> Result<bool, CallError> {
        let drain = async {
            self.inbox.is_draining.wait().await;
            route
                .router
                .connection
                .control
                .request::<()>(&Request::Drain { subscription: route.id })
                .await
        };
        let outlived = async {
            if upstream.node.is_some() {
                node.departed.cancelled().await;
                // A broker that is back, at once or after it was expired, gets a new upstream, and
                // two would repeat events.
                _ = self
                    .connections
                    .maps()
                    .wait_for(|map| map.nodes.iter().any(|live| live.id == node.id))
                    .await;
                return;
            }
            let name = self.pattern.as_str().as_bytes();
            _ = self.connections.maps().wait_for(|map| !Arc::ptr_eq(map.owner(name), node)).await;
            // The old owner ends the subscription after its last event, if it can learn the news.
            route.router.connection.control.use_view(&self.connections.map().view);
            tokio::time::sleep(HANDOVER).await;
        };
        tokio::select! {
            biased;
            why = route.feed.ended.wait() => {
                let resumes = why.is_redirect() && self.connections.reconnects();
                let is_drained = !why.is_redirect() && self.inbox.is_draining.initialized();
                if resumes || is_drained { Ok(is_drained) } else { Err(why.clone()) }
            }
            _ = route.router.drained() => Ok(false),
            () = outlived => Ok(false),
            Err(CallError::Refused(_)) = drain => Ok(false),
        }
    }
}
