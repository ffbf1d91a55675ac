//! A long transfer on a connection of its own, as a [checked](crate::format::checked) stream.

use std::{io, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream::try_unfold;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::stream::Stream;
use crate::{
    executor::Chunks,
    format::checked::{Checksum, piece_len},
};

/// A transfer that takes this long over one piece is given up.
const STALL: Duration = Duration::from_secs(30);

/// Sends all of `chunks`. If they fail, the stream has no end, and its reader fails too.
pub async fn send(stream: &mut Stream, mut chunks: Chunks) -> io::Result<()> {
    let mut checksum = Checksum::default();
    loop {
        let piece = chunks.next().await?.unwrap_or_default();
        let head = checksum.head_of(&piece);
        let write = async {
            stream.write_all_buf(&mut Buf::chain(&head[..], &piece[..])).await?;
            stream.flush().await
        };
        timeout(STALL, write).await??;
        if piece.is_empty() {
            return Ok(());
        }
    }
}

/// Gives what [`send`] sends, each piece once it has been checked, and reads no further.
pub fn receive(stream: &mut Stream) -> impl futures_util::Stream<Item = io::Result<Bytes>> {
    try_unfold((stream, Checksum::default()), |(stream, mut checksum)| async move {
        let piece = timeout(STALL, read_piece(stream, &mut checksum)).await??;
        Ok((!piece.is_empty()).then_some((piece, (stream, checksum))))
    })
}

async fn read_piece(stream: &mut Stream, checksum: &mut Checksum) -> io::Result<Bytes> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it was damaged on its way");
    let mut head = [0; 8];
    stream.read_exact(&mut head).await?;
    let mut piece = vec![0; piece_len(head).ok_or_else(damaged)?];
    stream.read_exact(&mut piece).await?;
    (checksum.head_of(&piece) == head).then(|| piece.into()).ok_or_else(damaged)
}
