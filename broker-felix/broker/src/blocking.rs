//! Slow work, kept off the I/O threads.

use felix_fila_wire::felix::error::{Code, RequestError};

/// Runs `work` on a thread that may block. It finishes even if this is dropped.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RequestError> + Send + 'static,
) -> Result<T, RequestError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| Err(RequestError::unknown(Code::Internal, error.to_string())))
}
