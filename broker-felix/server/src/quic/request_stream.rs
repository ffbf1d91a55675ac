//! What publish and cache streams have in common.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use felix_fila_admission::{Room, SMALL};
use felix_fila_http::Memory;
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::{Code, RequestError};
use quinn::SendStream;
use tokio_util::sync::CancellationToken;

use super::replies::{End, Replies};
use crate::config::Config;
use crate::limits::{FRAME_PATIENCE, HELLO_BYTES};

/// The bounds on a stream of requests.
#[derive(Clone)]
pub(super) struct RequestStream {
    /// The setting that limits a frame, and its value.
    pub(super) frame_limit: (&'static str, usize),
    memory: Memory,
    client: IpAddr,
    drain_timeout: Duration,
    stopping: CancellationToken,
}

impl RequestStream {
    pub(super) fn new(
        config: &Config,
        memory: Memory,
        client: IpAddr,
        stopping: CancellationToken,
    ) -> Self {
        let frame_limit = ("max_frame_bytes", config.max_frame_bytes);
        Self { frame_limit, memory, client, drain_timeout: config.drain_timeout(), stopping }
    }

    /// The rest of a frame of `len` bytes and, if it is large, the room that it took as it arrived.
    #[inline]
    pub(super) async fn body(
        &self,
        reader: &mut FrameReader,
        len: usize,
    ) -> Result<(Bytes, Option<Room>), End> {
        if len <= SMALL {
            return Ok((reader.body().await?, None));
        }
        let mut room = self.memory.requests.room(self.client);
        let body = reader.body_in(&mut room, FRAME_PATIENCE).await?.map_err(|stalled| {
            let why = format!("a frame took too long to arrive: {stalled}");
            End::Error(RequestError::refused(Code::Timeout, why))
        })?;
        Ok((body, Some(room)))
    }

    /// Room, empty so far, for a reply.
    pub(super) fn reply_room(&self) -> Room {
        self.memory.answers.room(self.client)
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
