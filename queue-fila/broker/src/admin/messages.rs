//! Peeking at, purging and redriving messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_admission::Room;
use felix_fila_wire::fila::{
    MessageId, WireError,
    admin::{PAGE, Page, Peeked},
};
use fila_core::{Body, Bulk, Key, Message, Seq, Side};
use fila_replication::Storage;

use super::internal;
use crate::{catalog::Catalog, format::content::OWNER, limits, queue::portion, translate};

/// How many messages one page looks through for those of a key.
const SCAN: usize = 65_536;

pub(super) async fn peek(
    catalog: &Catalog,
    storage: &Storage,
    name: &str,
    count: u32,
    key: Option<String>,
    after: Option<String>,
    room: &mut Room,
) -> Result<Page<Peeked>, WireError> {
    let (queue, side) = catalog.queue(name)?;
    let after: Option<MessageId> = after
        .map(|id| id.parse())
        .transpose()
        .map_err(|why| WireError::invalid(format!("after: {why}")))?;
    let start = after.map_or(0, |id| id.seq.saturating_add(1));
    let (mut found, mut next): (Vec<(Seq, Message, bool)>, Option<Seq>) = queue.read(|ledger| {
        let (mut found, mut last) = (Vec::new(), None);
        for (seen, (seq, message)) in ledger.messages(side).from(start).enumerate() {
            if seen == SCAN || found.len() == count.clamp(1, PAGE) as usize {
                return (found, last);
            }
            if key.is_none() || message.key.name() == key.as_deref() {
                found.push((seq, message.clone(), ledger.image().leases.contains_key(&seq)));
            }
            last = Some(seq);
        }
        (found, None)
    });
    let fitting = portion(found.iter().map(|(_, message, _)| message.body), limits::PAGE_BYTES);
    if fitting < found.len() {
        found.truncate(fitting);
        next = found.last().map(|(seq, ..)| *seq);
    }

    let bodies: Vec<(Seq, Body)> =
        found.iter().map(|(seq, message, _)| (*seq, message.body)).collect();
    room.reserve(bodies.iter().map(|(_, body)| body.len as usize).sum()).await;
    let contents = queue.fetch(storage, bodies).await.map_err(internal)?;
    let items =
        found.into_iter().zip(contents).filter_map(|((seq, message, in_flight), content)| {
            let content = content?;
            Some(Peeked {
                id: queue.id(seq),
                fairness_key: message.key.name().map(str::to_owned),
                in_flight,
                attempts: message.attempts,
                enqueued_at: message.enqueued_at,
                due_at: message.due(),
                expires_at: message.expires(),
                cause: message.cause().map(translate::cause),
                headers: pairs(content.headers.iter()),
                attributes: pairs(content.attributes.iter().filter(|(name, _)| *name != OWNER)),
                payload_base64: BASE64_STANDARD.encode(&content.payload),
            })
        });
    Ok(Page { items: items.collect(), next: next.map(|seq| queue.id(seq).to_string()) })
}

pub(super) async fn purge(
    catalog: &Catalog,
    name: &str,
    key: Option<String>,
) -> Result<u64, WireError> {
    let (queue, side) = catalog.queue(name)?;
    queue.bulk(Bulk::Purge(side, only(key))).await
}

pub(super) async fn purge_all(catalog: &Catalog, name: &str, level: u32) -> Result<u64, WireError> {
    let (queue, side) = catalog.queue(name)?;
    let purged = queue.bulk(Bulk::PurgeAll(side)).await?;
    if side == Side::Main && level >= 2 {
        queue.bulk(Bulk::Forget).await?;
    }
    Ok(purged)
}

pub(super) async fn redrive(
    catalog: &Catalog,
    name: &str,
    count: Option<u64>,
    key: Option<String>,
) -> Result<u64, WireError> {
    match catalog.queue(name)? {
        (queue, Side::Dead) => queue.bulk(Bulk::Redrive(only(key), count)).await,
        (queue, Side::Main) => Err(WireError::invalid(format!(
            "only a dead-letter queue can be redriven; name \"{}\"",
            queue.name_of(Side::Dead)
        ))),
    }
}

fn only(key: Option<String>) -> Option<Key> {
    key.map(|key| Key::new(Some(key)))
}

pub(super) fn pairs<'a, C: FromIterator<(String, String)>>(
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
) -> C {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
