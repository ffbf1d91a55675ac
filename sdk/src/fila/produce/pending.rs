//! An item that has been handed to a producer, until its answer comes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use super::lane::Receipt;
use super::producer::Admission;
use super::{Item, Producer};
use crate::fila::error::CallError;
use crate::fila::pool::Pool;

pub(in crate::fila) struct Pending<I: Item>(Stage<I>);

enum Stage<I: Item> {
    Waiting(Turn<I>),
    Batched(Receipt<I>),
    Failed(CallError),
}

/// A place in the queue of waiters for the byte budget, given up on drop.
struct Turn<I: Item> {
    pool: Arc<Pool<Producer<I>>>,
    place: u64,
    admitted: oneshot::Receiver<Result<Receipt<I>, CallError>>,
}

impl<I: Item> Pending<I> {
    /// Starts to send an item that has been checked.
    pub(in crate::fila) fn start(
        pool: &Arc<Pool<Producer<I>>>,
        target: &str,
        item: Result<I, CallError>,
    ) -> Self {
        let add = |item| pool.with(|producer, wake| producer.add(target, item, wake));
        Self::new(pool, item.and_then(add))
    }

    /// Starts to send several, with nothing between them.
    pub(in crate::fila) fn start_all(
        pool: &Arc<Pool<Producer<I>>>,
        target: &str,
        items: Vec<Result<I, CallError>>,
    ) -> Vec<Self> {
        pool.with(|producer, wake| {
            let admissions = items.into_iter().map(|item| producer.add(target, item?, wake));
            admissions.map(|admission| Self::new(pool, admission)).collect()
        })
    }

    fn new(pool: &Arc<Pool<Producer<I>>>, admission: Result<Admission<I>, CallError>) -> Self {
        Self(match admission {
            Ok(Admission::Batched(receipt)) => Stage::Batched(receipt),
            Ok(Admission::Waiting { place, admitted }) => {
                Stage::Waiting(Turn { pool: pool.clone(), place, admitted })
            }
            Err(error) => Stage::Failed(error),
        })
    }

    pub(in crate::fila) fn poll(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<I::Accepted, CallError>> {
        loop {
            match &mut self.0 {
                Stage::Waiting(turn) => {
                    let admitted = ready!(Pin::new(&mut turn.admitted).poll(cx));
                    let admitted = admitted.expect("a turn is answered unless it is given up");
                    self.0 = admitted.map_or_else(Stage::Failed, Stage::Batched);
                }
                Stage::Batched(receipt) => return Poll::Ready(Ok(ready!(receipt.poll(cx))??)),
                Stage::Failed(error) => return Poll::Ready(Err(error.clone())),
            }
        }
    }
}

impl<I: Item> Drop for Turn<I> {
    fn drop(&mut self) {
        self.pool.with(|producer, _| producer.give_up(self.place));
    }
}
