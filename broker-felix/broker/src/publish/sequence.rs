//! Admits, refuses or sheds publishes that must keep their order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use felix_core::{HubError, Progress, Stream};
use felix_fila_admission::{Permit, TryAcquireError};
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use felix_fila_wire::felix::publish::{self, Ack};
use felix_fila_wire::name::inbox_of;
use felix_fila_wire::records::Records;
use felix_fila_wire::topic;

use super::acks::{Acks, Promise};
use super::deadlines::Deadlines;
use super::durable::Commits;
use super::ingress::overloaded;
use super::operation::{Publish, require_grant};
use super::publisher::Publisher;
use super::spans::Parents;
use super::turn::Turn;
use super::worker::Job;
use crate::cluster::Routing;
use crate::durable::{Defaults, Route, Topics};
use crate::limits::DURABLE_ACK;
use crate::meters::{Stage, Stopwatch};

/// Why a publish was not admitted.
#[derive(Debug)]
pub enum Rejected {
    /// It may be admitted another time. If it is un-acked, it counts as [shed](Sequence::shed).
    NoRoom(RequestError),
    /// Its key lacks the grant, it is a request that nobody would get, its stream is durable and cannot take it, or its client follows no
    /// view and has come to a broker that may not serve the stream.
    Denied(RequestError),
    /// It can never be admitted.
    Invalid(RequestError),
}

/// The budget that is reserved for one publish.
#[must_use]
pub struct Ticket {
    budget: Permit,
    len: usize,
    request: Option<u32>,
    stopwatch: Stopwatch,
    origin: Option<topic::Sequence>,
}

impl Ticket {
    /// Gives the publish the number that its client gave its first event, if it did.
    pub fn numbered(self, origin: Option<topic::Sequence>) -> Self {
        Self { origin, ..self }
    }
}

/// Publishes in order: for each, [`reserve`](Self::reserve), [`publish`](Self::publish)
/// and [`give_way`](Self::give_way).
///
/// Every method is cancel safe: an admitted publish is never held across an `await`.
pub struct Sequence<'a, A> {
    publisher: &'a Publisher,
    shared: &'a Publish,
    acks: &'a Arc<A>,
    deadlines: Deadlines,
    turn: Turn,
    routing: Routing,
    /// The hub's count of handovers when a publish was first redirected under the client's view.
    fence: Option<u64>,
    /// The last stream published to, and its worker's index.
    recent: Option<(Arc<Stream>, usize)>,
    /// Started by the first publish to a durable stream.
    commits: Option<Commits>,
    sampled: u32,
}

impl<'a, A: Acks> Sequence<'a, A> {
    /// A sequence of `publisher`'s, whose acks go to `acks`.
    pub fn new(publisher: &'a Publisher, acks: &'a Arc<A>) -> Self {
        let shared = &*publisher.publish;
        Self {
            publisher,
            shared,
            acks,
            deadlines: Deadlines::new(&shared.fanout.settings),
            turn: shared.fanout.turn(),
            routing: shared.cluster.routing(),
            fence: None,
            recent: None,
            commits: None,
            sampled: 0,
        }
    }

    /// Notes the view that the client routes the publishes after this by.
    pub async fn use_view(&mut self, view: ViewId) {
        self.routing.use_view(view).await;
        self.fence = None;
    }

    /// Gives the next publish a timeout of its own, because it has only just arrived. One that has
    /// been waiting behind a refused publish shares that one's.
    pub fn renew_timeout(&mut self) {
        self.deadlines.renew();
    }

    /// Whether spans are exported. If not, nobody needs to look for [`Parents`].
    pub fn is_traced(&self) -> bool {
        self.shared.tracer().is_some()
    }

    /// Reserves budget for a publish of `len` bytes. With a `request` number it is acked, and waits
    /// up to `publish_queue_wait_timeout_ms`. Without one it waits as `pub_ingress_wait` says.
    pub async fn reserve(&mut self, len: usize, request: Option<u32>) -> Result<Ticket, Rejected> {
        let stopwatch = self.shared.fanout.meters.sample(&mut self.sampled);
        let budget = &self.publisher.budget;
        let budget = match budget.try_acquire(len) {
            Ok(permit) => permit,
            Err(TryAcquireError::TooLarge(error)) => {
                let why = error.to_string();
                return Err(Rejected::Invalid(RequestError::refused(Code::TooLarge, why)));
            }
            Err(TryAcquireError::Full { setting }) => {
                let room = async { budget.acquire(len).await.ok() };
                let permit = self.deadlines.wait(request.is_some(), room).await;
                permit.ok_or_else(|| Rejected::NoRoom(overloaded(setting)))?
            }
        };
        Ok(Ticket { budget, len, request, stopwatch, origin: None })
    }

