//! What a handler is given.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::fila::Message;

/// One [`Message`] for a worker's handler, and word of its lease.
///
/// ```no_run
/// # async fn render(_: &[u8]) -> Result<(), &'static str> { Ok(()) }
/// # async fn handler(job: felix_fila::fila::Job) -> Result<(), &'static str> {
/// tokio::select! {
///     result = render(job.payload()) => result,
///     () = job.lease_lost() => Err("another worker has it now"),
/// }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Job {
    pub(super) message: Message,
    pub(super) lost: Arc<SetOnce<()>>,
}

impl Job {
    /// Whether the lease is lost, so that the message may be running elsewhere.
    pub fn is_lease_lost(&self) -> bool {
        self.lost.initialized()
    }

    /// Waits until the lease is lost: the broker took it back, it could not be renewed in time,
    /// or the job is over its maximum run time. Cancel safe.
    pub async fn lease_lost(&self) {
        self.lost.wait().await;
    }
}

impl Deref for Job {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}
