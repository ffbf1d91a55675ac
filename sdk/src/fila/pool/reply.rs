//! One answer shared by every call in a batch.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::fila::error::CallError;

struct Slot<T> {
    answer: OnceLock<Result<Vec<T>, CallError>>,
    wakers: Mutex<Vec<Waker>>,
}

/// The answering end: one allocation per batch, however many calls share it.
pub(in crate::fila) struct Reply<T> {
    slot: Arc<Slot<T>>,
    calls: usize,
}

/// One call's claim on a [`Reply`].
pub(in crate::fila) struct Ticket<T> {
    slot: Arc<Slot<T>>,
    index: usize,
    /// Where its waker is, once it has one there.
    waker: Option<usize>,
}

impl<T> Reply<T> {
    pub(in crate::fila) fn new() -> Self {
        let slot = Slot { answer: OnceLock::new(), wakers: Mutex::default() };
        Self { slot: Arc::new(slot), calls: 0 }
    }

    /// A claim on the next item of the answer.
    pub(in crate::fila) fn ticket(&mut self) -> Ticket<T> {
        self.calls += 1;
        Ticket { slot: self.slot.clone(), index: self.calls - 1, waker: None }
    }

    /// Gives each call its item, or all of them one failure.
    pub(in crate::fila) fn complete(self, answer: Result<Vec<T>, CallError>) {
        let answer = answer.and_then(|items| match items.len() == self.calls {
            true => Ok(items),
            false => Err(CallError::misanswered()),
        });
        let _ = self.slot.answer.set(answer);
        let wakers = std::mem::take(&mut *self.slot.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<T: Clone> Ticket<T> {
    pub(in crate::fila) fn poll(&mut self, cx: &Context) -> Poll<Result<T, CallError>> {
        if self.slot.answer.get().is_none() {
            let mut wakers = self.slot.wakers.lock();
            // One task usually awaits a whole run of calls, and needs waking once.
            let known = self.waker.or(wakers.len().checked_sub(1));
            self.waker =
                known.filter(|&at| wakers.get(at).is_some_and(|w| w.will_wake(cx.waker())));
            if self.waker.is_none() {
                self.waker = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        // Read again, since the answer may have come before the waker was in place.
        match self.slot.answer.get() {
            None => Poll::Pending,
            Some(Ok(items)) => Poll::Ready(Ok(items[self.index].clone())),
            Some(Err(error)) => Poll::Ready(Err(error.clone())),
        }
    }
}