    /// Checks the caller's grant, and admits `events`. If they are acked, that is once they are
    /// admitted, or under `ack_on_commit` once every subscriber has been offered them. For a
    /// durable stream it is once Fila has committed them.
    pub async fn publish(
        &mut self,
        ticket: Ticket,
        events: publish::Publish,
        parents: Parents,
    ) -> Result<(), Rejected> {
        let (shared, name) = (self.shared, events.stream());
        let (caller, inbox) = (&self.publisher.caller, inbox_of(name));
        if inbox.is_none() {
            require_grant(caller, name).map_err(Rejected::Denied)?;
        }
        shared.check_requests(caller, name, &events.records).map_err(Rejected::Denied)?;
        if let Some(inbox) = inbox {
            return self.reply(&ticket, (inbox, name), events.records.clone());
        }
        if let Some(topics) = &shared.topics
            && self.recent_stream(name).is_none()
            && let Some(route) = topics.route(name)
        {
            // Boxed, so that the usual publish is a small future.
            return Box::pin(self.append(topics, route, ticket, events, parents)).await;
        }
        let Ticket { budget, len, request, mut stopwatch, .. } = ticket;
        let (fanout, meters, acked) = (&shared.fanout, &*shared.fanout.meters, request.is_some());
        let (mut stream, mut index) = self.leased_stream(name, acked).await?;
        if acked && shared.pacing.is_paced(&stream) {
            // Time spent in pacing does not count toward the timeout.
            self.deadlines.renew();
            shared.pacing.wait(&stream).await;
            // The stream may have moved to another broker meanwhile.
            (stream, index) = self.leased_stream(name, acked).await?;
        }
        let worker = self.publisher.worker(index);
        let place = match worker.try_reserve(&events.records) {
            Some(place) => place,
            None => (self.deadlines.wait(acked, worker.reserve(&events.records)).await)
                .ok_or_else(|| Rejected::NoRoom(overloaded("pub_queue_depth")))?,
        };
        self.deadlines.renew();
        meters.lap(&mut stopwatch, Stage::Admit);
        let _spans = shared.record(name, &events.records, len, parents);

        let on_commit = request.filter(|_| fanout.settings.ack_on_commit);
        if let (Some(request), None) = (request, on_commit) {
            self.acks.ack(request, &Ack::default());
        }
        let paced_until = if acked { fanout.pacing_deadline() } else { Duration::ZERO };
        let ack = on_commit.map(|_| Ack::default());
        let progress = Progress { rest: events.records, ack, paced_until };
        let mut job =
            Job { stream, progress, promise: None, stopwatch, _spans, _room: (budget, place) };
        if worker.is_idle() {
            self.deadlines.end_overload();
            if !fanout.is_sharded() && self.turn.try_fan_out(&job.stream, &mut job.progress) {
                meters.lap(&mut job.stopwatch, Stage::Fanout);
                if let (Some(request), Some(ack)) = (on_commit, &job.progress.ack) {
                    self.acks.ack(request, ack);
                }
                return Ok(());
            }
        }
        let patience = fanout.settings.ack_wait_timeout;
        job.promise = on_commit.map(|request| Promise::new(self.acks.clone(), request, patience));
        worker.push(job);
        Ok(())
    }

    /// Waits until Fila has answered every publish to a durable stream. Gives the error of the first
    /// un-acked one that failed since the last call.
    pub async fn flush(&mut self) -> Option<RequestError> {
        self.commits.as_ref()?.flush().await
    }

    /// Counts the `events` of an un-acked publish for which there was no room.
    pub fn shed(&self, events: u64) {
        self.shared.fanout.meters.shed.fetch_add(events, Relaxed);
    }

    /// Lets this thread's lanes run, if the sequence has had its share of it.
    pub async fn give_way(&mut self) {
        self.turn.give_way().await;
    }

