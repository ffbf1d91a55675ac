//! The session that consumes and settles, for all of a client's consumers.

use std::task::{Context, Poll};

use felix_fila_wire::fila::{Delivery, Response, Settled, Settlement};
use foldhash::HashMap;

use super::Event;
use super::settlements::Settlements;
use super::subscription::Subscription;
use crate::fila::pool::{Outbox, Session, Tick, Ticket};

#[derive(Default)]
pub(in crate::fila) struct Consumers {
    subscriptions: HashMap<u64, Subscription>,
    /// Which consumer each unanswered `Consume` or `Cancel` is for.
    by_request: HashMap<u64, u64>,
    /// The consumers that may have a request to send.
    due: Vec<u64>,
    settlements: Settlements,
}

impl Consumers {
    pub(super) fn start(&mut self, consumer: u64, subscription: Subscription, wake: &mut bool) {
        self.subscriptions.insert(consumer, subscription);
        *wake = self.review(consumer);
    }

    pub(super) fn poll(
        &mut self,
        consumer: u64,
        cx: &Context,
        wake: &mut bool,
    ) -> Poll<Event<Delivery>> {
        let subscription = self.subscriptions.get_mut(&consumer).expect("it is not cancelled");
        let had_request = subscription.has_request();
        let event = subscription.poll(cx, |queue, release| {
            self.settlements.add(queue, consumer, release, wake);
        });
        if !had_request && subscription.has_request() {
            *wake |= self.review(consumer);
        }
        event
    }

    pub(super) fn drain(&mut self, consumer: u64, wake: &mut bool) {
        self.subscriptions.get_mut(&consumer).expect("it is not cancelled").drain();
        *wake = self.review(consumer);
    }

    pub(super) fn cancel(&mut self, consumer: u64, wake: &mut bool) -> Ticket<()> {
        let ticket = self.subscriptions.get_mut(&consumer).expect("it is not cancelled").cancel();
        *wake = self.review(consumer);
        ticket
    }

    pub(super) fn settle(
        &mut self,
        queue: &str,
        consumer: u64,
        settlement: Settlement,
        wake: &mut bool,
    ) -> Ticket<Settled> {
        if !settlement.action.renews()
            && let Some(subscription) = self.subscriptions.get_mut(&consumer)
        {
            subscription.settled(settlement.token);
        }
        self.settlements.add(queue, consumer, settlement, wake)
    }

    /// Takes note of a change in one consumer, and says whether it has a request to send.
    fn review(&mut self, consumer: u64) -> bool {
        let Some(subscription) = self.subscriptions.get_mut(&consumer) else { return false };
        if subscription.is_cancelled() {
            self.subscriptions.remove(&consumer);
            return false;
        }
        let has_request = subscription.has_request();
        self.due.extend(has_request.then_some(consumer));
        has_request
    }

    fn change_all(&mut self, mut change: impl FnMut(&mut Subscription)) {
        self.due.clear();
        self.subscriptions.retain(|&consumer, subscription| {
            change(subscription);
            self.due.extend(subscription.has_request().then_some(consumer));
            !subscription.is_cancelled()
        });
    }
}

impl Session for Consumers {
    fn is_idle(&self) -> bool {
        self.settlements.is_empty() && !self.subscriptions.values().any(Subscription::is_active)
    }

    fn send(&mut self, outbox: &mut Outbox) {
        self.settlements.send(outbox);
        self.due.retain(|consumer| {
            let Some(subscription) = self.subscriptions.get_mut(consumer) else { return false };
            let queue = subscription.queue();
            if self.settlements.holds_back(queue, *consumer) || outbox.is_moving(queue) {
                return true;
            }
            if subscription.has_request() {
                self.by_request.extend(subscription.send(outbox).map(|id| (id, *consumer)));
            }
            false
        });
    }

    fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let consumer = match &response {
            Response::Deliver { consumer, .. }
            | Response::Ended { consumer, .. }
            | Response::Cancelled { consumer, .. } => *consumer,
            _ => match self.by_request.remove(&id) {
                Some(consumer) => consumer,
                None => return self.settlements.receive(id, response, outbox),
            },
        };
        let Some(subscription) = self.subscriptions.get_mut(&consumer) else { return };
        match response {
            Response::Cancelled { token, .. } => return subscription.job_cancelled(token),
            // The leader takes these back when the consumer resumes on its new connection.
            _ if id == 0 && outbox.is_stale(subscription.queue()) => return,
            Response::Deliver { deliveries, .. } => {
                return subscription.deliver(deliveries, outbox.now());
            }
            Response::Ended { fault, .. } => subscription.ended(fault, outbox),
            answer => subscription.answered(id, answer, outbox),
        }
        self.review(consumer);
    }

    fn disconnected(&mut self, why: &str) {
        if self.subscriptions.values().any(Subscription::is_active) {
            tracing::warn!("{why}; the consumers will resume when it is back");
        }
        self.by_request.clear();
        self.settlements.disconnected();
        self.change_all(Subscription::ask_again);
    }

    fn moved(&mut self, queue: &str) {
        self.change_all(|subscription| {
            if subscription.queue() == queue {
                subscription.resume_elsewhere();
            }
        });
    }

    fn tick(&mut self, tick: &Tick) {
        self.settlements.tick(tick);
        self.change_all(|subscription| subscription.tick(tick));
    }
}
