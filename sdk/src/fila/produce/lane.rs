//! One queue's or topic's unanswered batches, numbered so that the broker recognises a resend.

use std::collections::VecDeque;

use felix_fila_admission::Permit;
use felix_fila_wire::fila::limits::{BATCH, PRODUCER_WINDOW};
use felix_fila_wire::fila::{Code, Request, Response, Sequence, WireError};

use super::Item;
use crate::fila::error::CallError;
use crate::fila::pool::{InFlight, Outbox, Reply, Tick, Ticket, is_transient};

/// A batch takes no more messages beyond this size.
const BATCH_BYTES: usize = 256 * 1024;
/// A lane's first few batches are half that, so that the broker syncs one while it reads the next.
const HALF_BATCHES: usize = 4;
/// A batch of this size is worth a request, however few messages it has.
const WORTHWHILE_BYTES: usize = 16 * 1024;

pub(super) type Receipt<I> = Ticket<Result<<I as Item>::Accepted, WireError>>;

/// A message that has its share of the byte budget.
pub(super) struct Admitted<I> {
    pub(super) message: I,
    pub(super) permit: Permit,
    /// How many ticks had passed when its call was made. A batch has one deadline, so only calls
    /// of the same era share it.
    pub(super) era: u64,
}

pub(super) struct Lane<I: Item> {
    queue: String,
    /// Never reset, or the broker would take a new batch for a repeat.
    last_number: u64,
    batches: VecDeque<Batch<I>>,
}

struct Batch<I: Item> {
    request: Request,
    /// Given at its first send.
    number: Option<u64>,
    era: u64,
    permit: Permit,
    in_flight: InFlight,
    reply: Reply<Result<I::Accepted, WireError>>,
}

impl<I: Item> Lane<I> {
    pub(super) fn new(queue: &str) -> Self {
        Self { queue: queue.to_owned(), last_number: 0, batches: VecDeque::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Adds a message to the last batch, or to a new one with the deadline of `in_flight`.
    pub(super) fn add(
        &mut self,
        admitted: Admitted<I>,
        in_flight: impl FnOnce() -> InFlight,
        wake: &mut bool,
    ) -> Receipt<I> {
        let was_gathering = self.is_gathering();
        let bytes = if self.batches.len() <= HALF_BATCHES { BATCH_BYTES / 2 } else { BATCH_BYTES };
        if !self.batches.back_mut().is_some_and(|batch| batch.takes(&admitted, bytes)) {
            *wake = true;
            self.batches.push_back(Batch {
                request: I::request(self.queue.clone()),
                number: None,
                era: admitted.era,
                permit: Permit::default(),
                in_flight: in_flight(),
                reply: Reply::new(),
            });
        }
        let batch = self.batches.back_mut().expect("there is an open batch");
        batch.items().push(admitted.message);
        batch.permit.merge(admitted.permit);
        let ticket = batch.reply.ticket();
        *wake |= was_gathering && !self.is_gathering();
        ticket
    }

    /// Whether the last batch waits for more messages, or for an answer: it needs a message for each
    /// batch ahead of it. So a broker that falls behind gets larger requests, which cost it less.
    fn is_gathering(&mut self) -> bool {
        let ahead = self.batches.len().saturating_sub(1);
        self.batches.back_mut().is_some_and(|last| {
            last.items().len() < ahead
                && last.in_flight.is_new()
                && last.permit.bytes() < WORTHWHILE_BYTES
        })
    }

    /// Sends the next batch, if the order and the window allow it, and gives the request's id.
    pub(super) fn send_next(&mut self, producer: u64, outbox: &mut Outbox) -> Option<u64> {
        let next = self.last_number + 1;
        let oldest = self.batches.front()?.number.unwrap_or(next);
        let ready = self.batches.len() - usize::from(self.is_gathering());
        let batch = self.batches.range_mut(..ready).find(|batch| !batch.in_flight.is_sent())?;
        let number = batch.number.unwrap_or(next);
        if !batch.in_flight.is_due()
            || number - oldest >= PRODUCER_WINDOW
            || outbox.is_moving(&self.queue)
        {
            return None;
        }
        self.last_number = self.last_number.max(number);
        batch.number = Some(number);
        *I::parts(&mut batch.request).1 = Some(Sequence { producer, number, oldest });
        Some(batch.in_flight.send(&batch.request, outbox))
    }

    pub(super) fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let mut window = self.batches.iter().take(PRODUCER_WINDOW as usize);
        let Some(at) = window.position(|batch| batch.in_flight.awaits(id)) else { return };
        let answer = match response {
            Response::Error(fault) if is_transient(&fault) => {
                self.batches[at].in_flight.pause(fault, outbox);
                return self.rewind();
            }
            // The broker keeps no note of these, so an earlier send may yet arrive and be taken.
            Response::Error(fault)
                if matches!(fault.code, Code::BACKLOG_FULL | Code::LIMIT)
                    && self.batches[at].in_flight.is_doubtful() =>
            {
                Err(CallError::Unknown(fault.message))
            }
            other => I::results(other),
        };
        self.batches.remove(at).expect("it was just found").reply.complete(answer);
    }

    /// Starts again from the oldest unanswered batch.
    pub(super) fn rewind(&mut self) {
        self.batches.iter_mut().for_each(|batch| batch.in_flight.rewind());
    }

    pub(super) fn tick(&mut self, tick: &Tick) {
        for mut batch in std::mem::take(&mut self.batches) {
            match batch.in_flight.tick(tick) {
                Some(error) => batch.reply.complete(Err(error)),
                None => self.batches.push_back(batch),
            }
        }
    }
}

impl<I: Item> Batch<I> {
    fn items(&mut self) -> &mut Vec<I> {
        I::parts(&mut self.request).0
    }

    fn takes(&mut self, admitted: &Admitted<I>, bytes: usize) -> bool {
        self.in_flight.is_new()
            && self.era == admitted.era
            && self.permit.bytes() + admitted.permit.bytes() <= bytes
            && self.items().len() < BATCH
    }
}
