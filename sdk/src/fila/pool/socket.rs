//! A connection's two directions, and the frames that arrive on it.

use std::io;

use bytes::BytesMut;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::fila::{Response, limits};
use felix_fila_wire::frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Payloads are slices of the read buffer, so one that is kept pins about this much.
const READ_BYTES: usize = 64 * 1024;

pub(in crate::fila) struct Socket {
    pub(super) inbox: Inbox,
    pub(super) output: Writer,
    /// The address that was dialled, and which of the client's own that is, if any.
    pub(super) address: String,
    pub(super) seed: Option<usize>,
    /// Which node of a cluster is at its other end.
    pub(super) member: Option<u64>,
}

pub(super) struct Writer {
    writer: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// TLS may hold back what has been written.
    unflushed: bool,
}

pub(super) struct Inbox {
    reader: Box<dyn AsyncRead + Send + Sync + Unpin>,
    buffer: BytesMut,
    limit: usize,
}

impl Socket {
    pub(super) fn new<R, W>((reader, writer): (R, W)) -> Self
    where
        R: AsyncRead + Send + Sync + Unpin + 'static,
        W: AsyncWrite + Send + Sync + Unpin + 'static,
    {
        let (reader, writer) = (Box::new(reader), Box::new(writer));
        let inbox = Inbox { reader, buffer: BytesMut::new(), limit: limits::HELLO_BYTES };
        let output = Writer { writer, unflushed: false };
        Self { inbox, output, address: String::new(), seed: None, member: None }
    }

    pub(in crate::fila) async fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        self.output.writer.write_all(frames).await?;
        self.output.writer.flush().await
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

impl Writer {
    pub(super) fn is_unflushed(&self) -> bool {
        self.unflushed
    }

    /// Writes some of `bytes`, and flushes once none are left. Cancel safe.
    pub(super) async fn write(&mut self, bytes: &mut BytesMut) -> io::Result<()> {
        self.unflushed = true;
        self.writer.write_buf(bytes).await?;
        if bytes.is_empty() {
            self.writer.flush().await?;
            self.unflushed = false;
        }
        Ok(())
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
