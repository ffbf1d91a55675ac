//! Reading requests off a connection, within the byte budgets.

use std::io;

use bytes::{Buf, BytesMut};
use felix_fila_admission::{PROGRESS, Permit, Room};
use felix_fila_wire::{
    codec::DecodeError,
    fila::{Code, MAGIC, Request, WireError, limits},
    frame,
};
use fila_broker::ConnectionBudget;
use tokio::io::{AsyncRead, AsyncReadExt};

/// A request of up to this size that is no enqueue takes nothing from the budget.
const SMALL_FRAME: usize = 257 << 10;
/// The bounds of one read. It grows while reads fill it, so an idle connection holds little.
const READ: (usize, usize) = (4 << 10, 256 << 10);

/// Why a connection is read no more.
#[derive(Debug)]
pub(super) enum Closed {
    /// The client closed it, or it broke.
    Gone,
    /// The server closes it, and says why.
    Error(WireError),
}

impl From<WireError> for Closed {
    fn from(fault: WireError) -> Self {
        Self::Error(fault)
    }
}

impl From<DecodeError> for Closed {
    fn from(error: DecodeError) -> Self {
        Self::Error(WireError::refused(Code::MALFORMED, format!("bad frame: {error}")))
    }
}

pub(super) struct Reader<R> {
    input: R,
    buffer: BytesMut,
    read_size: usize,
    /// What the frame that is arriving holds.
    room: Room,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(super) fn new(input: R, room: Room) -> Self {
        Self { input, buffer: BytesMut::new(), read_size: READ.0, room }
    }

    /// Checks the magic bytes, and reads the small frame that follows them.
    pub(super) async fn first_request(&mut self) -> Result<(u64, Request), Closed> {
        while self.buffer.len() < MAGIC.len() && MAGIC.starts_with(&self.buffer) {
            self.read_more(0).await?;
        }
        if !self.buffer.starts_with(&MAGIC) {
            let hint = match &self.buffer[..] {
                [0x16, 3, ..] => "this is a TLS handshake, and the port is plaintext",
                [b'G', b'E', b'T', ..] | [b'P', b'O', b'S', ..] => {
                    "HTTP is served on http.listen_addr"
                }
                _ => "a connection starts with the bytes FILA",
            };
            return Err(WireError::refused(
                Code::MALFORMED,
                format!("not the Fila protocol: {hint}"),
            )
            .into());
        }
        self.buffer.advance(MAGIC.len());
        self.frame_size(limits::HELLO_BYTES).await?;
        self.request().await
    }

    /// The next request, and for an enqueue its share of `budget`. While that is spent, nothing is
    /// read, which slows the producer down. Small requests of other kinds never wait for it.
    pub(super) async fn next(
        &mut self,
        budget: &ConnectionBudget,
    ) -> Result<(u64, Request, Permit), Closed> {
        let size = self.frame_size(limits::FRAME_BYTES).await?;
        let (id, request) = self.request().await?;
        let permit = match &request {
            Request::Enqueue(enqueue) => budget.enqueue(size, enqueue.messages.len()).await?,
            Request::Publish(publish) => budget.enqueue(size, publish.appends.len()).await?,
            _ if size > SMALL_FRAME => budget.enqueue(size, 0).await?,
            _ => Permit::default(),
        };
        drop(self.room.take());
        Ok((id, request, permit))
    }

    /// Reads until the client closes.
    pub(super) async fn discard(&mut self) -> io::Result<u64> {
        tokio::io::copy(&mut self.input, &mut tokio::io::sink()).await
    }

    async fn frame_size(&mut self, limit: usize) -> Result<usize, Closed> {
        loop {
            match frame::size(&self.buffer, limit)? {
                Some(size) => return Ok(size),
                None => self.read_more(0).await?,
            }
        }
    }

    /// Reads the rest of the frame whose size has been checked.
    async fn request(&mut self) -> Result<(u64, Request), Closed> {
        loop {
            if let Some(frame) = frame::split(&mut self.buffer, limits::FRAME_BYTES)? {
                // What is left would keep all of a large frame in memory.
                if frame.body.len() > 2 * READ.1 {
                    self.buffer = self.buffer[..].into();
                }
                return Ok(Request::decode(&frame)?);
            }
            let size = frame::size(&self.buffer, limits::FRAME_BYTES)?.unwrap_or_default();
            // The buffer doubles, so that a size which is only claimed costs nothing.
            self.read_more((size - self.buffer.len()).min(self.buffer.len().max(2 * READ.1)))
                .await?;
            self.room.reserve_part(self.buffer.len().min(size), size).await;
        }
    }

    /// Reads once, with room for the `missing` bytes of a frame.
    async fn read_more(&mut self, missing: usize) -> Result<(), Closed> {
        if self.buffer.is_empty() && self.buffer.capacity() > 2 * READ.1 {
            self.buffer = BytesMut::new();
        }
        let room = self.buffer.capacity() - self.buffer.len();
        if room < missing || (missing == 0 && room < self.read_size / 2) {
            self.buffer.reserve(missing.max(self.read_size));
        }
        let read = self.room.pace(limits::SILENCE, self.input.read_buf(&mut self.buffer)).await;
        let silent = |stalled| match self.buffer.is_empty() {
            true => format!("nothing heard for {:?}", limits::SILENCE),
            false => format!("a frame has stalled: {stalled}"),
        };
        match read.map_err(|stalled| WireError::refused(Code::UNAVAILABLE, silent(stalled)))? {
            Ok(0) if !self.buffer.is_empty() => Err(WireError::refused(
                Code::MALFORMED,
                "the connection ended in the middle of a frame",
            )
            .into()),
            Ok(0) | Err(_) => Err(Closed::Gone),
            Ok(read) => {
                // The time for a frame starts with its first bytes.
                self.room.moved(if read == self.buffer.len() { PROGRESS } else { read });
                self.read_size = (read * 4).max(self.read_size / 2).clamp(READ.0, READ.1);
                Ok(())
            }
        }
    }
}
