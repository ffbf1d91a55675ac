//! Writing a connection's answers and deliveries, as many to a write as are at hand.

use std::{io, pin::pin};

use bytes::BytesMut;
use felix_fila_admission::Room;
use felix_fila_wire::fila::{
    Response,
    limits::{PING_INTERVAL, SILENCE},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::responses::Responses;

/// The buffer is written once it holds this much.
const WRITE_BYTES: usize = 256 << 10;

impl Responses {
    /// Writes them as frames until they end, or their reader is gone or has stalled.
    pub async fn write_to(mut self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        while keeping_alive(output, &mut buffer, self.wait()).await? {
            while buffer.len() < WRITE_BYTES
                && let Some((id, response)) = self.next_ready().await
            {
                response.encode(id, &mut buffer);
            }
            write(output, &buffer, self.take_room()).await?;
            match buffer.len() > 2 * WRITE_BYTES {
                true => buffer = BytesMut::new(),
                false => buffer.clear(),
            }
        }
        Ok(())
    }
}

/// Awaits `future`, with a frame now and then and no `buffer` after the first. A client that is
/// being paced gets no answers to its pings, and would give up.
async fn keeping_alive<T>(
    output: &mut (impl AsyncWrite + Unpin),
    buffer: &mut BytesMut,
    future: impl Future<Output = T>,
) -> io::Result<T> {
    let mut future = pin!(future);
    loop {
        if let Ok(done) = timeout(PING_INTERVAL, &mut future).await {
            return Ok(done);
        }
        *buffer = BytesMut::new();
        write_response(output, 0, &Response::Done).await?;
    }
}

/// Writes one small frame.
pub async fn write_response(
    output: &mut (impl AsyncWrite + Unpin),
    id: u64,
    response: &Response,
) -> io::Result<()> {
    let mut frame = BytesMut::new();
    response.encode(id, &mut frame);
    timeout(SILENCE, async { output.write_all(&frame).await.and(output.flush().await) }).await?
}

async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    mut bytes: &[u8],
    mut room: Room,
) -> io::Result<()> {
    let stalled = |why| io::Error::new(io::ErrorKind::TimedOut, why);
    while !bytes.is_empty() {
        match room.pace(SILENCE, output.write_buf(&mut bytes)).await.map_err(stalled)?? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => room.moved(written),
        }
    }
    room.pace(SILENCE, output.flush()).await.map_err(stalled)?
}
