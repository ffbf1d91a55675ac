//! The publishes of one sequence that wait for Fila, and their answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_fila_admission::Permit;
use felix_fila_telemetry::Span;
use felix_fila_wire::felix::error::RequestError;
use tokio::sync::{mpsc, oneshot};

use super::acks::Promise;
use super::fanout::Fanout;
use crate::durable::Pending;
use crate::meters::Meters;

/// The sending end of the task that answers them in order. That ends when this is dropped and none is
/// left. Their permits bound how many there are.
pub(super) struct Commits(mpsc::UnboundedSender<Awaited>);

enum Awaited {
    Publish { pending: Pending, promise: Option<Promise>, _held: (Vec<Span>, [Permit; 2]) },
    Flush(oneshot::Sender<Option<RequestError>>),
}

impl Commits {
    pub(super) fn start(fanout: &Fanout) -> Self {
        let (commits, awaited) = mpsc::unbounded_channel();
        fanout.spawn(0, run(awaited, fanout.meters.clone()));
        Self(commits)
    }

    pub(super) fn push(
        &self,
        pending: Pending,
        promise: Option<Promise>,
        _held: (Vec<Span>, [Permit; 2]),
    ) {
        _ = self.0.send(Awaited::Publish { pending, promise, _held });
    }

    /// Waits for all so far, and gives the first error of an un-acked one since the last call.
    pub(super) async fn flush(&self) -> Option<RequestError> {
        let (done, flushed) = oneshot::channel();
        _ = self.0.send(Awaited::Flush(done));
        flushed.await.ok()?
    }
}

async fn run(mut awaited: mpsc::UnboundedReceiver<Awaited>, meters: Arc<Meters>) {
    let mut unreported = None;
    while let Some(next) = awaited.recv().await {
        match next {
            Awaited::Flush(done) => _ = done.send(unreported.take()),
            Awaited::Publish { pending, promise, _held } => {
                let count = pending.count();
                match (pending.committed().await, promise) {
                    (Ok(ack), Some(promise)) => promise.keep(&ack),
                    (Err(error), Some(promise)) => promise.fail(&error),
                    (Ok(_), None) => {}
                    (Err(error), None) => {
                        meters.shed.fetch_add(count, Relaxed);
                        unreported.get_or_insert(error);
                    }
                }
            }
        }
    }
}
