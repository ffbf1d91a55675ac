//! What recent receives returned, for a client that lost the answer and asks again under the same
//! `ReceiveRequestAttemptId`. Only the node that answered knows.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use felix_fila_wire::{fila::Delivery, headers::Headers};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits::SQS_ATTEMPT_BYTES;

const MEMORY: Duration = Duration::from_secs(5 * 60);
/// An upper bound on what a delivery takes beyond its payload and headers.
const OVERHEAD: usize = 1024;

#[derive(Default)]
pub(super) struct Attempts(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    answers: HashMap<String, (Instant, Vec<Delivery>)>,
    /// When each was noted, and its size, the oldest first.
    order: VecDeque<(Instant, String, usize)>,
    bytes: usize,
}

impl Attempts {
    pub(super) fn get(&self, attempt: &str) -> Option<Vec<Delivery>> {
        let mut recent = self.0.lock();
        recent.forget_old();
        recent.answers.get(attempt).map(|(_, deliveries)| deliveries.clone())
    }

    pub(super) fn note(&self, attempt: String, deliveries: &[Delivery]) {
        if deliveries.is_empty() {
            return;
        }
        // Copies, since the originals keep the whole buffer that they were read into.
        let copy = |one: &Delivery| Delivery {
            headers: Headers::from_pairs(one.headers.iter()).unwrap_or_default(),
            payload: Bytes::copy_from_slice(&one.payload),
            ..one.clone()
        };
        let size = |one: &Delivery| OVERHEAD + one.payload.len() + one.headers.as_wire().len();
        let (bytes, copies) =
            (deliveries.iter().map(size).sum(), deliveries.iter().map(copy).collect());
        let (mut recent, now) = (self.0.lock(), Instant::now());
        recent.answers.insert(attempt.clone(), (now, copies));
        recent.order.push_back((now, attempt, bytes));
        recent.bytes += bytes;
        recent.forget_old();
    }
}

impl Recent {
    fn forget_old(&mut self) {
        while let Some((at, attempt, bytes)) = self
            .order
            .pop_front_if(|(at, ..)| self.bytes > SQS_ATTEMPT_BYTES || at.elapsed() > MEMORY)
        {
            self.bytes -= bytes;
            if self.answers.get(&attempt).is_some_and(|(latest, _)| *latest == at) {
                self.answers.remove(&attempt);
            }
        }
    }
}