    fn reply(
        &self,
        ticket: &Ticket,
        address: (&str, &str),
        records: Records,
    ) -> Result<(), Rejected> {
        let rejected = |error: RequestError| match error.outcome {
            Outcome::Redirect if self.routing.follows_views() => Rejected::NoRoom(error),
            _ => Rejected::Denied(error),
        };
        self.shared.inboxes.deliver(&self.publisher.caller, address, records).map_err(rejected)?;
        self.shared.fanout.meters.bytes_in.fetch_add(ticket.len as u64, Relaxed);
        ticket.request.inspect(|request| self.acks.ack(*request, &Ack::default()));
        Ok(())
    }

    async fn append(
        &mut self,
        topics: &Topics,
        route: Route,
        Ticket { budget, len, request, origin, .. }: Ticket,
        events: publish::Publish,
        parents: Parents,
    ) -> Result<(), Rejected> {
        let bytes = len.min(topics.budget.limit());
        let part = match topics.budget.try_acquire(bytes) {
            Ok(part) => Some(part),
            Err(_) => {
                let room = async { topics.budget.acquire(bytes).await.ok() };
                self.deadlines.wait(request.is_some(), room).await
            }
        };
        let part =
            part.ok_or_else(|| Rejected::NoRoom(overloaded("half of pub_inflight_bytes")))?;
        let (name, defaults) = (events.stream(), Defaults { origin, ..Defaults::default() });
        let pending = topics.publish(route, name, events.records.clone(), defaults).await;
        let pending = pending.map_err(Rejected::Denied)?;
        self.deadlines.renew();
        let spans = self.shared.record(name, &events.records, len, parents);
        let promise = request.map(|request| Promise::new(self.acks.clone(), request, DURABLE_ACK));
        let commits = self.commits.get_or_insert_with(|| Commits::start(&self.shared.fanout));
        commits.push(pending, promise, (spans, [budget, part]));
        Ok(())
    }

    fn recent_stream(&self, name: &str) -> Option<&(Arc<Stream>, usize)> {
        self.recent.as_ref().filter(|(stream, _)| stream.name() == name && !stream.is_retired())
    }

    /// The stream and its worker's index, once the broker's lease covers it.
    async fn leased_stream(
        &mut self,
        name: &str,
        acked: bool,
    ) -> Result<(Arc<Stream>, usize), Rejected> {
        let cluster = &self.shared.cluster;
        loop {
            let found = self.stream(name)?;
            let Err(why) = cluster.check_lease(Some(name.as_bytes())) else { return Ok(found) };
            match cluster.wait_for_lease(name.as_bytes(), why).await {
                Ok(()) => self.deadlines.renew(),
                Err(refusal) if !self.routing.follows_views() => {
                    return Err(Rejected::Denied(refusal));
                }
                Err(refusal) => {
                    // The client sends an acked publish again, and no later one may overtake it.
                    if acked {
                        self.fence = Some(u64::MAX);
                    }
                    return Err(Rejected::NoRoom(refusal));
                }
            }
        }
    }

    fn stream(&mut self, name: &str) -> Result<(Arc<Stream>, usize), Rejected> {
        if let Err(behind) = self.routing.check() {
            self.fence = Some(u64::MAX);
            return Err(Rejected::NoRoom(behind));
        }
        let found = match self.recent_stream(name) {
            Some(recent) => recent.clone(),
            None => self.find(name)?,
        };
        // Were a stream taken now that was redirected a moment ago, this publish would overtake
        // those that the client is about to send again.
        if self.fence.is_some_and(|handovers| handovers != self.shared.hub.handovers()) {
            let why = "the broker's view has changed since it redirected a publish";
            return Err(Rejected::NoRoom(RequestError::redirect(Code::Moved, why, None)));
        }
        Ok(found)
    }

    fn find(&mut self, name: &str) -> Result<(Arc<Stream>, usize), Rejected> {
        let handovers = self.shared.hub.handovers();
        let stream = self.shared.hub.stream(name).map_err(|error| {
            let refusal = self.shared.cluster.refusal(&error, name, self.publisher.caller.side());
            match error {
                HubError::NotOwned if !self.routing.follows_views() => {
                    return Rejected::Denied(refusal);
                }
                HubError::NotOwned => _ = self.fence.get_or_insert(handovers),
                _ => {}
            }
            Rejected::NoRoom(refusal)
        })?;
        let index = self.publisher.worker_index(&stream);
        Ok(self.recent.insert((stream, index)).clone())
    }
}
