//! The progress of one request, across resends.

use std::time::{Duration, Instant};

use felix_fila_wire::fila::{Code, Outcome, Request, WireError};

use super::Outbox;
use crate::fila::error::CallError;

/// The passing of time, as a session sees it.
pub(in crate::fila) enum Tick<'a> {
    /// Calls older than `timeout` fail. `outage` says why there is no connection, if there is none.
    Regular { now: Instant, timeout: Duration, outage: Option<&'a str> },
    /// There is no driver, or the broker turns the client away: every call fails.
    Last(&'a CallError),
}

/// Whether the same request may succeed a little later.
pub(in crate::fila) fn is_transient(fault: &WireError) -> bool {
    matches!(fault.code, Code::UNAVAILABLE | Code::OUT_OF_SEQUENCE)
}

pub(in crate::fila) struct InFlight {
    started: Instant,
    stage: Stage,
    /// An earlier send may have taken effect.
    doubtful: bool,
    /// What the server said when it last put the request off.
    last_refusal: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    Sent(u64),
    Paused,
    Due,
}

impl InFlight {
    pub(in crate::fila) fn new() -> Self {
        Self { started: Instant::now(), stage: Stage::New, doubtful: false, last_refusal: None }
    }

    /// Whether it has never been sent, so its request may still change.
    pub(in crate::fila) fn is_new(&self) -> bool {
        self.stage == Stage::New
    }

    pub(in crate::fila) fn is_due(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::Due)
    }

    pub(in crate::fila) fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    /// Whether a send has failed or gone unanswered.
    pub(in crate::fila) fn is_retry(&self) -> bool {
        self.doubtful || self.last_refusal.is_some()
    }

    /// Whether a send before the current one may have taken effect.
    pub(in crate::fila) fn is_doubtful(&self) -> bool {
        self.doubtful
    }

    /// Whether `id` answers its current send.
    pub(in crate::fila) fn awaits(&self, id: u64) -> bool {
        self.stage == Stage::Sent(id)
    }

    pub(in crate::fila) fn send(&mut self, request: &Request, outbox: &mut Outbox) -> u64 {
        let id = outbox.put(request);
        self.stage = Stage::Sent(id);
        id
    }

    /// Gives up on an answer to the current send, and makes the request due again.
    pub(in crate::fila) fn rewind(&mut self) {
        if self.is_sent() {
            self.doubtful = true;
            self.stage = Stage::Due;
        }
    }

    /// Makes the request due again, since the server never read the current send.
    pub(in crate::fila) fn take_back(&mut self) {
        if self.is_sent() {
            self.stage = Stage::Due;
        }
    }

    /// The server put the current send off with `fault`: it is due again after a pause.
    pub(in crate::fila) fn pause(&mut self, fault: WireError, outbox: &mut Outbox) {
        self.doubtful |= fault.outcome == Outcome::Unknown;
        self.last_refusal = Some(fault.message);
        self.stage = Stage::Paused;
        outbox.paused = true;
    }

    /// Starts its time to fail anew.
    pub(in crate::fila) fn restart(&mut self, now: Instant) {
        self.started = now;
    }

    /// Ends a pause.
    pub(in crate::fila) fn resume(&mut self) {
        if self.stage == Stage::Paused {
            self.stage = Stage::Due;
        }
    }

    /// Ends a pause, and says how the call fails if its time is up.
    pub(in crate::fila) fn tick(&mut self, tick: &Tick) -> Option<CallError> {
        self.resume();
        let why = match *tick {
            Tick::Regular { now, timeout, .. } if now < self.started + timeout => return None,
            Tick::Regular { timeout, outage, .. } => {
                match outage.or(self.last_refusal.as_deref()) {
                    Some(cause) => format!("gave up after {timeout:?}: {cause}"),
                    None => format!("the broker did not answer within {timeout:?}"),
                }
            }
            Tick::Last(CallError::Unavailable(why)) => why.clone(),
            Tick::Last(CallError::Refused(_, why)) if self.doubtful => why.clone(),
            Tick::Last(error) => return Some(error.clone()),
        };
        Some(match self.doubtful || self.is_sent() {
            true => CallError::Unknown(why),
            false => CallError::Unavailable(why),
        })
    }
}
