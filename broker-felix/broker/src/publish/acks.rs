//! How a front end is told that a publish may be acknowledged.

use std::sync::Arc;
use std::time::Duration;

use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::publish::Ack;

/// Where the acks of one [`Sequence`](super::Sequence) go. No method may block.
pub trait Acks: Send + Sync + 'static {
    /// Acknowledges `request` now.
    fn ack(&self, request: u32, ack: &Ack);

    /// Notes that `request` is owed an ack, and gives a number for [`keep`](Self::keep). If that
    /// is not called within `patience`, the front end answers with [`late_commit`].
    fn promise(&self, request: u32, patience: Duration) -> u64;

    /// Sends the ack that was promised, unless it has been answered as late.
    fn keep(&self, promise: u64, ack: &Ack);

    /// Sends an error in its place.
    fn fail_promise(&self, promise: u64, error: &RequestError);
}

/// The answer to a publish that was admitted and has not been committed in time.
pub fn late_commit() -> RequestError {
    let why =
        "it was admitted, and was still waiting for a slow subscriber after ack_wait_timeout_ms";
    RequestError::unknown(Code::Timeout, why)
}

/// A commit ack that is owed.
pub(super) struct Promise(Arc<dyn Acks>, u64);

impl Promise {
    pub(super) fn new(acks: Arc<dyn Acks>, request: u32, patience: Duration) -> Self {
        let number = acks.promise(request, patience);
        Self(acks, number)
    }

    pub(super) fn keep(self, ack: &Ack) {
        self.0.keep(self.1, ack);
    }

    pub(super) fn fail(self, error: &RequestError) {
        self.0.fail_promise(self.1, error);
    }
}
