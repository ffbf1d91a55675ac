//! Reads one publish stream, and admits, refuses or sheds each frame.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use felix_core::{HubError, Progress, Stream};
use felix_fila_admission::{Permit, TryAcquireError};
use felix_fila_quic::{FrameReader, Head};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::publish::{Ack, Flushed, Publish};
use felix_fila_wire::felix::{NO_REPLY, kind, put_json};

use super::gate::Gate;
use super::spans::Parents;
use super::worker::{Job, Turn};
use super::{Ingress, pacing, spans};
use crate::access::Operation;
use crate::broker::Broker;
use crate::cluster::Routing;
use crate::limits;
use crate::meters::Stage;
use crate::replies::{End, Replies};

/// Why a publish was not admitted.
enum Stop {
    /// It may be admitted another time. If it is un-acked, it counts as shed.
    NoRoom(RequestError),
    /// Its key lacks the grant, or its client follows no view and has come to the wrong broker. If
    /// it is un-acked, the next flush says so.
    Denied(RequestError),
    /// It will never be.
    Bad(RequestError),
    End(End),
}

impl<E: Into<End>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::End(error.into())
    }
}

pub(super) struct Intake<'a> {
    ingress: &'a Ingress,
    broker: &'a Broker,
    reader: FrameReader,
    replies: &'a Arc<Replies>,
    gate: Gate<'a>,
    turn: Turn,
    routing: Routing<'a>,
    /// The hub's count of handovers when a publish was first redirected under the client's view.
    fence: Option<u64>,
    /// The last stream published to, and its worker's index.
    recent: Option<(Arc<Stream>, usize)>,
    unreported: Flushed,
    /// Why the first un-acked publish since the last flush that was denied was.
    denied: Option<RequestError>,
    sampled: u32,
}

impl<'a> Intake<'a> {
    pub(super) fn new(
        ingress: &'a Ingress,
        reader: FrameReader,
        replies: &'a Arc<Replies>,
    ) -> Self {
        let broker = &*ingress.connection.broker;
        let (gate, turn) = (Gate::new(&ingress.connection), Turn::new(&broker.config));
        let unreported = Flushed::default();
        Self {
            ingress,
            broker,
            reader,
            replies,
            gate,
            turn,
            routing: Routing::new(broker),
            fence: None,
            recent: None,
            unreported,
            denied: None,
            sampled: 0,
        }
    }

    /// Cancel safe: an admitted publish is never held across an `await`.
    pub(super) async fn run(mut self) -> Result<(), End> {
        let limit = ("max_frame_bytes", self.broker.config.max_frame_bytes);
        while let Some((head, id)) = self.replies.next_request(&mut self.reader, limit).await? {
            match head.kind {
                kind::PUBLISH | kind::PUBLISH_JSON => self.publish(head, id).await?,
                kind::FLUSH => self.flush(id)?,
                kind::USE_VIEW => {
                    self.routing.hear(&mut self.reader, head.len).await?;
                    self.fence = None;
                }
                other => self.replies.fail(id, DecodeError::UnknownKind(other).into())?,
            }
            self.turn.give_way().await;
        }
        Ok(())
    }

    fn flush(&mut self, id: u32) -> Result<(), End> {
        match (self.ingress.connection.permit(Operation::Flush), self.denied.take()) {
            (Err(failure), _) | (_, Some(failure)) => self.replies.fail(id, failure)?,
            (Ok(permitted), None) => self.replies.send(permitted, id, |out| {
                put_json(out, kind::REPLY, id, &std::mem::take(&mut self.unreported));
            }),
        }
        Ok(())
    }

    async fn publish(&mut self, head: Head, id: u32) -> Result<(), End> {
        let count = self.reader.u32().await?;
        if self.reader.take_waited() {
            self.gate.renew();
        }
        match self.admit(head, id, count).await {
            Ok(()) => self.gate.renew(),
            Err(Stop::NoRoom(_)) if id == NO_REPLY => {
                // Each event takes a byte at least, whatever the frame claims.
                let count = u64::from(count).min(head.len as u64);
                self.unreported.shed += count;
                self.broker.meters.shed.fetch_add(count, Relaxed);
            }
            // Ending the stream would cost the publishes behind it, which may be allowed.
            Err(Stop::Denied(failure)) if id == NO_REPLY => _ = self.denied.get_or_insert(failure),
            Err(Stop::NoRoom(failure) | Stop::Denied(failure) | Stop::Bad(failure)) => {
                self.replies.fail(id, failure)?
            }
            Err(Stop::End(end)) => return Err(end),
        }
        Ok(())
    }

