//! Asking a peer for entries or blobs, and its answer: JSON, and behind it the bytes.

use std::{collections::BTreeMap, sync::Arc};

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::{
    codec::{Put, Reader},
    fila::{Code, WireError},
};
use fila_log::{EntryId, blob};
use serde::{Deserialize, Serialize};

use crate::{
    groups::Groups,
    raft::Consensus,
    transport::{Call, Mesh, Peer, Wanted, encode},
};

/// The bytes after which an answer takes no more, and the most blobs that are asked for at once.
pub(super) const BYTES: usize = 1 << 20;
pub(super) const BLOBS: usize = 1024;

/// What a peer has of one entry or blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Held {
    /// This entry, by its term, leader and index, and its length.
    Entry(u64, u64, u64, usize),
    /// A blob of this length.
    Blob(usize),
    /// The same from an entry that it has not applied. If that was never committed, the key may
    /// since have been given to another blob.
    Unapplied(usize),
    Damaged,
    Absent,
    /// It has applied an entry that rules this one out for good.
    Superseded,
    /// It has only the state that came of the entries up to here.
    Purged,
}

/// What `peer` has, each with its bytes, or nothing if it does not say.
pub(super) async fn ask(
    mesh: &Mesh,
    peer: &Peer,
    group: u64,
    wanted: Wanted,
) -> Vec<(Held, Bytes)> {
    let call = Call::<()>::Fetch { cluster: mesh.cluster.get().copied(), group, wanted };
    let decode = |answer: Bytes| {
        let mut reader = Reader::new(&answer);
        let all: Vec<Held> = serde_json::from_slice(reader.slice().ok()?).ok()?;
        let mut data = reader.rest();
        let with_bytes = |held| {
            let len = match held {
                Held::Entry(.., len) | Held::Blob(len) | Held::Unapplied(len) => len,
                _ => 0,
            };
            (len <= data.len()).then(|| (held, data.split_to(len)))
        };
        all.into_iter().map(with_bytes).collect()
    };
    peer.call_raw(&call, Vec::new()).await.ok().and_then(decode).unwrap_or_default()
}

pub(crate) async fn answer(
    groups: &Arc<Groups>,
    group: u64,
    wanted: Wanted,
) -> Result<Bytes, WireError> {
    let (executor, groups) = (&groups.storage.executor, groups.clone());
    let find = executor.spawn(move || match wanted {
        Wanted::Entries(term, node, index) => {
            entries(&groups, group, EntryId { term, node, index })
        }
        Wanted::Blobs(keys) => blobs(&groups, group, &keys),
    });
    let found =
        find.await.map_err(|error| WireError::refused(Code::UNAVAILABLE, error.to_string()))?;
    let (all, data): (Vec<Held>, Vec<Bytes>) = found.into_iter().unzip();
    let mut out = BytesMut::new();
    out.put_sized(&encode(all)?);
    data.iter().for_each(|bytes| out.put_slice(bytes));
    Ok(out.freeze())
}

/// It answers from the log, since the group may not be running, or be damaged here too.
fn entries(groups: &Groups, group: u64, first: EntryId) -> Vec<(Held, Bytes)> {
    let Some(log) = groups.storage.log.existing_group(group) else { return Vec::new() };
    // Read first: the entries that it covers stay until they are purged.
    let applied = groups.get(group).and_then(|running| running.replica.lock().applied());
    let held = if log.id_at(first.index) == Some(first) {
        let mut damaged = log.damaged().into_iter().map(|id| id.index);
        let end = damaged.find(|index| *index >= first.index).unwrap_or(u64::MAX);
        let read =
            log.entries(first.index..end, BYTES).or_else(|_| log.entries(first.index..end, 0));
        let held = |fila_log::Entry { id, data, .. }| {
            (Held::Entry(id.term, id.node, id.index, data.len()), data)
        };
        match read.ok().filter(|entries| entries.first().is_some_and(|it| it.id == first)) {
            Some(entries) => return entries.into_iter().map(held).collect(),
            None => Held::Damaged,
        }
    } else if log.purged().is_some_and(|purged| purged.index >= first.index) {
        Held::Purged
    } else {
        match applied.max(log.purged()) {
            Some(applied) if (applied.term, applied.node) > (first.term, first.node) => {
                Held::Superseded
            }
            // A snapshot has covered it, and the log is about to be cut.
            Some(applied) if applied.index >= first.index => Held::Purged,
            _ => Held::Absent,
        }
    };
    vec![(held, Bytes::new())]
}

fn blobs(groups: &Groups, id: u64, keys: &[u64]) -> Vec<(Held, Bytes)> {
    let Some(group) = groups.get(id) else { return Vec::new() };
    let (storage, mut bytes) = (&groups.storage, 0);
    let _pin = storage.log.pin();
    let mut unapplied = unapplied_blobs(&group, keys);
    let find = |key: &u64| {
        let found = match group.blob(*key).map(|location| storage.log.read(location)) {
            Some(Ok(content)) => (Held::Blob(content.len()), content),
            Some(Err(error)) if storage.report_blob(id, *key, &error) => {
                (Held::Damaged, Bytes::new())
            }
            _ => match unapplied.remove(key) {
                Some(content) => (Held::Unapplied(content.len()), content),
                None => (Held::Absent, Bytes::new()),
            },
        };
        let before = bytes;
        bytes += found.1.len();
        (before < BYTES).then_some(found)
    };
    keys.iter().take(BLOBS).map_while(find).collect()
}

/// About an answer's worth of the blobs with these `keys` that a damaged group has only in its log.
/// It may be waiting for the asker's state, which cannot be sent while one of them is damaged there.
fn unapplied_blobs(group: &Consensus, keys: &[u64]) -> BTreeMap<u64, Bytes> {
    let (mut found, mut bytes) = (BTreeMap::new(), 0);
    let Some(last) = group.log.last().filter(|_| group.is_damaged()) else { return found };
    let first = group.replica.lock().applied().map_or(0, |applied| applied.index + 1);
    let intact = (first..=last.index).filter_map(|at| group.log.entries(at..at + 1, 0).ok()?.pop());
    for entry in intact {
        let blobs = group.replica.lock().machine.blobs_in(&entry.data);
        for (key, place) in blobs.into_iter().filter(|(key, _)| keys.contains(key)) {
            bytes += place.len();
            found.extend(blob::content(entry.data.slice(place)).map(|content| (key, content)));
        }
        if bytes >= BYTES {
            break;
        }
    }
    found
}
