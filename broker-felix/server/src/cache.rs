//! One stream of cache requests.

use bytes::Bytes;
use felix_core::Cache;
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cache::{Operation, put_value};
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::kind;
use quinn::{RecvStream, SendStream};

use crate::access::{self, Permitted};
use crate::broker::Broker;
use crate::cluster::{Routing, Side};
use crate::connection::Connection;
use crate::replies::{End, Replies, converse};

pub(crate) async fn serve(connection: Connection, (send, recv): (SendStream, RecvStream)) {
    let broker = &connection.broker;
    let _counted = broker.meters.cache_streams.enter();
    let replies = Replies::default();
    let requests =
        broker.stopping.run_until_cancelled(read(&connection, FrameReader::new(recv), &replies));
    converse(broker, send, &replies, async { requests.await.unwrap_or(Ok(())) }).await;
}

async fn read(
    connection: &Connection,
    mut reader: FrameReader,
    replies: &Replies,
) -> Result<(), End> {
    let limit = ("max_frame_bytes", connection.broker.config.max_frame_bytes);
    let mut routing = Routing::new(&connection.broker);
    while let Some((head, id)) = replies.next_request(&mut reader, limit).await? {
        if head.kind == kind::USE_VIEW {
            routing.hear(&mut reader, head.len).await?;
            continue;
        }
        match request(connection, &routing, head.kind, &reader.body().await?) {
            Ok((permitted, value)) => {
                replies.send(permitted, id, |out| put_value(out, id, value.as_deref()))
            }
            Err(failure) => replies.fail(id, failure)?,
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

fn request(
    connection: &Connection,
    routing: &Routing,
    kind: u8,
    body: &Bytes,
) -> Result<(Permitted, Option<Bytes>), RequestError> {
    let (key, operation) = Operation::decode(kind, body)?;
    let permitted =
        connection.permit(access::Operation::Cache { key: &key, operation: &operation })?;
    routing.check()?;
    Ok((permitted, apply(&connection.broker, key, operation, connection.side)?))
}

/// Carries out an operation that has been allowed. All but a miss give a value, which may be empty.
pub(crate) fn apply(
    broker: &Broker,
    key: Bytes,
    operation: Operation,
    side: Side,
) -> Result<Option<Bytes>, RequestError> {
    let (now_ms, mut cache) = (broker.now_ms(), broker.cache.of(&key).lock());
    if !cache.owns(&key) {
        drop(cache);
        return Err(broker.redirect(&key, side));
    }
    Ok(match operation {
        Operation::Get => cache.get(&key, now_ms),
        Operation::Delete => cache.delete(&key, now_ms).then(Bytes::new),
        Operation::Put { value, ttl_ms } => {
            let cap = ("the broker's cache_max_bytes", broker.config.cache_max_bytes);
            check_size("the entry", Cache::weight(&key, &value), [cap])?;
            cache.put(key, value, Some(ttl_ms).filter(|&ms| ms > 0), now_ms);
            Some(Bytes::new())
        }
    })
}
