//! One open connection of a pool, and the signs that it is no good any more.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use felix_fila_wire::fila::limits::PING_INTERVAL;
use felix_fila_wire::fila::{Code, Response};

use super::Socket;

/// A live broker writes at least once per ping interval.
const DEAD_AFTER: Duration = PING_INTERVAL.saturating_mul(3);
/// A client that has another node to turn to pings one that has been quiet for this long.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// A node that ignores that ping, or puts off every request, for this long may be frozen or cut off
/// from the others.
const MOVE_ON_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) socket: Socket,
    heard: Instant,
    spoke: Instant,
    /// When the ping was sent that has had nothing in return.
    probed: Option<Instant>,
    /// Since when the broker has only said that it is unavailable.
    put_off_since: Option<Instant>,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        let now = Instant::now();
        Self { socket, heard: now, spoke: now, probed: None, put_off_since: None }
    }

    /// Writes what it can of `output`, and reads. It is ready once it has done either, and says
    /// whether there are new bytes in the inbox.
    pub(super) fn poll(
        &mut self,
        output: &mut BytesMut,
        cx: &mut Context,
    ) -> Poll<io::Result<bool>> {
        let Socket { output: writer, inbox, .. } = &mut self.socket;
        let (length, unflushed) = (output.len(), writer.is_unflushed());
        let flushed = (length > 0 || unflushed) && pin!(writer.write(output)).poll(cx)?.is_ready();
        let wrote = flushed || output.len() < length;
        if wrote {
            self.spoke = Instant::now();
        }
        if pin!(inbox.fill()).poll(cx)?.is_ready() {
            (self.heard, self.probed) = (Instant::now(), None);
            return Poll::Ready(Ok(true));
        }
        if wrote { Poll::Ready(Ok(false)) } else { Poll::Pending }
    }

    pub(super) fn heard(&self) -> Instant {
        self.heard
    }

    /// Takes note of a frame, and says whether the node has now put off everything for too long.
    pub(super) fn is_stuck(&mut self, response: &Response) -> bool {
        match response {
            Response::Error(fault) if fault.code == Code::UNAVAILABLE => {
                return self.heard - *self.put_off_since.get_or_insert(self.heard) > MOVE_ON_AFTER;
            }
            Response::Done | Response::Error(_) | Response::Leader(_) => {}
            _ => self.put_off_since = None,
        }
        false
    }

    /// Says whether a ping is due, or why the connection is dead. `impatient` is for a pool that
    /// has work and somewhere else to take it.
    pub(super) fn check(&mut self, now: Instant, impatient: bool) -> Result<bool, String> {
        let silence = now - self.heard;
        if silence > DEAD_AFTER || self.probed.is_some_and(|at| now - at > MOVE_ON_AFTER) {
            return Err(format!("it was silent for {} s", silence.as_secs()));
        }
        let probe = impatient && silence >= PROBE_AFTER && self.probed.is_none();
        let due = probe || now - self.spoke >= PING_INTERVAL;
        if due {
            (self.spoke, self.probed) = (now, self.probed.or(probe.then_some(now)));
        }
        Ok(due)
    }
}
