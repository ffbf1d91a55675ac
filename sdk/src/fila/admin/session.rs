//! The session that makes admin calls.

use bytes::Bytes;
use felix_fila_wire::fila::admin::Call;
use felix_fila_wire::fila::{Outcome, Request, Response};
use tokio::sync::oneshot;

use crate::fila::error::CallError;
use crate::fila::pool::{InFlight, Outbox, Session, Tick, is_transient};

#[derive(Default)]
pub(in crate::fila) struct Calls(Vec<Pending>);

pub(super) struct Pending {
    request: Request,
    /// Making it twice does what making it once does, and gives the same answer.
    repeatable: bool,
    /// It may take any time, so its deadline runs only while it is not sent.
    long: bool,
    in_flight: InFlight,
    answer: oneshot::Sender<Result<Bytes, CallError>>,
}

impl Pending {
    pub(super) fn new(
        call: &Call,
        json: Bytes,
        answer: oneshot::Sender<Result<Bytes, CallError>>,
    ) -> Self {
        let bulk = matches!(call, Call::Purge { .. } | Call::Redrive { .. });
        let long = bulk
            || matches!(
                call,
                Call::AddNode { .. } | Call::RemoveNode { .. } | Call::WaitJob { .. }
            );
        let repeatable = !bulk
            && !matches!(
                call,
                Call::CreateQueue { .. }
                    | Call::DeleteQueue { .. }
                    | Call::DeleteConfig { .. }
                    | Call::CreateKey { .. }
                    | Call::RevokeKey { .. }
                    | Call::RedriveJob { .. }
                    | Call::CreateSchedule { .. }
                    | Call::RunSchedule { .. }
                    | Call::DeleteSchedule { .. }
            );
        Self { request: Request::Admin(json), repeatable, long, in_flight: InFlight::new(), answer }
    }
}

impl Calls {
    pub(super) fn add(&mut self, call: Pending, wake: &mut bool) {
        self.0.push(call);
        *wake = true;
    }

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
            Response::Answer(json) => Ok(json),
            Response::Error(fault)
                if is_transient(&fault)
                    && (call.repeatable || fault.outcome != Outcome::Unknown) =>
            {
                return call.in_flight.pause(fault, outbox);
            }
            other => Err(CallError::of(other)),
        };
        let _ = self.0.remove(at).answer.send(answer);
    }

    fn turned_away(&mut self) {
        self.0.iter_mut().for_each(|call| call.in_flight.take_back());
    }

    fn disconnected(&mut self, why: &str) {
        self.fail(|call| {
            call.in_flight.rewind();
            (call.in_flight.is_doubtful() && !call.repeatable)
                .then(|| CallError::Unknown(why.into()))
        });
    }

    fn tick(&mut self, tick: &Tick) {
        self.fail(|call| match tick {
            Tick::Regular { now, .. } if call.long && call.in_flight.is_sent() => {
                call.in_flight.restart(*now);
                None
            }
            _ => call.in_flight.tick(tick),
        });
    }
}
