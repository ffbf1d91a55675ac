//! One broker's part in a subscription: how far it has got, and the credit that it is owed.

use std::mem::take;
use std::time::Duration;

use felix_fila_backlog::Item;
use felix_fila_wire::felix::control::Request;
use felix_fila_wire::felix::delivery::{Credit, Events, Gap};
use felix_fila_wire::felix::{NO_REPLY, kind, put_json};

use crate::felix::Position;
use crate::felix::exchange::Exchange;

/// Credit of this many bytes is returned at this interval even if little has been used. The broker
/// paces publishers only for a subscriber whose progress it sees.
const EARLY_CREDIT: (u64, Duration) = (8 * 1024, Duration::from_millis(20));

/// One attachment of a source to a broker. Only the frames of its latest count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::felix) struct Tap {
    pub(super) source: u64,
    attachment: u64,
}

#[derive(Debug)]
pub(super) struct Source {
    pub(super) tap: Tap,
    /// Where to resume: after everything that has arrived.
    pub(super) position: Option<Position>,
    /// Whether it can have no events, since all streams of its pattern are durable.
    pub(super) is_covered: bool,
    pub(super) owed: u64,
    /// The events that have come by its latest attachment.
    arrived: u64,
    /// Whether events were dropped since credit was last returned.
    pub(super) has_dropped: bool,
    repaid_at: Duration,
    /// Where credit goes, and the subscription's id there.
    lender: Option<(Exchange, u64)>,
}

impl Source {
    pub(super) fn new(id: u64) -> Self {
        Self {
            tap: Tap { source: id, attachment: 0 },
            position: None,
            is_covered: false,
            owed: 0,
            arrived: 0,
            has_dropped: false,
            repaid_at: Duration::ZERO,
            lender: None,
        }
    }

    pub(super) fn attach(&mut self) -> (Tap, Option<Position>) {
        self.tap.attachment += 1;
        (self.tap, self.position)
    }

    pub(super) fn borrow_from(&mut self, control: Exchange, id: u64) {
        (self.lender, self.owed, self.arrived) = (Some((control, id)), 0, 0);
    }

    pub(super) fn advance(&mut self, item: &Item<Events>) {
        if let Item::Events(events) = item {
            self.arrived += events.records.count() as u64;
        }
        if let Some(position) = &mut self.position {
            position.seq = position.seq.saturating_add(match item {
                Item::Events(events) => events.records.count() as u64,
                Item::Gap(Gap::Counted { count, .. }) => *count,
                Item::Gap(Gap::Unknown) => 0,
            });
        }
    }

    /// Returns what is owed, once that is `enough` or has been owed for a while.
    pub(super) fn repay(&mut self, enough: u64, now: Duration) {
        let (bytes, interval) = EARLY_CREDIT;
        if (self.owed >= enough || (self.owed >= bytes && now >= self.repaid_at + interval))
            && let Some((control, subscription)) = &self.lender
        {
            let credit = |bytes| Credit { subscription: *subscription, bytes };
            let (owed, has_dropped) = (take(&mut self.owed), take(&mut self.has_dropped));
            control.tell(|out| {
                if has_dropped {
                    credit(0).put(out);
                }
                credit(owed).put(out);
            });
            self.repaid_at = now;
        }
    }

    /// Tells the broker to send no more, unless that has been done, and whether all that came `is_read`.
    pub(super) fn unsubscribe(&mut self, is_read: bool) {
        if let Some((control, subscription)) = self.lender.take() {
            let request =
                Request::Unsubscribe { subscription, taken: is_read.then_some(self.arrived) };
            control.tell(|out| put_json(out, kind::CONTROL, NO_REPLY, &request));
        }
    }
}
