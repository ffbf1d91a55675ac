//! A client's messages on their way to their streams. They wait for room, and are never shed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use felix_broker::Caller;
use felix_broker::publish::{Acks, Parents, Publisher, Rejected, Sequence};
use felix_fila::felix::PendingPublish;
use felix_fila_auth::Proof;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use felix_fila_wire::felix::publish::{Ack, Publish, frame_len};
use felix_fila_wire::headers::{Headers, REPLY_PROOF, REPLY_TO};
use felix_fila_wire::name::{check_stream, inbox_of};
use felix_fila_wire::nats::{self, op::Message};
use felix_fila_wire::records::{self, Records};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Parts;
use super::encoder::{ORIGIN, is_reserved};
use super::end::{End, violation};
use super::outbox::Outbox;
use crate::limits::NATS_RELAYED;
use crate::relay::{self, Relay};

/// The most bytes that messages are gathered into.
const BATCH_BYTES: usize = 64 << 10;
/// What JetStream's calls start with.
const JETSTREAM: &str = "$JS.";

pub(super) struct Publishes<'a> {
    parts: &'a Parts,
    publisher: &'a Publisher,
    sequence: Sequence<'a, Unacked>,
    outbox: &'a Outbox,
    /// What marks its messages, if it wants none of them back.
    origin: Option<String>,
    hears_no_responders: bool,
    /// The subject of the last message, if more may join that with no further check.
    open: Option<Bytes>,
    /// Messages for it that have yet to be sent.
    batch: BytesMut,
    batch_bytes: usize,
    /// The answers that other brokers owe.
    relayed: FuturesUnordered<Relayed>,
}

/// A publish that has been passed to its stream's owner.
struct Relayed {
    answer: PendingPublish,
    subject: Bytes,
    reply: Option<String>,
}

impl Future for Relayed {
    type Output = Result<(), Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.answer).poll(cx).map_ok(drop).map_err(|error| {
            let why = relay::unpublished(error, &String::from_utf8_lossy(&self.subject));
            Failure { subject: self.subject.clone(), reply: self.reply.take(), why }
        })
    }
}

/// A publish that did not take effect.
struct Failure {
    subject: Bytes,
    reply: Option<String>,
    why: RequestError,
}

/// NATS has no acks: a `PONG` stands for all that came before it.
#[derive(Default)]
pub(super) struct Unacked;

impl Acks for Unacked {
    fn ack(&self, _: u32, _: &Ack) {}

    fn promise(&self, _: u32, _: Duration) -> u64 {
        0
    }

    fn keep(&self, _: u64, _: &Ack) {}

    fn fail_promise(&self, _: u64, _: &RequestError) {}
}

impl<'a> Publishes<'a> {
    pub(super) fn new(
        parts: &'a Parts,
        publisher: &'a Publisher,
        acks: &'a Arc<Unacked>,
        outbox: &'a Outbox,
        origin: Option<String>,
        hears_no_responders: bool,
    ) -> Self {
        let (sequence, (open, batch, relayed)) =
            (Sequence::new(publisher, acks), Default::default());
        let batch_bytes = BATCH_BYTES.min(parts.operations.publish.ingress().size_limit().1 / 2);
        Self {
            parts,
            publisher,
            sequence,
            outbox,
            origin,
            hears_no_responders,
            open,
            batch,
            batch_bytes,
            relayed,
        }
    }

    /// Adds a bare message to those before it, if it has their subject and there is room.
    #[inline]
    pub(super) fn try_add(&mut self, message: &Message) -> bool {
        let joins = self.open.as_deref() == Some(message.subject)
            && message.headers.is_empty()
            && message.reply.is_none()
            && self.batch.len() + message.payload.len() < self.batch_bytes;
        if joins {
            records::put(&mut self.batch, &Headers::default(), message.payload);
        }
        joins
    }

    /// Publishes a message, when none has yet to be [sent](Self::send). Tells whether it was taken.
    pub(super) async fn add(&mut self, message: &Message<'_>) -> Result<bool, End> {
        let subject = self.open.take().filter(|open| open == message.subject);
        let subject = subject.unwrap_or_else(|| Bytes::copy_from_slice(message.subject));
        let outcome = match self.headers(message).await {
            Ok(headers) => {
                let (records, reply) =
                    (Records::of(&headers, message.payload), headers.get(REPLY_TO));
                let outcome = self.publish(&subject, records, reply).await;
                self.open = (outcome.is_ok() && headers.is_empty()).then(|| subject.clone());
                outcome
            }
            Err(why) => Err(why),
        };
        let Err(why) = outcome else { return Ok(true) };
        let (is_taken, reply) =
            (why.code == Code::NoResponders, message.reply.map(String::from_utf8_lossy));
        self.fail(Failure { subject, reply: reply.map(Into::into), why }).map(|()| is_taken)
    }

    /// Publishes the messages that have been gathered.
    pub(super) async fn send(&mut self) -> Result<(), End> {
        let Some(subject) = self.open.clone().filter(|_| !self.batch.is_empty()) else {
            return Ok(());
        };
        let records = Records::decode(self.batch.split().freeze()).expect("they were just encoded");
        let outcome = self.publish(&subject, records, None).await;
        outcome.or_else(|why| self.fail(Failure { subject, reply: None, why }))
    }

    /// Returns once every message so far has taken effect, or its client has been told otherwise.
    pub(super) async fn settle(&mut self) -> Result<(), End> {
        self.send().await?;
        while let Some(outcome) = self.next_outcome().await {
            outcome?;
        }
        self.publisher.fanned_out().await;
        Ok(())
    }

    /// Waits for another broker's answer, if one is owed. Cancel safe.
    pub(super) async fn next_outcome(&mut self) -> Option<Result<(), End>> {
        Some(self.relayed.next().await?.or_else(|failure| self.fail(failure)))
    }

