//! Publishes on their way in: budget, pacing, then a worker, then the stream.

mod direct;
mod gate;
mod intake;
mod pacing;
mod spans;
mod worker;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

pub(crate) use direct::commit;
use felix_core::Stream;
use felix_fila_admission::Budget;
use felix_fila_quic::FrameReader;
use intake::Intake;
pub(crate) use pacing::Pacing;
use quinn::{RecvStream, SendStream};
use worker::Worker;

use crate::connection::Connection;
use crate::replies::{Replies, converse};

/// What the publish streams of one connection share.
pub(crate) struct Ingress {
    connection: Connection,
    budget: Budget,
    workers: Vec<OnceLock<Worker>>,
}

impl Ingress {
    pub(crate) fn new(connection: Connection) -> Self {
        let (broker, config) = (&connection.broker, &connection.broker.config);
        let budget = broker.budget.child("pub_conn_inflight_bytes", config.pub_conn_inflight_bytes);
        let workers =
            if config.core_shards > 0 { config.core_shards } else { config.pub_workers_per_conn };
        Self { connection, budget, workers: (0..workers).map(|_| OnceLock::new()).collect() }
    }

    /// Serves one publish stream. What it has admitted is published even if this is dropped.
    pub(crate) async fn serve(self: Arc<Self>, (send, recv): (SendStream, RecvStream)) {
        let broker = &self.connection.broker;
        let _counted = broker.meters.publish_streams.enter();
        let replies = Arc::<Replies>::default();
        let intake = Intake::new(&self, FrameReader::new(recv), &replies);
        let requests = broker.stopping.run_until_cancelled(intake.run());
        converse(broker, send, &replies, async { requests.await.unwrap_or(Ok(())) }).await;
    }

    /// The index of `stream`'s worker.
    fn place(&self, stream: &Stream) -> usize {
        place(stream) % self.workers.len()
    }

    fn worker(&self, index: usize) -> &Worker {
        self.workers[index].get_or_init(|| Worker::start(&self.connection.broker, index))
    }
}

/// The same for every publisher, so that under `core_shards` a stream has one core.
fn place(stream: &Stream) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(stream.name()) as usize
}
