//! What the publishes of one connection share.

use std::sync::{Arc, OnceLock};

use felix_core::Stream;
use felix_fila_admission::Budget;

use super::fanout::shard_key;
use super::operation::Publish;
use super::worker::Worker;
use crate::caller::Caller;

/// One connection's budget and workers. What it has admitted is published even after it is dropped.
pub struct Publisher {
    pub(super) publish: Arc<Publish>,
    pub(super) caller: Caller,
    pub(super) budget: Budget,
    workers: Vec<OnceLock<Worker>>,
}

impl Publisher {
    /// Publishes as `caller`, within `pub_conn_inflight_bytes`.
    pub fn new(publish: Arc<Publish>, caller: Caller) -> Self {
        let budget = publish.ingress().for_connection();
        let workers = (0..publish.fanout.workers()).map(|_| OnceLock::new()).collect();
        Self { publish, caller, budget, workers }
    }

    /// Who publishes.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Returns once all that it has admitted has been offered to the subscribers, if it admits no more
    /// meanwhile. Cancel safe.
    pub async fn fanned_out(&self) {
        for worker in self.workers.iter().filter_map(OnceLock::get) {
            worker.finish_jobs().await;
        }
    }

    /// The index of `stream`'s worker.
    pub(super) fn worker_index(&self, stream: &Stream) -> usize {
        shard_key(stream) % self.workers.len()
    }

    /// A worker starts on first use.
    pub(super) fn worker(&self, index: usize) -> &Worker {
        self.workers[index].get_or_init(|| Worker::start(&self.publish.fanout, index))
    }
}
