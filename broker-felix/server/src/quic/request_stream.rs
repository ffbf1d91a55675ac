//! What publish and cache streams have in common.

use std::time::Duration;

use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::control::check_size;
use quinn::SendStream;
use tokio_util::sync::CancellationToken;

use super::replies::{End, Replies};
use crate::config::Config;
use crate::limits::HELLO_BYTES;

/// The bounds on a stream of requests.
#[derive(Clone)]
pub(super) struct RequestStream {
    /// The setting that limits a frame, and its value.
    pub(super) frame_limit: (&'static str, usize),
    drain_timeout: Duration,
    stopping: CancellationToken,
}

impl RequestStream {
    pub(super) fn new(config: &Config, stopping: CancellationToken) -> Self {
        let frame_limit = ("max_frame_bytes", config.max_frame_bytes);
        Self { frame_limit, drain_timeout: config.drain_timeout(), stopping }
    }

    /// Runs `requests` until they end or the broker stops reading, and writes their `replies`.
    pub(super) async fn serve(
        &self,
        send: SendStream,
        replies: &Replies,
        requests: impl Future<Output = Result<(), End>>,
    ) {
        let requests =
            async { self.stopping.run_until_cancelled(requests).await.unwrap_or(Ok(())) };
        replies.write_during(send, requests, self.drain_timeout).await;
    }
}

/// Reads the body of a `USE_VIEW` frame of `len` bytes.
pub(super) async fn read_view(reader: &mut FrameReader, len: usize) -> Result<ViewId, End> {
    check_size("the view's id", len, [("its limit", HELLO_BYTES)]).map_err(End::Error)?;
    Ok(ViewId::decode(&reader.body().await?)?)
}
