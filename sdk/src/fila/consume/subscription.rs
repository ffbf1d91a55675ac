//! One consumer's state: its buffer, the leases it holds, and where it stands with the broker.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use felix_fila_wire::fila::limits::GRACE;
use felix_fila_wire::fila::{Action, Consume, Delivery, Request, Response, Settlement, WireError};
use foldhash::HashSet;

use crate::fila::error::CallError;
use crate::fila::pool::{InFlight, Outbox, Reply, Tick, Ticket, is_transient};

/// What a consumer has to tell.
pub(in crate::fila) enum Event<D> {
    Delivery {
        delivery: D,
        /// When its lease began, as near as this side knows.
        arrived: Instant,
    },
    /// These tokens, sorted, were found to be leases no longer.
    Lost(Vec<u64>),
    /// The job of this token is cancelled.
    Cancelled(u64),
    Exhausted,
    Failed(CallError),
}

impl<D> Event<D> {
    pub(super) fn map<T>(self, convert: impl FnOnce(D) -> T) -> Event<T> {
        match self {
            Self::Delivery { delivery, arrived } => {
                Event::Delivery { delivery: convert(delivery), arrived }
            }
            Self::Lost(tokens) => Event::Lost(tokens),
            Self::Cancelled(token) => Event::Cancelled(token),
            Self::Exhausted => Event::Exhausted,
            Self::Failed(error) => Event::Failed(error),
        }
    }
}

pub(super) struct Subscription {
    /// Its `limit` is how many more the application wants.
    terms: Consume,
    /// How many more the broker may send under the last request.
    granted: Option<u64>,
    buffer: VecDeque<(Delivery, Instant)>,
    /// The tokens that the application has and has not settled.
    held: HashSet<u64>,
    lost: Vec<u64>,
    /// Those of `held` whose jobs are cancelled, until the application has heard.
    cancelled_jobs: HashSet<u64>,
    phase: Phase,
    waker: Option<Waker>,
}

enum Phase {
    Starting(InFlight, Reply<()>),
    Live,
    /// Like starting, but without a deadline.
    Resuming(InFlight),
    /// The broker ended it, and the application has yet to hear why.
    Ended(Option<CallError>),
    Cancelling(InFlight, Reply<()>),
    Cancelled,
}

impl Subscription {
    /// The ticket is answered once the consumer is live.
    pub(super) fn new(terms: Consume) -> (Self, Ticket<()>) {
        let mut reply = Reply::new();
        let ticket = reply.ticket();
        let subscription = Self {
            granted: terms.limit,
            terms,
            buffer: VecDeque::new(),
            held: HashSet::default(),
            lost: Vec::new(),
            cancelled_jobs: HashSet::default(),
            phase: Phase::Starting(InFlight::new(), reply),
            waker: None,
        };
        (subscription, ticket)
    }

    pub(super) fn queue(&self) -> &str {
        &self.terms.queue
    }

