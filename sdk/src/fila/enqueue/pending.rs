//! An enqueue that has been started, and its result.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use super::lane::Receipt;
use super::producer::Admission;
use super::{NewMessage, Producer};
use crate::fila::error::CallError;
use crate::fila::pool::Pool;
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
pub struct PendingEnqueue(Stage);

enum Stage {
    Waiting(Turn),
    Batched(Receipt),
    Failed(CallError),
}

/// A place in the queue of waiters for the byte budget, given up on drop.
struct Turn {
    pool: Arc<Pool<Producer>>,
    place: u64,
    admitted: oneshot::Receiver<Result<Receipt, CallError>>,
}

impl PendingEnqueue {
    pub(super) fn start(pool: &Arc<Pool<Producer>>, queue: &str, message: NewMessage) -> Self {
        let admission = message
            .check()
            .and_then(|message| pool.with(|producer, wake| producer.add(queue, message, wake)));
        Self::new(pool, admission)
    }

    pub(in crate::fila) fn start_all(
        pool: &Arc<Pool<Producer>>,
        queue: &str,
        messages: impl IntoIterator<Item: Into<NewMessage>>,
    ) -> Vec<Self> {
        let checked: Vec<_> = messages.into_iter().map(|message| message.into().check()).collect();
        pool.with(|producer, wake| {
            let admissions = checked.into_iter().map(|message| producer.add(queue, message?, wake));
            admissions.map(|admission| Self::new(pool, admission)).collect()
        })
    }

    fn new(pool: &Arc<Pool<Producer>>, admission: Result<Admission, CallError>) -> Self {
        Self(match admission {
            Ok(Admission::Batched(receipt)) => Stage::Batched(receipt),
            Ok(Admission::Waiting { place, admitted }) => {
                Stage::Waiting(Turn { pool: pool.clone(), place, admitted })
            }
            Err(error) => Stage::Failed(error),
        })
    }
}

impl Future for PendingEnqueue {
    type Output = Result<Enqueued, EnqueueError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        loop {
            match &mut self.0 {
                Stage::Waiting(turn) => {
                    let admitted = ready!(Pin::new(&mut turn.admitted).poll(cx));
                    let admitted = admitted.expect("a turn is answered unless it is given up");
                    self.0 = admitted.map_or_else(Stage::Failed, Stage::Batched);
                }
                Stage::Batched(receipt) => {
                    let accepted = ready!(receipt.poll(cx))?.map_err(CallError::from)?;
                    return Poll::Ready(Ok(Enqueued {
                        id: accepted.id,
                        duplicate: accepted.duplicate,
                    }));
                }
                Stage::Failed(error) => return Poll::Ready(Err(error.clone().into())),
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.pool.with(|producer, _| producer.give_up(self.place));
    }
}

impl fmt::Debug for PendingEnqueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingEnqueue").finish_non_exhaustive()
    }
}
