//! Writing a connection's answers and deliveries, as many to a write as are at hand.

use std::io;

use bytes::BytesMut;
use felix_fila_wire::fila::{
    Response,
    limits::{PING_INTERVAL, SILENCE},
};
use fila_broker::Responses;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};

/// The buffer is written once it holds this much.
const WRITE_BYTES: usize = 256 << 10;

/// Writes until the responses end, or the client is gone.
pub(super) async fn write_all(
    output: &mut (impl AsyncWrite + Unpin),
    mut responses: Responses,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        match timeout(PING_INTERVAL, responses.wait()).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            // A client that is being paced gets no answers to its pings, and would give up.
            Err(_) => {
                buffer = BytesMut::new();
                Response::Done.encode(0, &mut buffer);
            }
        }
        while buffer.len() < WRITE_BYTES
            && let Some((id, response)) = responses.next_ready().await
        {
            response.encode(id, &mut buffer);
        }
        flush(output, &buffer).await?;
        buffer.clear();
    }
}

pub(super) async fn write_one(
    output: &mut (impl AsyncWrite + Unpin),
    id: u64,
    response: &Response,
) -> io::Result<()> {
    let mut frame = BytesMut::new();
    response.encode(id, &mut frame);
    flush(output, &frame).await
}

/// A client that takes nothing for as long as one may be silent is given up on.
async fn flush(output: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        if timeout(SILENCE, output.write_buf(&mut bytes)).await?? == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    timeout(SILENCE, output.flush()).await?
}
