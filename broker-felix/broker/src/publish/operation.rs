//! What all publishes share, and the way of one that comes alone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use felix_core::{Hub, HubError, Progress};
use felix_fila_auth::Kind;
use felix_fila_telemetry::{Span, Tracer};
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use felix_fila_wire::felix::name::{check_stream, inbox_of};
use felix_fila_wire::felix::publish::{Ack, frame_len};
use felix_fila_wire::felix::records::Records;
use tokio::time::timeout;

use super::acks::late_commit;
use super::fanout::{Fanout, shard_key};
use super::ingress::{Ingress, Reserved, overloaded};
use super::pacing::Pacing;
use super::spans::{self, Parents};
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::durable::{Defaults, Topics};
use crate::inboxes::Inboxes;

/// Publishes events.
pub struct Publish {
    pub(super) hub: Arc<Hub>,
    pub(super) topics: Option<Arc<Topics>>,
    pub(super) inboxes: Arc<Inboxes>,
    pub(super) cluster: Cluster,
    pub(super) fanout: Fanout,
    pub(super) pacing: Pacing,
    ingress: Ingress,
    tracer: OnceLock<Tracer>,
}

/// A stream that a caller may publish to.
#[derive(Clone, Copy)]
pub struct AllowedStream<'a> {
    name: &'a str,
    caller: &'a Caller,
}

impl<'a> AllowedStream<'a> {
    /// The stream's name.
    pub fn name(self) -> &'a str {
        self.name
    }
}

/// What became of a publish that came alone.
pub enum Commit {
    /// Its events have been offered to every subscriber. The first has this position.
    Done(Option<Position>),
    /// Another broker owns the stream. The caller gets the events back, to pass them on.
    NotOwned(Records, Reserved),
}

impl Publish {
    pub(crate) fn new(
        hub: Arc<Hub>,
        topics: Option<Arc<Topics>>,
        inboxes: Arc<Inboxes>,
        cluster: Cluster,
        ingress: Ingress,
        fanout: Fanout,
    ) -> Self {
        let pacing = Pacing::new(fanout.clock, fanout.meters.clone());
        Self { hub, topics, inboxes, cluster, fanout, pacing, ingress, tracer: OnceLock::new() }
    }

    /// Gives publishes spans from now on. Only the first call counts.
    pub fn trace_with(&self, tracer: Tracer) {
        self.tracer.get_or_init(|| tracer);
    }

    /// The budget in which a request's bytes are reserved once they have arrived.
    pub fn ingress(&self) -> &Ingress {
        &self.ingress
    }

    /// Requires a valid stream `name`, and the `publish` grant for it. A reply address needs none.
    pub fn authorize<'a>(
        &self,
        caller: &'a Caller,
        name: &'a str,
    ) -> Result<AllowedStream<'a>, RequestError> {
        check_stream(name)?;
        if inbox_of(name).is_none() {
            require_grant(caller, name)?;
        }
        Ok(AllowedStream { name, caller })
    }

    /// Whether a topic claims the stream `name`.
    pub fn is_durable(&self, name: &str) -> bool {
        self.topics.as_ref().is_some_and(|topics| topics.is_durable(name))
    }

    /// Offers `records` to every subscriber. Once they are past pacing, they are published even if
    /// this is dropped or times out. For a durable stream, to which `defaults` apply, it waits for Fila.
    pub async fn commit(
        &self,
        AllowedStream { name, caller }: AllowedStream<'_>,
        records: Records,
        reserved: Reserved,
        defaults: Defaults,
    ) -> Result<Commit, RequestError> {
        // Subscribers count on no delivery being much longer than a publish frame may be.
        self.ingress.check_size("the publish", frame_len(name, records.bytes().len()))?;
        self.check_requests(caller, name, &records)?;
        let side = caller.side();
        if let Some(inbox) = inbox_of(name) {
            return match self.inboxes.deliver(caller, (inbox, name), records.clone()) {
                Err(error) if error.outcome == Outcome::Redirect => {
                    Ok(Commit::NotOwned(records, reserved))
                }
                outcome => outcome.map(Commit::Done),
            };
        }
        if let Some((topics, route)) =
            self.topics.as_ref().and_then(|it| Some((it, it.route(name)?)))
        {
            let len = records.bytes().len();
            let part = topics.budget.acquire(len.min(topics.budget.limit()));
            let part = timeout(self.fanout.settings.publish_queue_wait_timeout, part).await;
            let part = part.map_err(|_| overloaded("half of pub_inflight_bytes"))?;
            let pending = topics.publish(route, name, records.clone(), defaults).await?;
            let held = (self.record(name, &records, len, Parents::Unknown), reserved, part);
            let task = self.fanout.spawn(0, async move { (pending.committed().await, held).0 });
            return Ok(Commit::Done(task.await.map_err(internal)??.position(0)));
        }
        let stream = loop {
            let stream = match self.hub.stream(name) {
                Ok(stream) => stream,
                Err(HubError::NotOwned) => return Ok(Commit::NotOwned(records, reserved)),
                Err(error) => return Err(self.cluster.refusal(&error, name, side)),
            };
            let Err(why) = self.cluster.check_lease(Some(name.as_bytes())) else { break stream };
            self.cluster.wait_for_lease(name.as_bytes(), why).await?;
        };
        if self.pacing.is_paced(&stream) {
            self.pacing.wait(&stream).await;
            if stream.is_retired() {
                return Err(self.cluster.redirect(name.as_bytes(), side));
            }
        }
        let spans = self.record(name, &records, records.bytes().len(), Parents::Unknown);
        let (key, mut turn) = (shard_key(&stream), self.fanout.turn());
        let paced_until = self.fanout.pacing_deadline();
        let task = self.fanout.spawn(key, async move {
            let mut progress = Progress { rest: records, ack: Some(Ack::default()), paced_until };
            turn.fan_out(&stream, &mut progress).await;
            drop((spans, reserved));
            progress.ack?.position(0)
        });
        let done = timeout(self.fanout.settings.ack_wait_timeout, task).await;
        done.map_err(|_| late_commit())?.map(Commit::Done).map_err(internal)
    }

    /// The tracer, if spans are exported.
    pub(super) fn tracer(&self) -> Option<&Tracer> {
        self.tracer.get().filter(|tracer| tracer.is_on())
    }

    /// Counts an admitted publish of `bytes`, and starts its spans.
    #[inline]
    pub(super) fn record(
        &self,
        stream: &str,
        records: &Records,
        bytes: usize,
        parents: Parents,
    ) -> Vec<Span> {
        self.fanout.meters.bytes_in.fetch_add(bytes as u64, Relaxed);
        self.tracer().map_or_else(Vec::new, |tracer| spans::start(tracer, stream, records, parents))
    }
}

#[inline]
pub(super) fn require_grant(caller: &Caller, stream: &str) -> Result<(), RequestError> {
    caller.require("publish", Kind::Publish, stream)
}

fn internal(error: tokio::task::JoinError) -> RequestError {
    RequestError::unknown(Code::Internal, error.to_string())
}
