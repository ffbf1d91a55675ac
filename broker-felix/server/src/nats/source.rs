//! Where one subscription's events come from.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use felix_broker::subscribe::{AllowedPattern, Frame, Item, Subscription, WriteLimits};
use felix_fila::felix::{self, Event, Received};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::Gap;
use felix_fila_wire::felix::error::RequestError;
use futures_util::Stream;

use super::Parts;

/// The most that one subscription adds to a write at a time, unless its next frame has more.
const TAKE_BYTES: usize = 64 << 10;

pub(super) enum Source {
    /// With what has been taken from it, the first last.
    Local(Subscription, Vec<Item<Frame>>),
    Relay(Box<felix::Subscription>),
}

pub(super) enum Next {
    Frame(Frame),
    Event(Event),
    /// With its size, if that is known.
    Gap(Option<u64>),
    /// It has been drained.
    End,
    /// The relay has lost it.
    Failed,
}

impl Source {
    pub(super) async fn open(
        parts: &Parts,
        allowed: &AllowedPattern,
        connection: u64,
    ) -> Result<Self, RequestError> {
        if let Some(relay) = &parts.relay {
            return Ok(Self::Relay(
                Box::pin(relay.subscribe(allowed, Origin::Latest, None)).await?.into(),
            ));
        }
        let (subscription, _) =
            parts.operations.subscribe.open(allowed, Origin::Latest, connection)?;
        subscription.grant(TAKE_BYTES as u64);
        Ok(Self::Local(subscription, Vec::new()))
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        Poll::Ready(match self {
            Self::Local(subscription, taken) => loop {
                match taken.pop() {
                    Some(Item::Events(frame)) => {
                        subscription.grant(frame.events().records.cost());
                        break Next::Frame(frame);
                    }
                    Some(Item::Gap(Gap::Counted { count, .. })) => break Next::Gap(Some(count)),
                    Some(Item::Gap(Gap::Unknown)) => break Next::Gap(None),
                    None if ready!(subscription.poll_waiting(cx, |_| true)).is_none() => {
                        break Next::End;
                    }
                    None => {
                        subscription
                            .take(WriteLimits { batches: usize::MAX, bytes: TAKE_BYTES }, taken);
                        taken.reverse();
                    }
                }
            },
            Self::Relay(subscription) => {
                match ready!(Pin::new(&mut **subscription).poll_next(cx)) {
                    Some(Ok(Received::Event(event))) => Next::Event(event),
                    Some(Ok(Received::Gap(gap))) => Next::Gap(gap.missed()),
                    Some(Err(_)) => Next::Failed,
                    None => Next::End,
                }
            }
        })
    }

    /// How many events wait for it on this broker.
    pub(super) fn backlog(&self) -> u64 {
        let Self::Local(subscription, taken) = self else { return 0 };
        let count = |item: &Item<Frame>| {
            if let Item::Events(frame) = item { frame.events().records.count() } else { 0 }
        };
        subscription.backlog().unwrap_or(0) + taken.iter().map(count).sum::<usize>() as u64
    }

    pub(super) fn drain(&self) {
        match self {
            Self::Local(subscription, _) => subscription.drain(),
            Self::Relay(subscription) => subscription.drain(),
        }
    }

    /// Returns all but the first `used` events of `frame`, and gives their number.
    pub(super) fn give_back(&self, frame: &Frame, used: u64) -> u64 {
        let left = frame.events().records.count() as u64 - used;
        if let (Self::Local(subscription, _), 1..) = (self, left) {
            let mut rest = frame.events().clone();
            rest.records.skip(used as usize);
            rest.first.seq += used;
            subscription.give_back(Item::Events(rest));
        }
        left
    }

    /// Returns a gap that its client was never told of.
    pub(super) fn give_back_gap(&self) {
        match self {
            Self::Local(subscription, _) => subscription.give_back(Item::Gap(Gap::Unknown)),
            Self::Relay(subscription) => subscription.abandon(),
        }
    }

    /// Ends it. Its group gets a gap unless the client is known to have `read` all that it was given.
    pub(super) fn close(self, read: Option<u64>) {
        match &self {
            Self::Local(subscription, taken) => {
                let mut returned = 0;
                for item in taken.iter().rev() {
                    match item {
                        Item::Events(frame) => returned += self.give_back(frame, 0),
                        Item::Gap(gap) => subscription.give_back(Item::Gap(gap.clone())),
                    }
                }
                subscription.close_after(read.unwrap_or(0) + returned);
            }
            Self::Relay(subscription) if read.is_none() => subscription.abandon(),
            Self::Relay(_) => {}
        }
    }
}
