//! Reporting to the control plane, and putting its views in force.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, SystemTime};

use felix_core::Handover;
use felix_fila_auth::Key;
use felix_fila_telemetry::Readiness;
use felix_fila_wire::control_plane::{
    self, Change, Changed, Health, Report, STORE_PATH, STORE_PREFIX, SYNC_PATH, Synced,
};
use felix_fila_wire::felix::error::{Code, RequestError};
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Cluster, Roster};
use crate::broker::{Broker, first_epoch};
use crate::limits::{LEAVE_TIMEOUT, SYNC_SPACING};
use crate::store::qualify;

/// Keys are parsed one by one, so that one from a later version costs only itself.
pub(super) type View = control_plane::View<serde_json::Value>;

/// Keeps the broker in its cluster, and ready while it admits sessions. Returns once it is
/// `leaving` and has no report under way.
pub(crate) async fn follow(
    broker: &Arc<Broker>,
    readiness: &Readiness,
    leaving: &CancellationToken,
) {
    let Some(cluster) = &broker.cluster else { return leaving.cancelled().await };
    let mut failing = false;
    while !leaving.is_cancelled() {
        let (begun, number) = (Instant::now(), cluster.syncs_begun.fetch_add(1, SeqCst) + 1);
        let outcome = sync(broker, cluster, false).await;
        match &outcome {
            Ok(()) if failing => tracing::info!("the control plane answers"),
            Ok(()) => {}
            Err(_) if failing => {}
            Err(failure) => tracing::warn!("cannot sync, and will keep trying: {failure}"),
        }
        failing = outcome.is_err();
        broker.meters.failed_syncs.fetch_add(failing.into(), Relaxed);
        if failing && number == 1 {
            aside(broker, restore).await;
        }
        readiness.set(cluster.check_admitting().is_ok() && !leaving.is_cancelled());
        cluster.syncs_ended.send_replace(number);
        // A failure leaves two intervals before expiry, which is room for several more tries.
        let pause = cluster.interval() / if failing { 4 } else { 1 };
        let rest = async {
            let _ = timeout_at(begun + pause, cluster.hurry.notified()).await;
            sleep_until(begun + SYNC_SPACING).await;
        };
        leaving.run_until_cancelled(rest).await;
    }
}

