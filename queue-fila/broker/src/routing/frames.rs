//! Reading the frames of a session that one node relays to another.

use bytes::BytesMut;
use felix_fila_wire::{
    fila::limits::FRAME_BYTES,
    frame::{self, Frame},
};
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 64 << 10;

pub(super) struct Frames<R> {
    input: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: BytesMut::new() }
    }

    /// The next frame, unless the connection has ended or broken. Cancel safe.
    pub(super) async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = frame::split(&mut self.buffer, FRAME_BYTES).ok()? {
                return Some(frame);
            }
            let size = frame::size(&self.buffer, FRAME_BYTES).ok()?.unwrap_or(0);
            if self.buffer.capacity() < size.max(self.buffer.len() + 1) {
                self.buffer.reserve(size.max(READ_BYTES));
            }
            self.input.read_buf(&mut self.buffer).await.ok().filter(|read| *read > 0)?;
        }
    }
}
