//! Where work that blocks is done.

use std::{
    io::{self, BufWriter, Read, Write},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_util::{Stream, TryStreamExt, future::BoxFuture};
use tokio::{
    sync::{
        Semaphore,
        mpsc::{self, error::TryRecvError, error::TrySendError},
    },
    task::{JoinHandle, spawn_blocking},
};

use crate::format::checked::PIECE_BYTES;

/// How many chunks may wait between a thread and a task.
const CHUNKS_AHEAD: usize = 2;

/// Runs what reads the disk or runs a script.
#[derive(Clone)]
pub enum Executor {
    /// On tokio's blocking threads.
    Threads,
    /// On the runtime's own thread, each time after the wait that this gives. It is for a
    /// simulation, in which nothing really blocks.
    Inline(Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>),
}

impl Executor {
    /// Starts `work`, which goes on even if the handle is dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let Self::Inline(wait) = self else { return spawn_blocking(work) };
        let wait = wait();
        tokio::spawn(async move {
            wait.await;
            work()
        })
    }

    /// Sleeps on a thread, which wakes more punctually than tokio's timers.
    pub fn sleep(&self, time: Duration) -> JoinHandle<()> {
        match self {
            Self::Threads => spawn_blocking(move || std::thread::sleep(time)),
            Self::Inline(_) => tokio::spawn(tokio::time::sleep(time)),
        }
    }

    /// Starts `work`, and gives what it writes. Dropping that fails its next write.
    pub fn produce(
        &self,
        work: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Chunks {
        let (sender, receiver) = self.channel();
        let producer = self.spawn(move || {
            let mut out = BufWriter::with_capacity(PIECE_BYTES, ChunkWriter(sender));
            work(&mut out).and_then(|()| out.flush())
        });
        Chunks { receiver, producer }
    }

    /// Has `work` read `chunks`. If this is cancelled, its input ends early.
    pub(crate) async fn consume<T: Send + 'static>(
        &self,
        chunks: impl Stream<Item = io::Result<Bytes>>,
        work: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = self.channel();
        let feed = async move {
            let mut chunks = std::pin::pin!(chunks);
            while let Some(chunk) = chunks.try_next().await? {
                // If `work` has stopped reading, its result says why.
                _ = sender.send(chunk).await;
            }
            io::Result::Ok(())
        };
        let read = async {
            self.spawn(move || work(&mut ChunkReader { receiver, rest: Bytes::new() })).await?
        };
        match self {
            Self::Threads => tokio::try_join!(biased; feed, read).map(|((), value)| value),
            Self::Inline(_) => {
                feed.await?;
                read.await
            }
        }
    }

    /// Inline work cannot wait for the other end, so its channel holds everything.
    fn channel(&self) -> (mpsc::Sender<Bytes>, mpsc::Receiver<Bytes>) {
        mpsc::channel(match self {
            Self::Threads => CHUNKS_AHEAD,
            Self::Inline(_) => Semaphore::MAX_PERMITS,
        })
    }
}

/// What blocking work writes, at most a checked stream's piece at a time.
pub struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    producer: JoinHandle<io::Result<()>>,
}

impl Chunks {
    /// The next chunk, or `None` once the work has succeeded. It must not be called after that.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        match self.receiver.recv().await {
            Some(chunk) => Ok(Some(chunk)),
            None => (&mut self.producer).await?.map(|()| None),
        }
    }
}

struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(PIECE_BYTES);
        let is_sent = len == 0
            || match self.0.try_send(Bytes::copy_from_slice(&bytes[..len])) {
                Err(TrySendError::Full(chunk)) => self.0.blocking_send(chunk).is_ok(),
                sent => sent.is_ok(),
            };
        is_sent.then_some(len).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader {
    receiver: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            self.rest = match self.receiver.try_recv() {
                Err(TryRecvError::Empty) => self.receiver.blocking_recv().unwrap_or_default(),
                received => received.unwrap_or_default(),
            };
        }
        (&mut self.rest).reader().read(buffer)
    }
}
