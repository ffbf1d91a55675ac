//! A connection as a checksummed stream for code that blocks on the disk.
//!
//! Dropping either future ends its thread at the next read or write.

use std::io::{self, Read, Write};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::Handle,
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::Stream;
use crate::format::checked::{CheckedReader, CheckedWriter};

/// A transfer that makes no progress for this long is given up.
const STALL: std::time::Duration = std::time::Duration::from_secs(30);

/// Gives the stream back once `work` has written all it has.
pub(crate) async fn write<T: Send + 'static>(
    stream: Stream,
    work: impl FnOnce(&mut dyn Write) -> io::Result<T> + Send + 'static,
) -> io::Result<(Stream, T)> {
    run(stream, |bridge| {
        let mut out = CheckedWriter::new(bridge);
        let value = work(&mut out)?;
        out.finish().map(|()| value)
    })
    .await
}

/// Gives the stream back once `work` has read all that [`write()`] wrote.
pub(crate) async fn read<T: Send + 'static>(
    stream: Stream,
    work: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
) -> io::Result<(Stream, T)> {
    run(stream, |bridge| {
        let mut input = CheckedReader::new(bridge, 0);
        let value = work(&mut input)?;
        io::copy(&mut input, &mut io::sink()).map(|_| value)
    })
    .await
}

async fn run<T: Send + 'static>(
    stream: Stream,
    work: impl FnOnce(&mut Bridge) -> io::Result<T> + Send + 'static,
) -> io::Result<(Stream, T)> {
    let mut bridge = Bridge::new(stream, CancellationToken::new());
    let _stop_when_dropped = bridge.stop.clone().drop_guard();
    spawn_blocking(move || work(&mut bridge).map(|value| (bridge.stream, value))).await?
}

/// A stream for a thread that may block.
pub(crate) struct Bridge {
    stream: Stream,
    runtime: Handle,
    stop: CancellationToken,
}

impl Bridge {
    /// Its reads and writes fail once `stop` is cancelled.
    pub(crate) fn new(stream: Stream, stop: CancellationToken) -> Self {
        Self { stream, runtime: Handle::current(), stop }
    }

    fn block_on<T>(&mut self, io: impl AsyncFnOnce(&mut Stream) -> io::Result<T>) -> io::Result<T> {
        let io =
            self.stop.run_until_cancelled(async { timeout(STALL, io(&mut self.stream)).await? });
        self.runtime.block_on(io).ok_or(io::ErrorKind::ConnectionAborted)?
    }
}

impl Read for Bridge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.block_on(async |stream| stream.read(buffer).await)
    }
}

impl Write for Bridge {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.block_on(async |stream| {
            stream.write_all(bytes).await?;
            stream.flush().await.map(|()| bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
