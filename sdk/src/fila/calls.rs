//! The session of requests that each stand alone: admin calls, and reads of topics.

use felix_fila_wire::fila::{Outcome, Request, Response};
use tokio::sync::oneshot;

use super::error::CallError;
use super::pool::{InFlight, Outbox, Pool, Session, Tick, is_transient};

#[derive(Default)]
pub(super) struct Calls(Vec<Pending>);

/// Gets a call's answer. Dropping it gives the call up.
pub(super) type Answer = oneshot::Receiver<Result<Response, CallError>>;

/// How a call is treated when its answer does not come.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// Making it twice does what making it once does, and gives the same answer.
    pub(super) repeatable: bool,
    /// It may take any time, so its deadline runs only while it is not sent.
    pub(super) long: bool,
}

struct Pending {
    request: Request,
    manner: Manner,
    in_flight: InFlight,
    answer: oneshot::Sender<Result<Response, CallError>>,
}

impl Pool<Calls> {
    /// Starts a call.
    pub(super) fn call(&self, request: Request, manner: Manner) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.with(|calls, wake| {
            calls.0.push(Pending { request, manner, in_flight: InFlight::new(), answer });
            *wake = true;
        });
        answered
    }
}

impl Calls {
    fn fail(&mut self, mut error: impl FnMut(&mut Pending) -> Option<CallError>) {
        let mut at = 0;
        while let Some(call) = self.0.get_mut(at) {
            match error(call) {
                Some(error) => drop(self.0.remove(at).answer.send(Err(error))),
                None => at += 1,
            }
        }
    }
}

impl Session for Calls {
    fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    fn send(&mut self, outbox: &mut Outbox) {
        // A call that was given up must not take effect long afterwards.
        self.0.retain(|call| !call.answer.is_closed());
        for call in self.0.iter_mut().filter(|call| call.in_flight.is_due()) {
            call.in_flight.send(&call.request, outbox);
        }
    }

    fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox) {
        let Some(at) = self.0.iter().position(|call| call.in_flight.awaits(id)) else { return };
        let call = &mut self.0[at];
        let answer = match response {
            Response::Error(fault)
                if is_transient(&fault)
                    && (call.manner.repeatable || fault.outcome != Outcome::Unknown) =>
            {
                return call.in_flight.pause(fault, outbox);
            }
            Response::Error(fault) => Err(fault.into()),
            other => Ok(other),
        };
        let _ = self.0.remove(at).answer.send(answer);
    }

    fn turned_away(&mut self) {
        self.0.iter_mut().for_each(|call| call.in_flight.take_back());
    }

    fn disconnected(&mut self, why: &str) {
        self.fail(|call| {
            call.in_flight.rewind();
            (call.in_flight.is_doubtful() && !call.manner.repeatable)
                .then(|| CallError::Unknown(why.into()))
        });
    }

    fn tick(&mut self, tick: &Tick) {
        self.fail(|call| match tick {
            Tick::Regular { now, .. } if call.manner.long && call.in_flight.is_sent() => {
                call.in_flight.restart(*now);
                None
            }
            _ => call.in_flight.tick(tick),
        });
    }
}
