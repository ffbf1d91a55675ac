//! Healing the blobs that could not be read. Their groups go on meanwhile.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use fila_log::{Location, blob};
use tokio::time::{sleep, timeout};

use super::fetch::{BLOBS, Held, ask};
use crate::{groups::Groups, raft::Consensus, transport::Wanted};

/// The wait before the peers are asked again.
const RETRY: Duration = Duration::from_secs(1);
/// Every byte of the blob that takes the place of one that no member has intact.
const LOST: u8 = 0xff;

/// Whether a blob's content stands for one that is lost. No machine may store such a content.
pub fn is_lost(content: &[u8]) -> bool {
    content.iter().all(|byte| *byte == LOST)
}

pub(super) async fn heal(groups: &Groups) {
    let suspects = &groups.storage.suspects;
    loop {
        let all: Vec<(u64, u64)> = suspects.blobs.lock().iter().copied().collect();
        let by_group = all.chunk_by(|one, next| one.0 == next.0);
        for some in by_group.flat_map(|run| run.chunks(BLOBS)).collect::<Vec<_>>() {
            let (id, keys) = (some[0].0, some.iter().map(|(_, key)| *key).collect());
            let left = match groups.get(id) {
                Some(group) => heal_some(groups, &group, keys).await,
                None => Ok(BTreeMap::new()),
            };
            match left {
                Ok(left) => {
                    let done = some.iter().filter(|(_, key)| !left.contains_key(key));
                    done.for_each(|blob| _ = suspects.blobs.lock().remove(blob));
                }
                Err(error) => tracing::warn!(group = id, "cannot heal messages for now: {error:#}"),
            }
        }
        let waiting = suspects.blobs.lock().len();
        groups.mesh.status.lock().damage.waiting = waiting as u64;
        match waiting {
            0 => {
                suspects.tried.notify_waiters();
                suspects.arrived.notified().await;
            }
            _ if waiting < all.len() => sleep(RETRY / 100).await,
            _ => _ = timeout(RETRY, suspects.arrived.notified()).await,
        }
    }
}

/// Gives those of the blobs that are still damaged.
async fn heal_some(
    groups: &Groups,
    group: &Arc<Consensus>,
    keys: Vec<u64>,
) -> anyhow::Result<BTreeMap<u64, Location>> {
    let (mesh, storage, id) = (&groups.mesh, &groups.storage, group.id);
    let (_pin, log, reader) = (storage.log.pin(), storage.log.clone(), group.clone());
    let check = move |key: u64| {
        let location = reader.blob(key)?;
        let error = log.read(location).err().filter(fila_log::Error::is_loss)?;
        tracing::debug!(group = id, key, %error, "a message is damaged");
        Some((key, location))
    };
    let check_all = move || keys.into_iter().filter_map(check).collect();
    let mut damaged: BTreeMap<u64, Location> = storage.executor.spawn(check_all).await?;

    let others: Vec<_> = group.status().voters().filter(|voter| *voter != mesh.me).collect();
    let mut also_damaged = BTreeMap::<u64, usize>::new();
    for peer in others.iter().filter_map(|voter| mesh.member(*voter)).collect::<Vec<_>>() {
        let keys: Vec<u64> = damaged.keys().copied().collect();
        let mut copies: Vec<(Location, Bytes)> = Vec::new();
        let answers = match keys.is_empty() {
            true => break,
            false => ask(mesh, &peer, id, Wanted::Blobs(keys.clone())).await,
        };
        for (key, (held, content)) in keys.into_iter().zip(answers) {
            match held {
                Held::Blob(_) if !is_lost(&content) => {
                    copies.extend(damaged.remove(&key).map(|location| (location, content)));
                }
                Held::Unapplied(_) => {
                    let (log, location, copy) =
                        (storage.log.clone(), damaged[&key], content.clone());
                    if storage.executor.spawn(move || log.was(location, &copy)).await? {
                        copies.extend(damaged.remove(&key).map(|location| (location, content)));
                    }
                }
                Held::Blob(_) | Held::Damaged => *also_damaged.entry(key).or_default() += 1,
                _ => {}
            }
        }
        let (log, count) = (storage.log.clone(), copies.len());
        if count > 0 {
            storage.executor.spawn(move || log.mend(&copies)).await??;
            tracing::warn!(group = id, count, "fetched damaged messages from another node");
            mesh.status.lock().damage.healed += count as u64;
            storage.suspects.scrub.notify_one();
        }
    }

    let is_nowhere = |key: &u64, _: &mut _| also_damaged.get(key).unwrap_or(&0) == &others.len();
    let lost: Vec<(u64, Location)> = damaged.extract_if(.., is_nowhere).collect();
    if !lost.is_empty() {
        let (count, mut writer, group) = (lost.len(), storage.log.import(), group.clone());
        let replace = move || {
            let mut moves = Vec::new();
            for (key, from) in lost {
                moves.push((
                    key,
                    from,
                    writer.put(&vec![LOST; from.len as usize - blob::OVERHEAD])?,
                ));
            }
            let _kept = writer.finish()?;
            for (key, from, to) in moves {
                tracing::error!(group = id, key, "a message is damaged on every node that has it");
                group.replica.lock().machine.relocate(key, from, to);
            }
            Ok::<(), fila_log::Error>(())
        };
        storage.executor.spawn(replace).await??;
        mesh.status.lock().damage.lost += count as u64;
        storage.suspects.scrub.notify_one();
    }
    Ok(damaged)
}
