//! One connection to a node that leads queues, used by one request at a time.

use bytes::BytesMut;
use felix_fila_wire::{
    fila::{Code, Fault, Request, Response, limits},
    frame,
};
use futures_util::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::mesh::{NodeId, Stream};

const READ_BYTES: usize = 8 << 10;

/// Dropping it closes the connection, which is what a cancelled request must do.
pub(super) struct Line {
    pub(super) to: NodeId,
    stream: Stream,
    /// Cancelled when the other node is found to be down.
    down: CancellationToken,
    input: BytesMut,
    /// What a cancelled [`send`](Self::send) has left unwritten.
    output: BytesMut,
    last_id: u64,
    last_sent: Instant,
}

impl Line {
    pub(super) fn new(to: NodeId, stream: Stream, down: CancellationToken) -> Self {
        let (input, output) = Default::default();
        Self { to, stream, down, input, output, last_id: 0, last_sent: Instant::now() }
    }

    /// Sends a request, and gives the id that its answer will have. Cancel-safe.
    pub(super) async fn send(&mut self, request: &Request) -> Result<u64, Fault> {
        self.last_id += 1;
        self.last_sent = Instant::now();
        request.encode(self.last_id, &mut self.output);
        let write = async {
            self.stream.write_all_buf(&mut self.output).await?;
            self.stream.flush().await
        };
        let written = self.down.run_until_cancelled(write).await;
        written.and_then(Result::ok).map(|()| self.last_id).ok_or_else(|| self.lost())
    }

    /// The answer to request `id`. Other frames are passed over.
    pub(super) async fn answer(&mut self, id: u64) -> Result<Response, Fault> {
        loop {
            match self.next().await? {
                (answered, response) if answered == id => return Ok(response),
                _ => {}
            }
        }
    }

    /// The next frame. While it waits, it pings. Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<(u64, Response), Fault> {
        loop {
            let ping_at = self.last_sent + limits::PING_INTERVAL;
            tokio::select! {
                biased;
                frame = self.read() => return frame,
                () = sleep_until(ping_at) => self.send(&Request::Ping).await.map(drop)?,
            }
        }
    }

    /// Whether a request sent now would be read, as far as can be told without waiting.
    pub(super) fn is_sound(&mut self) -> bool {
        while let Some(frame) = self.read().now_or_never() {
            if frame.is_err() {
                return false;
            }
        }
        self.last_sent.elapsed() < limits::SILENCE / 2
    }

    /// Lets go of the memory that large frames took.
    pub(super) fn rest(&mut self) {
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() {
                *buffer = BytesMut::new();
            }
        }
    }

    async fn read(&mut self) -> Result<(u64, Response), Fault> {
        loop {
            let split = frame::split(&mut self.input, limits::FRAME_BYTES);
            if let Some(frame) = split.map_err(|_| self.lost())? {
                return match Response::decode(&frame).map_err(|_| self.lost())? {
                    (0, Response::Fault(fault)) => Err(Fault::unknown(fault.code, fault.message)),
                    frame => Ok(frame),
                };
            }
            let size = frame::size(&self.input, limits::FRAME_BYTES).map_err(|_| self.lost())?;
            self.input.reserve(size.map_or(READ_BYTES, |size| size - self.input.len()));
            let read = self.down.run_until_cancelled(self.stream.read_buf(&mut self.input)).await;
            if !matches!(read, Some(Ok(1..))) {
                return Err(self.lost());
            }
        }
    }

    fn lost(&self) -> Fault {
        let message = format!("node {}, which led the queue, is out of reach", self.to);
        Fault::unknown(Code::UNAVAILABLE, message)
    }
}
