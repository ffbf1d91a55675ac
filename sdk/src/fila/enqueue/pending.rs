//! An enqueue that has been started, and its result.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use felix_fila_wire::fila::{self as wire, Accepted, Request, Response, Sequence, WireError};

use super::{NewMessage, Producer};
use crate::fila::error::CallError;
use crate::fila::pool::Pool;
use crate::fila::produce::{Item, Pending};
use crate::fila::{EnqueueError, MessageId};

/// A message that is on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enqueued {
    /// Its id.
    pub id: MessageId,
    /// Its idempotency key was seen before: nothing was added, and `id` is the first message's.
    pub duplicate: bool,
}

/// The confirmation of a message that is on its way.
///
/// A client holds at most 32 MiB of unconfirmed messages; later ones wait their turn in these
/// futures. So a message whose future is dropped may or may not be enqueued.
#[must_use = "only its confirmation shows that a message was enqueued"]
pub struct PendingEnqueue(Pending<wire::NewMessage>);

impl PendingEnqueue {
    pub(super) fn start(pool: &Arc<Pool<Producer>>, queue: &str, message: NewMessage) -> Self {
        Self(Pending::start(pool, queue, message.check()))
    }

    pub(in crate::fila) fn start_all(
        pool: &Arc<Pool<Producer>>,
        queue: &str,
        messages: impl IntoIterator<Item: Into<NewMessage>>,
    ) -> Vec<Self> {
        let checked = messages.into_iter().map(|message| message.into().check()).collect();
        Pending::start_all(pool, queue, checked).into_iter().map(Self).collect()
    }
}

impl Future for PendingEnqueue {
    type Output = Result<Enqueued, EnqueueError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let enqueued = |Accepted { id, duplicate }| Enqueued { id, duplicate };
        self.0.poll(cx).map_ok(enqueued).map_err(Into::into)
    }
}

impl Item for wire::NewMessage {
    type Accepted = Accepted;

    fn size_bound(&self) -> usize {
        self.size_bound()
    }

    fn check_target(name: &str) -> Result<(), String> {
        wire::limits::check_queue(name)
    }

    fn request(queue: String) -> Request {
        Request::Enqueue(wire::Enqueue { queue, ..Default::default() })
    }

    fn parts(request: &mut Request) -> (&mut Vec<Self>, &mut Option<Sequence>) {
        let Request::Enqueue(enqueue) = request else { unreachable!("it was made as one") };
        (&mut enqueue.messages, &mut enqueue.sequence)
    }

    fn results(response: Response) -> Result<Vec<Result<Accepted, WireError>>, CallError> {
        match response {
            Response::Enqueued(results) => Ok(results),
            other => Err(CallError::of(other)),
        }
    }
}

impl fmt::Debug for PendingEnqueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingEnqueue").finish_non_exhaustive()
    }
}