    /// The headers of the event that `message` becomes.
    async fn headers(&mut self, message: &Message<'_>) -> Result<Headers, RequestError> {
        let text = |name| {
            str::from_utf8(name)
                .map_err(|_| RequestError::refused(Code::Invalid, "a name is not UTF-8"))
        };
        let (subject, reply) = (text(message.subject)?, message.reply.map(text).transpose()?);
        if subject.starts_with(JETSTREAM) && reply.is_some() {
            return Err(RequestError::refused(Code::NoResponders, "there is no JetStream"));
        }
        check_stream(subject)?;
        let mut pairs = if message.headers.is_empty() {
            Vec::new()
        } else {
            nats::headers::parse(message.headers)?
        };
        pairs.retain(|(name, _)| !is_reserved(name));
        // An event has one proof. For a reply that is itself a request, it is that of the reply.
        let asking = if let Some(reply) = reply { self.prove(reply, false).await? } else { None };
        let proof = self.prove(subject, true).await?.or(asking);
        let proof = proof.map(|proof| proof.to_string());
        let own =
            [(REPLY_TO, reply), (REPLY_PROOF, proof.as_deref()), (ORIGIN, self.origin.as_deref())];
        pairs.extend(own.into_iter().filter_map(|(name, value)| Some((name, value?))));
        Ok(if pairs.is_empty() { Headers::default() } else { Headers::from_pairs(pairs)? })
    }

    /// With auth on, what lets a reply into `address`. The client must own that inbox, unless it `answers`
    /// a request that it got.
    async fn prove(&mut self, address: &str, answers: bool) -> Result<Option<Proof>, RequestError> {
        let Some((inbox, owner)) = inbox_of(address).zip(self.caller().key()) else {
            return Ok(None);
        };
        if let Some(proof) = self.outbox.with_proofs(|proofs| proofs.find(inbox, address, answers))
        {
            return Ok(Some(proof));
        }
        let key = match &self.parts.relay {
            Some(relay) => Box::pin(relay.reply_key(inbox, owner)).await?,
            None => self.parts.operations.subscribe.reply_key(self.caller(), inbox, None)?,
        };
        Ok(key.map(|key| {
            self.outbox.with_proofs(|proofs| proofs.keep_key(inbox, key).prove(address))
        }))
    }

    async fn publish(
        &mut self,
        subject: &Bytes,
        records: Records,
        reply: Option<&str>,
    ) -> Result<(), RequestError> {
        let events = Publish::new(subject.clone(), records)?;
        if let Some(relay) = &self.parts.relay {
            return Box::pin(self.relay(relay, subject, events, reply)).await;
        }
        let len = frame_len(events.stream(), events.records.bytes().len());
        let parents = if self.sequence.is_traced() { Parents::Unknown } else { Parents::Absent };
        loop {
            self.sequence.renew_timeout();
            let outcome = match self.sequence.reserve(len, Some(1)).await {
                Ok(ticket) => self.sequence.publish(ticket, events.clone(), parents).await,
                Err(rejected) => Err(rejected),
            };
            match outcome {
                Ok(()) => break,
                Err(Rejected::NoRoom(why)) if why.code == Code::Overloaded => {}
                Err(Rejected::NoRoom(why) | Rejected::Denied(why) | Rejected::Invalid(why)) => {
                    return Err(why);
                }
            }
        }
        self.sequence.give_way().await;
        Ok(())
    }

    /// Only a durable stream can tell a resend from a new event, so no other gets one.
    async fn relay(
        &mut self,
        relay: &Relay,
        subject: &Bytes,
        events: Publish,
        reply: Option<&str>,
    ) -> Result<(), RequestError> {
        let (operation, stream) = (&self.parts.operations.publish, events.stream());
        operation.authorize(self.caller(), stream)?;
        if let Some(reply) = reply.filter(|reply| inbox_of(reply).is_none()) {
            operation.check_reply_to(self.caller(), reply, None)?;
        }
        let publisher = relay.client().await?.publisher();
        let publish = publisher.publish_records(stream, &events.records);
        let publish = if operation.is_durable(stream) { publish.at_least_once() } else { publish };
        let answer = publish.send().await.map_err(|error| relay::unpublished(error, stream))?;
        self.relayed.push(Relayed {
            answer,
            subject: subject.clone(),
            reply: reply.map(Into::into),
        });
        Ok(())
    }

    /// Lets go of the memory that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.batch = self.batch[..].into();
    }

    /// Whether so many publishes are on their way that the client must wait.
    pub(super) fn is_full(&self) -> bool {
        self.relayed.len() >= NATS_RELAYED
    }

    /// Tells the client, and ends the connection unless the fault is only in that message.
    fn fail(&self, Failure { subject, reply, why }: Failure) -> Result<(), End> {
        let name = String::from_utf8_lossy(&subject);
        match why.code {
            Code::NoResponders => {
                reply
                    .filter(|_| self.hears_no_responders)
                    .inspect(|reply| self.outbox.no_responders(reply));
                Ok(())
            }
            _ if self.parts.operations.publish.is_durable(&name) => {
                Err(End::Error(format!("Publish to {name:?} Failed: {why}")))
            }
            Code::Denied | Code::Invalid | Code::TooLarge | Code::LimitReached | Code::Internal
                if why.outcome == Outcome::Refused =>
            {
                self.outbox.say(&violation("Publish", &subject, why));
                Ok(())
            }
            // As when a NATS server goes: the client connects again, and its flush fails.
            _ => Err(End::Broken),
        }
    }

    fn caller(&self) -> &Caller {
        self.publisher.caller()
    }
}
