//! Frames off a QUIC stream.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use felix_fila_admission::{Room, Stalled};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::frame::{self, PREFIX};
use quinn::RecvStream;

/// How many packets' worth is taken from quinn under one lock.
const CHUNKS: usize = 12;

/// Why no frame could be read.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    /// The peer sent something that is not a frame.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    /// The stream or its connection is gone.
    #[error(transparent)]
    Lost(#[from] quinn::ReadError),
}

/// The start of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    /// The frame's kind.
    pub kind: u8,
    /// The frame's length, which limits apply to. It counts the kind byte.
    pub len: usize,
}

/// Reads a frame in two steps, so that its reader can decide on its size before holding it.
///
/// A body is copied once, into a buffer of its own, so keeping it keeps nothing else alive. An
/// idle reader holds no buffer. No method is cancel safe.
#[derive(Debug)]
pub struct FrameReader {
    stream: RecvStream,
    chunks: [Bytes; CHUNKS],
    next: usize,
    filled: usize,
    /// What is left of the current frame.
    rest: usize,
    waited: bool,
}

impl FrameReader {
    /// Reads `stream` from where it is.
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, chunks: Default::default(), next: 0, filled: 0, rest: 0, waited: false }
    }

    /// Skips what is left of the current frame and starts the next, unless it is longer than
    /// `limit`. `None` is a clean end.
    #[inline]
    pub async fn head(&mut self, limit: usize) -> Result<Option<Head>, ReadError> {
        if let (0, Some(start)) = (self.rest, self.at_hand(PREFIX + 1)) {
            let len = frame::size(start, limit)?.unwrap_or(PREFIX) - PREFIX;
            let head = Head { kind: start[PREFIX], len };
            self.rest = PREFIX + len;
            self.advance(PREFIX + 1);
            return Ok(Some(head));
        }
        self.copy(self.rest, |_| ()).await?;
        if self.next == self.filled && !self.fill().await? {
            return Ok(None);
        }
        self.rest = PREFIX;
        let prefix: [u8; PREFIX] = self.array().await?;
        self.rest = frame::size(&prefix, limit)?.unwrap_or(PREFIX) - PREFIX;
        let len = self.rest;
        let [kind] = self.array().await?;
        Ok(Some(Head { kind, len }))
    }

    /// The next four bytes of the frame, little-endian.
    #[inline]
    pub async fn u32(&mut self) -> Result<u32, ReadError> {
        if let (4.., Some(&[a, b, c, d])) = (self.rest, self.at_hand(4)) {
            self.advance(4);
            return Ok(u32::from_le_bytes([a, b, c, d]));
        }
        self.array().await.map(u32::from_le_bytes)
    }

    /// The rest of the frame. Check its length first.
    #[inline]
    pub async fn body(&mut self) -> Result<Bytes, ReadError> {
        if let Some(body) = self.at_hand(self.rest).map(Bytes::copy_from_slice) {
            self.advance(body.len());
            return Ok(body);
        }
        let mut body = Vec::with_capacity(self.rest);
        self.copy(self.rest, |part| body.extend_from_slice(part)).await?;
        Ok(body.into())
    }

    /// The rest of the frame, which takes `room` as it arrives. It may go without progress for
    /// `patience`, unless others are waiting for that room.
    pub async fn body_in(
        &mut self,
        room: &mut Room,
        patience: Duration,
    ) -> Result<Result<Bytes, Stalled>, ReadError> {
        let (mut body, total) = (Vec::new(), self.rest);
        while self.rest > 0 {
            if self.next == self.filled {
                match room.pace(patience, self.fill_within_frame()).await {
                    Ok(filled) => filled?,
                    Err(stalled) => return Ok(Err(stalled)),
                }
            }
            let chunk = &self.chunks[self.next];
            let part = self.rest.min(chunk.len());
            room.append(&mut body, &chunk[..part], total).await;
            self.advance(part);
        }
        Ok(Ok(body.into()))
    }

    /// Whether it has had to wait for the peer since this was last called.
    pub fn take_waited(&mut self) -> bool {
        std::mem::take(&mut self.waited)
    }

    /// The next `len` bytes, if they have arrived in one piece. Most small frames have, and are then
    /// read without a future for each field.
    #[inline]
    fn at_hand(&self, len: usize) -> Option<&[u8]> {
        self.chunks[..self.filled].get(self.next)?.get(..len)
    }

    /// Passes over `len` bytes of the frame, which are at hand.
    #[inline]
    fn advance(&mut self, len: usize) {
        let chunk = &mut self.chunks[self.next];
        chunk.advance(len);
        if chunk.is_empty() {
            *chunk = Bytes::new();
            self.next += 1;
        }
        self.rest -= len;
    }

    async fn array<const N: usize>(&mut self) -> Result<[u8; N], ReadError> {
        if self.rest < N {
            return Err(DecodeError::Truncated.into());
        }
        let (mut array, mut at) = ([0; N], 0);
        self.copy(N, |part| {
            array[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        })
        .await?;
        Ok(array)
    }

    async fn copy(&mut self, mut len: usize, mut sink: impl FnMut(&[u8])) -> Result<(), ReadError> {
        while len > 0 {
            if self.next == self.filled {
                self.fill_within_frame().await?;
            }
            let chunk = &self.chunks[self.next];
            let part = len.min(chunk.len());
            sink(&chunk[..part]);
            self.advance(part);
            len -= part;
        }
        Ok(())
    }

    async fn fill_within_frame(&mut self) -> Result<(), ReadError> {
        if self.fill().await? {
            return Ok(());
        }
        let why = format!("the stream ended {} bytes before the end of a frame", self.rest);
        Err(DecodeError::Invalid(why).into())
    }

    /// Takes more from quinn, unless the stream has ended.
    async fn fill(&mut self) -> Result<bool, ReadError> {
        let mut read = pin!(self.stream.read_chunks(&mut self.chunks));
        let filled = poll_fn(|cx| {
            let polled = read.as_mut().poll(cx);
            self.waited |= polled.is_pending();
            polled
        })
        .await?;
        (self.next, self.filled) = (0, filled.unwrap_or(0));
        Ok(filled.is_some())
    }
}