/// Hands the broker's streams and keys to the others, and sends its clients after them.
pub(crate) async fn leave(broker: &Arc<Broker>, following: impl Future<Output = ()>) {
    let Some(cluster) = &broker.cluster else { return };
    // A report that was abandoned could arrive after this one, and join the broker again.
    let _ = timeout(LEAVE_TIMEOUT, following).await;
    let changes = cluster.changes();
    if !matches!(timeout(LEAVE_TIMEOUT, sync(broker, cluster, true)).await, Ok(Ok(()))) {
        tracing::warn!("cannot tell the control plane, which will have to expire this broker");
    }
    let emptied = async {
        while changes.has_changed().unwrap_or(false) && broker.meters.connections.get() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = timeout(LEAVE_TIMEOUT, emptied).await;
}

/// Sets or deletes a key of the cluster's runtime store, and tells whether it had a value.
pub(crate) async fn change(
    broker: &Broker,
    cluster: &Cluster,
    key: &str,
    value: Option<String>,
) -> Result<bool, RequestError> {
    let key = qualify(key).into_owned();
    value.iter().try_for_each(|value| broker.store.check(&key, value))?;
    if !key.starts_with(STORE_PREFIX) {
        let why = format!(
            "in a cluster, Felix has only the keys under {STORE_PREFIX:?}; use `fila config` for \
             the rest"
        );
        return Err(RequestError::refused(Code::Invalid, why));
    }
    let change = Change { broker: cluster.me.id.clone(), key, value };
    let Changed { existed } = cluster.plane.call(STORE_PATH, &change).await?;
    broker.stopping.run_until_cancelled(cluster.refresh()).await;
    Ok(existed)
}

async fn sync(broker: &Arc<Broker>, cluster: &Cluster, leaving: bool) -> Result<(), RequestError> {
    let (has, asked) = (cluster.applied.lock().clone(), SystemTime::now());
    let report = Report { broker: cluster.me.clone(), has, leaving, health: health(broker) };
    let synced: Synced<_> = cluster.plane.call(SYNC_PATH, &report).await?;
    aside(broker, move |broker, cluster| {
        // The last broker to leave has nobody to point to. And a view without this broker is not
        // the one to start from next time.
        let view = synced.view.filter(|view: &View| !view.brokers.is_empty());
        if let Some(view) = view.filter(|view| apply(broker, cluster, view) && !leaving) {
            cluster.saved.store(&view);
        }
        if !leaving && cluster.applied.lock().is_some() {
            cluster.saved.confirm(asked);
            *cluster.confirmed.lock() = Some(asked);
        }
    })
    .await;
    Ok(())
}

fn health(broker: &Broker) -> Health {
    let stats = broker.stats(0);
    Health {
        uptime_ms: broker.now_ms(),
        connections: stats.connections,
        streams: stats.stream_count,
        subscribers: stats.subscriber_count,
        published: stats.published,
        delivered: stats.delivered,
        dropped: stats.shed + stats.dropped_at_queue + stats.dropped_at_lane,
        cache_bytes: stats.cache.bytes,
    }
}

/// Does work that waits for the disk.
async fn aside(broker: &Arc<Broker>, work: impl FnOnce(&Broker, &Cluster) + Send + 'static) {
    let broker = broker.clone();
    let work = move || broker.cluster.iter().zip([work]).for_each(|(it, work)| work(&broker, it));
    let _ = spawn_blocking(work).await;
}

fn restore(broker: &Broker, cluster: &Cluster) {
    if let Some((view, confirmed)) = cluster.saved.load() {
        tracing::warn!("serving from the last view until the control plane answers");
        apply(broker, cluster, &view);
        *cluster.confirmed.lock() = Some(confirmed);
    }
}

/// Puts `view` in force, unless a later one is.
fn apply(broker: &Broker, cluster: &Cluster, view: &View) -> bool {
    let mut applied = cluster.applied.lock();
    let id = &view.id;
    if applied.as_ref().is_some_and(|has| has.cluster == id.cluster && has.version >= id.version) {
        return false;
    }
    let parse = |key: &serde_json::Value| {
        let warn = |_: &_| tracing::warn!(id = %key["id"], "a key that cannot be read is ignored");
        Key::deserialize(key).inspect_err(warn).ok()
    };
    broker.keys.ring.replace(view.keys.iter().filter_map(parse));
    if let Err(error) = broker.store.replace(&view.store, &broker.hub) {
        tracing::error!("the cluster's runtime store is not in force here: {error}");
    }
    reassign(broker, cluster, Roster::new(view));
    *applied = Some(id.clone());
    true
}

fn reassign(broker: &Broker, cluster: &Cluster, roster: Roster) {
    let before = cluster.settled.borrow().clone();
    if before.as_ref().is_some_and(|before| before.id == roster.id) {
        return;
    }
    let (share, handover) = (roster.share(&cluster.me), roster.handover(before.as_deref()));
    let brokers = Vec::from_iter(roster.brokers.iter().map(|broker| &broker.id));
    tracing::info!(version = roster.id.version, ?brokers, "the cluster has changed");
    if before.is_some() && handover == Handover::Afresh {
        tracing::warn!("this broker was expired or missed a view: its cache and epochs start anew");
    }
    let roster = Some(Arc::new(roster));
    *cluster.latest.write() = roster.clone();
    broker.hub.reassign(share.clone(), handover, first_epoch());
    broker.cache.all().for_each(|shelf| shelf.lock().reassign(share.clone(), handover));
    cluster.settled.send_replace(roster);
}
