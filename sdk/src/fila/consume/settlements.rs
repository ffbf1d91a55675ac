//! The unanswered acks, nacks, extensions and releases of a client, in batches by queue.

use std::collections::VecDeque;

use felix_fila_wire::fila::{Action, Request, Response, Settled, Settlement, limits};

use crate::fila::error::CallError;
use crate::fila::pool::{InFlight, Outbox, Reply, Tick, Ticket, is_transient};

/// A batch takes no more settlements beyond this size.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Settlements {
    batches: VecDeque<Batch>,
    /// How many batches at the back have not been sent and are younger than a tick. A batch has
    /// one deadline, so only these take more.
    open: usize,
}

struct Batch {
    request: Request,
    /// Whose leases it settles.
    consumers: Vec<u64>,
    bytes: usize,
    in_flight: InFlight,
    reply: Reply<Settled>,
}

impl Settlements {
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn add(
        &mut self,
        queue: &str,
        consumer: u64,
        item: Settlement,
        wake: &mut bool,
    ) -> Ticket<Settled> {
        let bytes = item.action.size_bound();
        let open = self.batches.iter_mut().rev().take(self.open);
        for batch in open {
            if let Request::Settle { queue: name, settlements } = &mut batch.request
                && name == queue
                && settlements.len() < limits::BATCH
                && batch.bytes + bytes <= BATCH_BYTES
                // A missing grant for a throttle refuses the whole batch.
                && settlements[0].action.reaches_throttles() == item.action.reaches_throttles()
            {
                batch.bytes += bytes;
                settlements.push(item);
                if !batch.consumers.contains(&consumer) {
                    batch.consumers.push(consumer);
                }
                return batch.reply.ticket();
            }
        }
        let request = Request::Settle { queue: queue.to_owned(), settlements: vec![item] };
        let mut reply = Reply::new();
        let ticket = reply.ticket();
        self.batches.push_back(Batch {
            request,
            consumers: vec![consumer],
            bytes,
            in_flight: InFlight::new(),
            reply,
        });
        self.open += 1;
        *wake = true;
        ticket
    }

    /// Whether a settlement on `queue` is being sent again, or is of `consumer` and may yet be put
    /// off. Until it is answered, a request that lists the leases to keep could overtake it and
    /// return its message.
    pub(super) fn holds_back(&self, queue: &str, consumer: u64) -> bool {
        self.batches.iter().any(|batch| {
            batch.consumers.contains(&consumer)
                || batch.in_flight.is_retry() && batch.parts().0 == queue
        })
    }

    /// Sends all that are due, whatever room there is, so that no later request overtakes one.
    pub(super) fn send(&mut self, outbox: &mut Outbox) {
        self.open = 0;
        for batch in self.batches.iter_mut().filter(|batch| batch.in_flight.is_due()) {
            if !outbox.is_moving(batch.parts().0) {
                batch.in_flight.send(&batch.request, outbox);
            }
        }
    }

    pub(super) fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let Some(at) = self.batches.iter().position(|batch| batch.in_flight.awaits(id)) else {
            return;
        };
        let answer = match response {
            Response::Settled(results) => Ok(self.batches[at].forgive_repeats(results)),
            Response::Error(fault) if is_transient(&fault) => {
                return self.batches[at].in_flight.pause(fault, outbox);
            }
            other => Err(CallError::of(other)),
        };
        self.batches.remove(at).expect("it was just found").reply.complete(answer);
    }

    pub(super) fn disconnected(&mut self) {
        self.batches.iter_mut().for_each(|batch| batch.in_flight.rewind());
    }

    pub(super) fn tick(&mut self, tick: &Tick) {
        self.open = 0;
        for mut batch in std::mem::take(&mut self.batches) {
            match batch.in_flight.tick(tick) {
                Some(error) => batch.reply.complete(Err(error)),
                None => self.batches.push_back(batch),
            }
        }
    }
}

impl Batch {
    fn parts(&self) -> (&str, &[Settlement]) {
        let Request::Settle { queue, settlements } = &self.request else { unreachable!() };
        (queue, settlements)
    }

    /// A nack or release that took effect before its answer was lost finds no lease when it is
    /// sent again. Either way the lease is over, which is what it asked for.
    fn forgive_repeats(&self, mut results: Vec<Settled>) -> Vec<Settled> {
        if self.in_flight.is_doubtful() {
            for (result, settlement) in results.iter_mut().zip(self.parts().1) {
                use Action::{BackOff, Nack, Reject, Release};
                if *result == Settled::LeaseLost
                    && matches!(
                        settlement.action,
                        Nack { .. } | Reject(_) | Release | BackOff { .. }
                    )
                {
                    *result = Settled::Done;
                }
            }
        }
        results
    }
}
