//! Drains an event connection's delivery streams into inboxes.

use std::sync::Arc;

use felix_fila_backlog::Item;
use felix_fila_quic::{FrameReader, ReadError, varint};
use felix_fila_wire::felix::control::{MAX_REPLY_BYTES, check_size};
use felix_fila_wire::felix::delivery::{Decoder, Delivery, MAX_GROWTH};
use felix_fila_wire::felix::{close, kind, name};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use super::feed::Feed;
use crate::felix::connection::Connection;
use crate::felix::error::describe;

/// Delivery streams allowed beyond two for each subscription: a broker's pool, and streams of
/// subscriptions that have just ended.
const SPARE_STREAMS: usize = 128;
/// No frame but `EVENTS`, `CURSOR` and `END` is longer.
const MAX_SMALL_FRAME: usize = name::MAX_BYTES + 64;

/// An event connection. Its streams are always read, so one subscription cannot hold up another.
#[derive(Debug)]
pub(in crate::felix) struct Router {
    pub(in crate::felix) connection: Connection,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    table: Mutex<Table>,
    max_frame_bytes: usize,
    /// Why the connection ended, once all that came before has reached the inboxes.
    drained: SetOnce<String>,
}

#[derive(Debug, Default)]
struct Table {
    feeds: HashMap<u64, Arc<Feed>>,
    last_id: u64,
    stream_limit: usize,
}

/// A subscription's place on a connection. Dropping it unsubscribes.
#[derive(Debug)]
pub(in crate::felix) struct Route {
    pub(in crate::felix) router: Arc<Router>,
    pub(in crate::felix) id: u64,
    pub(in crate::felix) feed: Arc<Feed>,
}

impl Router {
    pub(in crate::felix) fn start(connection: Connection, max_frame_bytes: usize) -> Self {
        let shared = Shared { table: Mutex::default(), max_frame_bytes, drained: SetOnce::new() };
        let shared = Arc::new(shared);
        connection.runtime.spawn(shared.clone().accept((*connection.quic).clone()));
        Self { connection, shared }
    }

    pub(in crate::felix) fn route(self: Arc<Self>, feed: Arc<Feed>) -> Route {
        let mut table = self.shared.table.lock();
        table.last_id += 1;
        let id = table.last_id;
        table.feeds.insert(id, feed.clone());
        // quinn sets memory aside for every stream allowed, so the limit follows the need.
        let limit = 2 * table.feeds.len().next_power_of_two() + SPARE_STREAMS;
        if limit > table.stream_limit {
            table.stream_limit = limit;
            self.connection.quic.set_max_concurrent_uni_streams(varint(limit as u64));
        }
        drop(table);
        Route { router: self, id, feed }
    }

    /// Waits until nothing more will arrive, and says why.
    pub(in crate::felix) async fn drained(&self) -> String {
        self.shared.drained.wait().await.clone()
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, quic: quinn::Connection) {
        let mut readers = JoinSet::new();
        let error = loop {
            let stream = tokio::select! {
                Some(_) = readers.join_next() => continue,
                accepted = quic.accept_uni() => match accepted {
                    Ok(stream) => stream,
                    Err(error) => break error,
                },
            };
            let (shared, quic) = (self.clone(), quic.clone());
            readers.spawn(async move {
                if let Err(ReadError::Malformed(error)) =
                    shared.read(FrameReader::new(stream)).await
                {
                    quic.close(close::PROTOCOL.into(), error.to_string().as_bytes());
                }
            });
        };
        readers.join_all().await;
        let _ = self.drained.set(describe(&error));
    }

    async fn read(&self, mut reader: FrameReader) -> Result<(), ReadError> {
        let mut decoder = Decoder::default();
        let mut selected: Option<Arc<Feed>> = None;
        while let Some(head) = reader.head(usize::MAX).await? {
            let limit = match head.kind {
                kind::EVENTS => self.max_frame_bytes,
                kind::END | kind::CURSOR => MAX_REPLY_BYTES,
                _ => MAX_SMALL_FRAME,
            };
            let limits = [("the client's max_frame_bytes", limit)];
            if let Err(failure) =
                check_size("a delivery", head.len.saturating_sub(MAX_GROWTH), limits)
            {
                selected.take().inspect(|feed| feed.end(failure));
                continue;
            }
            match (decoder.decode(head.kind, &reader.body().await?)?, &selected) {
                (Delivery::Select(id), _) => selected = self.table.lock().feeds.get(&id).cloned(),
                (_, None) | (Delivery::Place(_), _) => {}
                (Delivery::Cursor(cursor), Some(feed)) => feed.set_cursor(cursor),
                (Delivery::Start(start), Some(feed)) => feed.start(start),
                (Delivery::Events(events), Some(feed)) => feed.push(Item::Events(events)),
                (Delivery::Gap(gap), Some(feed)) => feed.push(Item::Gap(gap)),
                (Delivery::End(why), Some(feed)) => feed.end(why),
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.router.shared.table.lock().feeds.remove(&self.id);
        self.feed.unsubscribe();
    }
}
