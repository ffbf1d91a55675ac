//! Reading every blob now and then, so that damage is found while another copy is still intact.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::fetch::{BLOBS, BYTES};
use crate::{groups::Groups, raft::Consensus, storage::Storage};

const BYTES_PER_SECOND: f64 = (8 << 20) as f64;
/// What a smaller blob counts as, since a read costs more than its bytes.
const LEAST_BYTES: usize = 512;
/// The wait before a scrub: after the start, and after the last one even if damage calls for another.
const LEAST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(3600);

pub(super) async fn run(groups: &Groups) {
    let (storage, status) = (&groups.storage, &groups.mesh.status);
    loop {
        sleep(LEAST_PAUSE).await;
        if !status.lock().ready {
            continue;
        }
        let (all, mut read) = (storage.live_bytes.load(Relaxed).max(1), 0);
        for group in groups.all() {
            let mut next = 0;
            while let Some((last, bytes, cost)) = check(storage, &group, next).await {
                (next, read) = (last + 1, read + bytes);
                status.lock().damage.scrubbing = Some((read * 100 / all).min(99) as u8);
                sleep(Duration::from_secs_f64(cost as f64 / BYTES_PER_SECOND)).await;
            }
        }
        {
            let damage = &mut status.lock().damage;
            (damage.scrubs, damage.scrubbing) = (damage.scrubs + 1, None);
        }
        _ = timeout(PAUSE, storage.suspects.scrub.notified()).await;
    }
}

/// Reads some of a group's blobs from the key `first` on, if it has any. Gives the last key, their
/// bytes, and what those count as.
async fn check(storage: &Storage, group: &Arc<Consensus>, first: u64) -> Option<(u64, u64, usize)> {
    let (_pin, mut cost) = (storage.log.pin(), 0);
    let mut blobs = group.replica.lock().machine.blobs_from(first, BLOBS);
    blobs.retain(|(_, blob)| {
        let has_room = cost < BYTES;
        cost += if has_room { LEAST_BYTES.max(blob.len as usize) } else { 0 };
        has_room
    });
    let (keys, locations): (Vec<u64>, Vec<_>) = blobs.into_iter().unzip();
    let (last, bytes) = (*keys.last()?, locations.iter().map(|blob| u64::from(blob.len)).sum());
    let (reader, id) = (storage.clone(), group.id);
    let read = storage.executor.spawn(move || {
        for (key, content) in keys.into_iter().zip(reader.log.read_many(&locations)) {
            _ = content.inspect_err(|error| _ = reader.report_blob(id, key, error));
        }
    });
    read.await.ok().map(|()| (last, bytes, cost))
}
