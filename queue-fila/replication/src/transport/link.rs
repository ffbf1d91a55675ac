//! Many calls at once over one connection.
//!
//! A call is a frame with an id, its JSON and any raw bytes. Its answer is an `Answer` or a `WireError`
//! frame, as a client would get it.

use std::{collections::BTreeMap, io};

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::{
    codec::{Put, Reader},
    fila::{Code, Response, WireError},
    frame::{self, Frame},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
    task::{JoinSet, unconstrained},
};

use super::stream::Stream;

const CALL: u8 = 1;
/// Room for the largest log entry, behind others that fill a read.
const FRAME_BYTES: usize = fila_log::MAX_ENTRY_BYTES + (8 << 20);
/// The buffer is written once it holds this much.
const WRITE_BYTES: usize = 256 << 10;
/// How many calls may wait to be written. Further callers wait.
const BACKLOG: usize = 64;

/// The calling end. Clones share the connection, which [`Link::open`]'s future drives.
#[derive(Clone)]
pub(super) struct Link(mpsc::Sender<Outgoing>);

struct Outgoing {
    json: Bytes,
    raw: Vec<Bytes>,
    answer: oneshot::Sender<Response>,
}

impl Link {
    /// The future ends when the connection breaks, and fails the calls under way when dropped.
    pub(super) fn open(stream: Stream) -> (Self, impl Future<Output = io::Result<()>>) {
        let (sender, calls) = mpsc::channel(BACKLOG);
        let drive = async move {
            let (input, output) = tokio::io::split(stream);
            let (waiting, mut last_id) = (Mutex::new(BTreeMap::new()), 0);
            let write = write_all(output, calls, |Outgoing { json, raw, answer }, out| {
                last_id += 1;
                waiting.lock().insert(last_id, answer);
                frame::put(out, CALL, |out| {
                    out.put_varint(last_id);
                    out.put_sized(&json);
                    raw.iter().for_each(|bytes| out.put_slice(bytes));
                });
            });
            let read = read_all(input, |frame| {
                let (id, response) = Response::decode(&frame).map_err(io::Error::other)?;
                waiting
                    .lock()
                    .remove(&id)
                    .map(|answer: oneshot::Sender<Response>| answer.send(response));
                Ok(())
            });
            tokio::select! { ended = write => ended, ended = read => ended }
        };
        (Self(sender), drive)
    }

    pub(super) async fn call(&self, json: Bytes, raw: Vec<Bytes>) -> Result<Response, WireError> {
        let (answer, answered) = oneshot::channel();
        let outgoing = Outgoing { json, raw, answer };
        let lost = "the connection to another node was lost";
        self.0.send(outgoing).await.map_err(|_| WireError::refused(Code::UNAVAILABLE, lost))?;
        answered.await.map_err(|_| WireError::unknown(Code::UNAVAILABLE, lost))
    }
}

/// Answers calls with the JSON that `answer` makes of their JSON and raw bytes, until the
/// connection ends. Each runs in order until it first waits, and from then on in a task of its own.
///
/// The peer is a node, and has few calls per group under way.
pub(crate) async fn serve_calls<F>(
    stream: Stream,
    answer: impl Fn(Bytes, Bytes) -> F,
) -> io::Result<()>
where
    F: Future<Output = Result<Bytes, WireError>> + Send + 'static,
{
    let (input, output) = tokio::io::split(stream);
    let (sender, answers) = mpsc::channel(BACKLOG);
    let mut tasks = JoinSet::new();
    let write =
        write_all(output, answers, |(id, response): (u64, Response), out| response.encode(id, out));
    let read = read_all(input, |frame| {
        let mut reader = Reader::new(&frame.body);
        let id = reader.varint().map_err(io::Error::other)?;
        let call = reader.bytes().map_err(io::Error::other)?;
        let (mut work, sender) = (Box::pin(answer(call, reader.rest())), sender.clone());
        let early = unconstrained(&mut work).now_or_never();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            let answer = match early {
                Some(answer) => answer,
                None => work.await,
            };
            let response = answer.map_or_else(Response::Error, Response::Answer);
            _ = sender.send((id, response)).await;
        });
        Ok(())
    });
    tokio::select! { ended = write => ended, ended = read => ended }
}

async fn write_all<T>(
    mut output: impl AsyncWrite + Unpin,
    mut items: mpsc::Receiver<T>,
    mut put: impl FnMut(T, &mut BytesMut),
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    while let Some(item) = items.recv().await {
        put(item, &mut buffer);
        while let Some(item) = (buffer.len() < WRITE_BYTES).then(|| items.try_recv().ok()).flatten()
        {
            put(item, &mut buffer);
        }
        output.write_all(&buffer).await?;
        output.flush().await?;
        if buffer.len() > 4 * WRITE_BYTES { buffer = BytesMut::new() } else { buffer.clear() }
    }
    Ok(())
}

async fn read_all(
    mut input: impl AsyncRead + Unpin,
    mut take: impl FnMut(Frame) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        while let Some(frame) = frame::split(&mut buffer, FRAME_BYTES).map_err(io::Error::other)? {
            take(frame)?;
        }
        // The log's cache keeps slices of this buffer and counts only them, so a large frame gets
        // an allocation of its own size and small ones share a small one.
        let size = frame::size(&buffer, FRAME_BYTES).ok().flatten().unwrap_or(0);
        if buffer.capacity() < size.max(buffer.len() + 1) {
            let mut larger = BytesMut::with_capacity(size.max(8 << 10));
            larger.extend_from_slice(&buffer);
            buffer = larger;
        }
        if input.read_buf(&mut buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