    async fn admit(&mut self, head: Head, id: u32, count: u32) -> Result<(), Stop> {
        let (broker, acked) = (self.broker, id != NO_REPLY);
        let mut stopwatch = broker.meters.sample(&mut self.sampled);
        let budget = self.budget(head.len, acked).await?;
        let body = tokio::time::timeout(limits::frame_timeout(head.len), self.reader.body()).await;
        let late =
            || End::Fault(RequestError::refused(Code::Timeout, "a frame took too long to arrive"));
        let (tracer, mut parents) = (broker.tracer(), Parents::Absent);
        let publish =
            Publish::survey(head.kind, count, &body.map_err(|_| late())??, |name, value| {
                if tracer.is_some() {
                    parents.see(name, value);
                }
            });
        let publish = publish.map_err(|error| Stop::Bad(error.into()))?;
        let name = publish.stream();
        let permitted = self.ingress.connection.permit(Operation::Publish { stream: name });
        let permitted = permitted.map_err(Stop::Denied)?;
        let (mut stream, mut index) = self.stream(name)?;
        if acked && pacing::is_paced(broker, &stream) {
            self.gate.wait_untimed(pacing::wait(broker, &stream)).await?;
            // It may have changed hands meanwhile.
            (stream, index) = self.stream(name)?;
        }
        let worker = self.ingress.worker(index);
        let place = match worker.try_reserve(&publish.records) {
            Some(place) => place,
            None => (self.gate.wait(acked, worker.reserve(&publish.records)).await?)
                .ok_or_else(|| overloaded("pub_queue_depth"))?,
        };
        broker.meters.lap(&mut stopwatch, Stage::Admit);
        broker.meters.bytes_in.fetch_add(head.len as u64, Relaxed);
        let start = |tracer| spans::start(tracer, name, &publish.records, parents);
        let _spans = tracer.map_or_else(Vec::new, start);

        let commits = acked && broker.config.ack_on_commit;
        if !commits {
            self.replies.send(permitted, id, |out| Ack::default().put(out, id));
        }
        let paced_until = if acked { pacing::deadline(broker) } else { Duration::ZERO };
        let progress =
            Progress { rest: publish.records, ack: commits.then(Ack::default), paced_until };
        let mut job =
            Job { stream, progress, promise: None, stopwatch, _spans, _room: (budget, place) };
        if worker.is_idle() {
            self.gate.relax();
            if broker.config.core_shards == 0 && job.try_finish(broker, &mut self.turn) {
                job.progress
                    .ack
                    .inspect(|ack| self.replies.send(permitted, id, |out| ack.put(out, id)));
                return Ok(());
            }
        }
        let patience = Duration::from_millis(broker.config.ack_wait_timeout_ms.into());
        job.promise = commits.then(|| self.replies.promise(permitted, id, patience));
        worker.push(job);
        Ok(())
    }

    async fn budget(&mut self, len: usize, acked: bool) -> Result<Permit, Stop> {
        let budget = &self.ingress.budget;
        match budget.try_acquire(len) {
            Ok(permit) => Ok(permit),
            Err(TryAcquireError::TooLarge(error)) => {
                Err(Stop::Bad(RequestError::refused(Code::TooLarge, error.to_string())))
            }
            Err(TryAcquireError::Full { setting }) => {
                let room = async { budget.acquire(len).await.ok() };
                self.gate.wait(acked, room).await?.ok_or_else(|| overloaded(setting))
            }
        }
    }

    fn stream(&mut self, name: &str) -> Result<(Arc<Stream>, usize), Stop> {
        if let Err(behind) = self.routing.check() {
            self.fence = Some(u64::MAX);
            return Err(Stop::NoRoom(behind));
        }
        let is_current = |stream: &Stream| stream.name() == name && !stream.is_retired();
        let found = match &self.recent {
            Some(recent) if is_current(&recent.0) => recent.clone(),
            _ => self.find(name)?,
        };
        // Were a stream taken now that was redirected a moment ago, this publish would overtake
        // those that the client is about to send again.
        if self.fence.is_some_and(|handovers| handovers != self.broker.hub.handovers()) {
            let why = "the broker's view has changed since it redirected a publish";
            return Err(Stop::NoRoom(RequestError::redirect(Code::Moved, why, None)));
        }
        Ok(found)
    }

    fn find(&mut self, name: &str) -> Result<(Arc<Stream>, usize), Stop> {
        let handovers = self.broker.hub.handovers();
        let stream = self.broker.hub.stream(name).map_err(|error| {
            let failure = self.broker.refusal(&error, name, self.ingress.connection.side);
            match error {
                HubError::NotOwned if !self.routing.follows_views() => {
                    return Stop::Denied(failure);
                }
                HubError::NotOwned => _ = self.fence.get_or_insert(handovers),
                _ => {}
            }
            Stop::NoRoom(failure)
        })?;
        let index = self.ingress.place(&stream);
        Ok(self.recent.insert((stream, index)).clone())
    }
}

fn overloaded(setting: &str) -> Stop {
    let why =
        format!("the broker's {setting} was still used up after publish_queue_wait_timeout_ms");
    Stop::NoRoom(RequestError::refused(Code::Overloaded, why))
}
