//! What a publisher waits for, and who wakes it.

use std::task::{Context, Waker};
use std::time::Duration;

use felix_fila_backlog::Backlog;
use felix_fila_wire::felix::Policy;

use crate::Frame;

/// Whether a publisher may go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// It may.
    Ready,
    /// It must poll again when it is woken.
    Blocked,
    /// It must poll again when it is woken, or else at this time.
    Paced(Duration),
}

/// What a publisher needs of a subscriber's queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Room for a frame under `block`.
    BlockingRoom,
    /// Room for a frame under `drop_new`.
    Room,
    /// Half of it free, for a whole publish under `drop_new`.
    Headroom,
}

impl Need {
    pub(crate) fn is_met(self, queue: &Backlog<Frame>) -> bool {
        match self {
            Self::BlockingRoom => queue.has_room(Policy::Block),
            Self::Room => queue.has_room(Policy::DropNew),
            Self::Headroom => !queue.is_half_full(),
        }
    }

    /// Whether the wait is pacing, which is bounded.
    pub(crate) fn is_paced(self) -> bool {
        self != Self::BlockingRoom
    }
}

/// The publishers that wait for one subscriber.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Vec<(Need, Waker)>);

impl Waiters {
    pub(crate) fn add(&mut self, need: Need, cx: &Context<'_>) {
        if !self.0.iter().any(|(other, waker)| *other == need && waker.will_wake(cx.waker())) {
            self.0.push((need, cx.waker().clone()));
        }
    }

    /// Wakes those whose need is `over`.
    pub(crate) fn wake(&mut self, over: impl Fn(Need) -> bool) {
        if !self.0.is_empty() {
            self.0.extract_if(.., |(need, _)| over(*need)).for_each(|(_, waker)| waker.wake());
        }
    }

    pub(crate) fn any_paced(&self) -> bool {
        self.0.iter().any(|(need, _)| need.is_paced())
    }
}
