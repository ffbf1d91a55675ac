//! The bytes that a client has sent, within the memory for requests.

use bytes::{Buf, BufMut, BytesMut};
use felix_fila_admission::Room;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::end::End;
use crate::limits::{NATS_READ_BYTES, NATS_WRITE_TIMEOUT};

pub(super) struct Input {
    buffer: BytesMut,
    read_size: usize,
    /// What a long message holds while it arrives.
    room: Room,
}

impl Input {
    pub(super) fn new(room: Room) -> Self {
        Self { buffer: BytesMut::new(), read_size: NATS_READ_BYTES.0, room }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    pub(super) fn consume(&mut self, len: usize) {
        self.buffer.advance(len);
        if len > 0 && !self.room.is_empty() {
            drop(self.room.take());
            self.shrink();
        }
    }

    /// Lets go of the memory that a burst has left.
    pub(super) fn shrink(&mut self) {
        (self.buffer, self.read_size) = (self.buffer[..].into(), NATS_READ_BYTES.0);
    }

    /// Reads more of an operation that will take `need` bytes. Cancel safe.
    pub(super) async fn fill(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        need: usize,
    ) -> Result<(), End> {
        let (least, most) = NATS_READ_BYTES;
        let is_long = need > most;
        if is_long {
            self.room.reserve_part(self.buffer.len() + self.read_size, need + most).await;
        }
        self.buffer.reserve(self.read_size);
        let mut space = (&mut self.buffer).limit(self.read_size);
        let read = match is_long {
            true => self
                .room
                .pace(NATS_WRITE_TIMEOUT, from.read_buf(&mut space))
                .await
                .map_err(|_| End::Stalled)?,
            false => from.read_buf(&mut space).await,
        }?;
        self.room.moved(read);
        self.read_size = (2 * read).next_power_of_two().clamp(least, most);
        if read == 0 { Err(End::Closed) } else { Ok(()) }
    }
}