    pub(super) fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Ended(_) | Phase::Cancelled)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        matches!(self.phase, Phase::Cancelled)
    }

    pub(super) fn has_request(&mut self) -> bool {
        self.in_flight().is_some_and(|in_flight| in_flight.is_due())
    }

    pub(super) fn settled(&mut self, token: u64) {
        self.held.remove(&token);
        self.cancelled_jobs.remove(&token);
    }

    /// Hands out the next event. Buffered deliveries that are leases no longer go to `discard`.
    pub(super) fn poll(
        &mut self,
        cx: &Context,
        mut discard: impl FnMut(&str, Settlement),
    ) -> Poll<Event<Delivery>> {
        if let Phase::Ended(error) = &mut self.phase {
            return Poll::Ready(error.take().map_or(Event::Exhausted, Event::Failed));
        }
        if let Some(token) = self.cancelled_jobs.extract_if(|_| true).next() {
            return Poll::Ready(Event::Cancelled(token));
        }
        if !self.lost.is_empty() {
            return Poll::Ready(Event::Lost(std::mem::take(&mut self.lost)));
        }
        while let Some((delivery, arrived)) = self.buffer.pop_front() {
            let (id, token) = (delivery.id, delivery.token);
            if arrived.elapsed() >= Duration::from_millis(delivery.lease_ms) {
                // This frees its slot.
                discard(&self.terms.queue, Settlement { id, token, action: Action::Release });
                continue;
            }
            self.held.insert(token);
            self.terms.limit = self.terms.limit.map(|wanted| wanted.saturating_sub(1));
            return Poll::Ready(Event::Delivery { delivery, arrived });
        }
        if !self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
        }
        if self.terms.limit == Some(0) {
            return Poll::Ready(Event::Exhausted);
        }
        // Discarded deliveries used up the limit. Nothing is on its way, so it is safe to ask anew.
        if self.granted == Some(0) && matches!(self.phase, Phase::Live) {
            self.phase = Phase::Resuming(InFlight::new());
        }
        Poll::Pending
    }

    /// Asks anew, for nothing. The broker takes back whatever the application does not hold.
    pub(super) fn drain(&mut self) {
        self.terms.limit = Some(0);
        self.buffer.clear();
        self.ask_again();
    }

    /// The ticket is answered once the broker has the unread deliveries back.
    pub(super) fn cancel(&mut self) -> Ticket<()> {
        let mut reply = Reply::new();
        let ticket = reply.ticket();
        self.buffer.clear();
        let unheard_of = matches!(&self.phase, Phase::Starting(in_flight, _) if in_flight.is_new());
        if unheard_of || !self.is_active() {
            reply.complete(Ok(vec![()]));
            self.phase = Phase::Cancelled;
        } else {
            self.phase = Phase::Cancelling(InFlight::new(), reply);
        }
        ticket
    }

    /// Sends the request that is due, and gives its id.
    pub(super) fn send(&mut self, outbox: &mut Outbox) -> Option<u64> {
        let buffered = self.buffer.iter().map(|(delivery, _)| delivery.token);
        let held = self.held.iter().copied().chain(buffered).collect();
        let request = if matches!(self.phase, Phase::Cancelling(..)) {
            Request::Cancel {
                queue: self.queue().into(),
                consumer: self.terms.consumer,
                keep: held,
            }
        } else {
            self.granted = self.terms.limit.map(|all| all.saturating_sub(self.buffer.len() as u64));
            Request::Consume(Consume { held, limit: self.granted, ..self.terms.clone() })
        };
        Some(self.in_flight()?.send(&request, outbox))
    }

    pub(super) fn answered(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let Some(in_flight) = self.in_flight().filter(|in_flight| in_flight.awaits(id)) else {
            return;
        };
        match response {
            Response::Error(fault) if is_transient(&fault) => in_flight.pause(fault, outbox),
            Response::Consuming { lost } => {
                self.lose(lost);
                self.conclude(Ok(()));
            }
            Response::Done => self.conclude(Ok(())),
            other => self.conclude(Err(CallError::of(other))),
        }
    }

    pub(super) fn deliver(&mut self, deliveries: Vec<Delivery>, now: Instant) {
        let is_open = matches!(self.phase, Phase::Starting(..) | Phase::Live | Phase::Resuming(_));
        if is_open && self.terms.limit != Some(0) {
            self.granted = self.granted.map(|left| left.saturating_sub(deliveries.len() as u64));
            self.buffer.extend(deliveries.into_iter().map(|delivery| (delivery, now)));
            self.wake();
        }
    }

    /// A job that is still in the buffer is given back unseen.
    pub(super) fn job_cancelled(&mut self, token: u64) {
        match self.buffer.iter_mut().find(|(delivery, _)| delivery.token == token) {
            Some((delivery, _)) => delivery.lease_ms = 0,
            None => self.cancelled_jobs.extend(self.held.get(&token)),
        }
        self.wake();
    }

    /// The broker ended the consumer.
    pub(super) fn ended(&mut self, fault: WireError, outbox: &mut Outbox) {
        if matches!(self.phase, Phase::Cancelling(..)) || !self.is_active() {
            return;
        }
        if !is_transient(&fault) {
            return self.conclude(Err(fault.into()));
        }
        self.ask_again();
        self.in_flight().expect("it is starting or resuming").pause(fault, outbox);
    }

    /// Its queue has moved, with nothing unanswered.
    pub(super) fn resume_elsewhere(&mut self) {
        if matches!(self.phase, Phase::Live) {
            self.phase = Phase::Resuming(InFlight::new());
        }
    }

    pub(super) fn ask_again(&mut self) {
        self.resume_elsewhere();
        if let Some(in_flight) = self.in_flight() {
            in_flight.rewind();
        }
    }

    pub(super) fn tick(&mut self, tick: &Tick) {
        let error = match (&mut self.phase, tick) {
            // After the grace the broker has ended the consumer by itself.
            (
                Phase::Cancelling(in_flight, _),
                &Tick::Regular { now, timeout, outage: Some(why) },
            ) => in_flight.tick(&Tick::Regular {
                now,
                timeout: timeout.min(GRACE),
                outage: Some(why),
            }),
            (Phase::Starting(in_flight, _) | Phase::Cancelling(in_flight, _), _) => {
                in_flight.tick(tick)
            }
            (Phase::Live | Phase::Resuming(_), Tick::Last(error)) => Some((*error).clone()),
            (Phase::Resuming(in_flight), _) => return in_flight.resume(),
            _ => None,
        };
        if let Some(error) = error {
            self.conclude(Err(error));
        }
    }

    fn in_flight(&mut self) -> Option<&mut InFlight> {
        match &mut self.phase {
            Phase::Starting(in_flight, _)
            | Phase::Resuming(in_flight)
            | Phase::Cancelling(in_flight, _) => Some(in_flight),
            Phase::Live | Phase::Ended(_) | Phase::Cancelled => None,
        }
    }

    fn lose(&mut self, mut tokens: Vec<u64>) {
        tokens.sort_unstable();
        for (delivery, _) in &mut self.buffer {
            if tokens.binary_search(&delivery.token).is_ok() {
                delivery.lease_ms = 0;
            }
        }
        self.lost = tokens;
    }

    /// Ends the current phase.
    fn conclude(&mut self, outcome: Result<(), CallError>) {
        let next = match (&self.phase, &outcome) {
            (Phase::Cancelling(..), _) => Phase::Cancelled,
            // The broker may have it all the same, so the cancel that follows must be sent.
            (_, Ok(())) | (Phase::Starting(..), Err(CallError::Unknown(_))) => Phase::Live,
            (_, Err(error)) => Phase::Ended(Some(error.clone())),
        };
        if let Phase::Starting(_, reply) | Phase::Cancelling(_, reply) =
            std::mem::replace(&mut self.phase, next)
        {
            reply.complete(outcome.map(|()| vec![()]));
        }
        self.wake();
    }

    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}
