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

    /// The size of the next frame, unless the connection has ended or broken. Cancel safe.
    pub(super) async fn size(&mut self) -> Option<usize> {
        loop {
            match frame::size(&self.buffer, FRAME_BYTES).ok()? {
                Some(size) => return Some(size),
                None => self.read_more(0).await?,
            }
        }
    }

    /// The next frame, in the same way.
    pub(super) async fn next(&mut self) -> Option<Frame> {
        let size = self.size().await?;
        while self.buffer.len() < size {
            self.read_more(size - self.buffer.len()).await?;
        }
        let frame = frame::split(&mut self.buffer, FRAME_BYTES).ok()?;
        // What is left would keep all of a large frame in memory.
        if size > 4 * READ_BYTES {
            self.buffer = self.buffer[..].into();
        }
        frame
    }

    async fn read_more(&mut self, missing: usize) -> Option<()> {
        if self.buffer.capacity() - self.buffer.len() < missing.max(1) {
            self.buffer.reserve(missing.max(READ_BYTES));
        }
        self.input.read_buf(&mut self.buffer).await.ok().filter(|read| *read > 0).map(drop)
    }
}
