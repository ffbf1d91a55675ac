//! A connection's two directions, and the frames that arrive on it.

use std::io;

use bytes::BytesMut;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::fila::{Response, limits};
use felix_fila_wire::frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// Payloads are slices of the read buffer, so one that is kept pins about this much.
const READ_BYTES: usize = 64 * 1024;

pub(in crate::fila) struct Socket {
    pub(super) inbox: Inbox,
    pub(super) writer: OwnedWriteHalf,
}

pub(super) struct Inbox {
    reader: OwnedReadHalf,
    buffer: BytesMut,
    limit: usize,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        let inbox = Inbox { reader, buffer: BytesMut::new(), limit: limits::HELLO_BYTES };
        Ok(Self { inbox, writer })
    }

    pub(in crate::fila) async fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        self.writer.write_all(frames).await
    }

    /// Waits for the next frame. Cancel safe.
    pub(in crate::fila) async fn receive(&mut self) -> io::Result<(u64, Response)> {
        loop {
            match self.inbox.next().map_err(io::Error::other)? {
                Some(frame) => return Ok(frame),
                None => self.inbox.fill().await?,
            }
        }
    }
}

impl Inbox {
    /// Allows frames of full size, now that the peer is known to be Fila.
    pub(super) fn welcomed(&mut self) {
        self.limit = limits::FRAME_BYTES;
    }

    /// Waits for more bytes. Cancel safe.
    pub(super) async fn fill(&mut self) -> io::Result<()> {
        let frame = frame::size(&self.buffer, self.limit).ok().flatten().unwrap_or(0);
        let missing = frame.saturating_sub(self.buffer.len());
        if self.buffer.capacity() - self.buffer.len() < missing.max(READ_BYTES / 16) {
            // A fresh buffer: growing a shared one would double it each time.
            let mut larger = BytesMut::with_capacity(self.buffer.len() + missing + READ_BYTES);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        match self.reader.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed it")),
            _ => Ok(()),
        }
    }

    /// The next whole frame and the id of its request.
    pub(super) fn next(&mut self) -> Result<Option<(u64, Response)>, DecodeError> {
        frame::split(&mut self.buffer, self.limit)?.as_ref().map(Response::decode).transpose()
    }
}
