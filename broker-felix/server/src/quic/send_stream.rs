//! A QUIC stream that carries one subscription, or several in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use felix_broker::subscribe::{Frame, Item};
use felix_fila_wire::felix::close;
use felix_fila_wire::felix::delivery::{Start, put_end, put_select};
use felix_fila_wire::felix::error::RequestError;
use quinn::WriteError;
use tokio::sync::Mutex;

/// A frame under this size is copied next to its neighbours. quinn looks through a stream's
/// buffers one by one for each packet, so many small ones cost more than the copy.
pub(super) const COPY_BYTES: usize = 8 * 1024;

/// Opens on first use. No method is cancel safe: half a frame would spoil the stream for all.
pub(super) struct SendStream {
    quic: quinn::Connection,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stream: Option<quinn::SendStream>,
    selected: Option<u64>,
    items: Vec<Item<Frame>>,
    chunks: Vec<Bytes>,
}

impl SendStream {
    pub(super) fn new(quic: quinn::Connection) -> Arc<Self> {
        Arc::new(Self { quic, state: Mutex::default() })
    }

    /// Sends the first frame of subscription `id`.
    pub(super) async fn start(&self, id: u64, start: Start) -> Result<(), WriteError> {
        self.tell(id, |out| start.put(out)).await
    }

    /// Sends the last frame of a subscription that the broker has ended.
    pub(super) async fn end(&self, id: u64, why: &RequestError) -> Result<(), WriteError> {
        self.tell(id, |out| put_end(out, why)).await
    }

    async fn tell(&self, id: u64, put: impl FnOnce(&mut BytesMut)) -> Result<(), WriteError> {
        let mut out = BytesMut::new();
        put(&mut out);
        self.send(id, vec![out.freeze()]).await
    }

    /// Sends whole frames of subscription `id`.
    pub(super) async fn send(&self, id: u64, mut chunks: Vec<Bytes>) -> Result<(), WriteError> {
        let state = &mut *self.state.lock().await;
        let stream = match &mut state.stream {
            Some(stream) => stream,
            none => none.insert(self.quic.open_uni().await?),
        };
        if state.selected.replace(id) != Some(id) {
            let mut select = BytesMut::new();
            put_select(&mut select, id);
            chunks.insert(0, select.freeze());
        }
        stream.write_all_chunks(&mut chunks).await
    }

    /// Writes what `take` gives once it is the turn of subscription `id`, which has started.
    /// Small frames are joined within the `batch` limits on events and bytes.
    pub(super) async fn write(
        &self,
        id: u64,
        batch: (usize, usize),
        bytes_out: &AtomicU64,
        take: impl FnOnce(&mut Vec<Item<Frame>>),
    ) -> Result<(), WriteError> {
        let State { stream, selected, items, chunks } = &mut *self.state.lock().await;
        take(items);
        let select = (selected.replace(id) != Some(id)).then_some(id);
        encode(select, items, batch, chunks);
        let bytes = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        bytes_out.fetch_add(bytes, Relaxed);
        let written =
            stream.as_mut().ok_or(WriteError::ClosedStream)?.write_all_chunks(chunks).await;
        // Only now, since frames count against `subscriber_total_bytes` while they are held.
        items.clear();
        chunks.clear();
        written
    }

    /// Closes its connection, for a client that is cut off in the middle of a frame.
    pub(super) fn cut_off(&self) -> WriteError {
        let why = b"the subscriber is too slow, and the broker is short of memory";
        self.quic.close(close::SHUTDOWN.into(), why);
        WriteError::ClosedStream
    }

    /// Lets go of it. The last to do so ends the stream, and waits until the client has it all.
    pub(super) async fn release(self: Arc<Self>) {
        if let Some(mut stream) =
            Arc::into_inner(self).and_then(|last| last.state.into_inner().stream)
            && stream.finish().is_ok()
        {
            let _ = stream.stopped().await;
        }
    }
}

/// Turns `items` into buffers. Large frames are shared as they are. Small ones are copied, and
/// those that follow each other become one, within the `batch` limits on events and bytes.
fn encode(
    select: Option<u64>,
    items: &[Item<Frame>],
    batch: (usize, usize),
    chunks: &mut Vec<Bytes>,
) {
    let mut copied = BytesMut::new();
    if items.len() > 1 {
        copied
            .reserve(items.iter().filter_map(small).map(|frame| frame.encoded().len() + 16).sum());
    }
    select.inspect(|&id| put_select(&mut copied, id));
    let mut rest = items;
    while let Some((item, after)) = rest.split_first() {
        rest = after;
        match item {
            Item::Gap(gap) => gap.put(&mut copied),
            Item::Events(frame) if items.len() > 1 && small(item).is_some() => {
                let mut last = frame.events();
                let mut size = (last.records.count(), last.records.bytes().len());
                let absorbed =
                    after.iter().map_while(small).map(Frame::events).take_while(|&next| {
                        size = (size.0 + next.records.count(), size.1 + next.records.bytes().len());
                        size.0 <= batch.0
                            && size.1 <= batch.1
                            && std::mem::replace(&mut last, next).is_followed_by(next)
                    });
                frame.events().put(&mut copied, absorbed.inspect(|_| rest = &rest[1..]));
            }
            Item::Events(frame) => {
                chunks.extend((!copied.is_empty()).then(|| copied.split().freeze()));
                chunks.push(frame.encoded().clone());
            }
        }
    }
    chunks.extend((!copied.is_empty()).then(|| copied.freeze()));
}

/// The frame of `item`, if it is one to copy.
fn small(item: &Item<Frame>) -> Option<&Frame> {
    match item {
        Item::Events(frame) if frame.encoded().len() < COPY_BYTES => Some(frame),
        _ => None,
    }
}
