//! Felix's control plane: which brokers are live, and the view that they serve from.
//!
//! Joins, leaves and expiries are committed in the meta group. Heartbeats are known to its leader
//! alone, so any other node passes a report on to that.
//!
//! Each answer is a broker's lease, so none is given that an expiry could cut short: a broker's
//! timer starts again before its answer, and a new leader starts every timer again.

mod claims;
mod heartbeats;
mod view;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_wire::{
    control_plane::{Broker, MAX_BROKERS, MembershipId, Renewed, Report, Synced},
    fila::{Code, WireError, admin::BrokerReport},
};
use fila_replication::{HEARTBEAT, transport::encode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::{heartbeats::Heartbeats, view::Published};
use crate::{
    meta::Meta,
    peer_calls::PeerCall,
    registry::{Brokers, Change},
};

/// What the meta group's leader knows besides the registry.
pub(crate) struct ControlPlane {
    meta: Arc<Meta>,
    heartbeats: Mutex<Heartbeats>,
    published: Mutex<Option<Published>>,
}

impl ControlPlane {
    pub(crate) fn new(meta: Arc<Meta>) -> Self {
        Self { meta, heartbeats: Mutex::default(), published: Mutex::default() }
    }

    /// Takes a report whose sender has the grant for it, and gives the JSON of the answer.
    pub(crate) async fn sync(&self, report: &Report) -> Result<Bytes, WireError> {
        report.check().map_err(WireError::invalid)?;
        let Some(leader) = self.meta.leader()? else { return self.answer(report).await };
        leader.call_raw(&PeerCall::BrokerReport, vec![encode(report)?]).await
    }

    /// As [`sync`](Self::sync), for a report that another node has passed on.
    pub(crate) async fn answer_relayed(&self, json: &[u8]) -> Result<Bytes, WireError> {
        let report =
            serde_json::from_slice(json).map_err(|why| WireError::invalid(why.to_string()))?;
        self.answer(&report).await
    }

    async fn answer(&self, report: &Report) -> Result<Bytes, WireError> {
        let deposed =
            || WireError::refused(Code::UNAVAILABLE, "the meta group is changing its leader");
        let term = self.meta.group.led_term().ok_or_else(deposed)?;
        // Before waiting for a quorum, so that a slow one expires nobody.
        let (known, claims) = self.meta.read(|it| (it.brokers().clone(), it.claims().clone()));
        // It would acknowledge events of durable streams that it keeps only in memory.
        if report.claims.is_none() && !claims.is_empty() && !report.leaving {
            return Err(claims::too_old_for_topics(&report.broker.id));
        }
        if known
            .live
            .get(&report.broker.id)
            .is_some_and(|b| b.incarnation <= report.broker.incarnation)
        {
            let mut heartbeats = self.heartbeats.lock();
            if heartbeats.is_expiring(&report.broker.id) {
                return Err(WireError::refused(Code::UNAVAILABLE, "the broker is being expired"));
            }
            heartbeats.hear(report, Instant::now());
        }
        self.meta.sync().await?;
        let cluster = format!("{:016x}", self.meta.mesh.cluster.get().ok_or_else(deposed)?);
        // Most reports change nothing, and need not queue behind those that do.
        let changes = self.meta.read(|registry| decide(registry.brokers(), report))?.is_some();
        // A later leader has not heard this report, and its timer may have started before it.
        self.meta.group.led_term().filter(|&led| led == term).ok_or_else(deposed)?;
        if report.lease.as_ref().is_some_and(|lease| lease.renewal) {
            return self.renewed(cluster);
        }
        if changes {
            let level = self.meta.level();
            self.meta
                .change(|registry| {
                    let after = decide(registry.brokers(), report)?;
                    Ok((after.map(|after| Change::Brokers(after.at_level(level))), ()))
                })
                .await?;
            let Broker { id, incarnation, .. } = &report.broker;
            let what = if report.leaving { "left" } else { "joined" };
            tracing::info!(broker = id, incarnation, "a Felix broker {what}");
            self.heartbeats.lock().hear(report, Instant::now());
        }
        let mut published = self.published.lock();
        let current = Published::refresh(&mut published, &self.meta, term, cluster)?;
        current.answer(report)
    }

    fn renewed(&self, cluster: String) -> Result<Bytes, WireError> {
        let (brokers, claims) = self.meta.read(|it| (it.brokers().clone(), it.claims().clone()));
        let claims = Some(claims.digest());
        let current = MembershipId { cluster, membership: brokers.membership };
        let settled = self.heartbeats.lock().is_settled(&brokers, &current);
        encode(Synced::<()> { view: None, renewed: Some(Renewed { current, settled, claims }) })
    }

    /// While this node leads the meta group, expires the brokers that fall silent. Never returns.
    pub(crate) async fn expire(&self) {
        loop {
            sleep(HEARTBEAT).await;
            let brokers = self.meta.read(|registry| registry.brokers().clone());
            let (heartbeats, term) = (&self.heartbeats, self.meta.group.led_term());
            heartbeats.lock().watch(term, &brokers, Instant::now());
            let is_silent = |broker: &Broker| heartbeats.lock().is_silent(broker, Instant::now());
            if !brokers.live.values().any(is_silent) {
                continue;
            }
            let level = self.meta.level();
            let expired = self.meta.change(|registry| {
                // Another leader may have given leases since.
                let still_leads = self.meta.group.led_term() == term;
                let (before, mut heartbeats) = (registry.brokers(), heartbeats.lock());
                let is_silent =
                    |broker: &&Broker| still_leads && heartbeats.is_silent(broker, Instant::now());
                let gone =
                    Vec::from_iter(before.live.values().filter(is_silent).map(|it| it.id.clone()));
                heartbeats.set_expiring(&gone);
                let after = before.without(true, |broker| gone.contains(&broker.id));
                Ok((after.map(|after| Change::Brokers(after.at_level(level))), gone))
            });
            let expired = expired.await.unwrap_or_default();
            heartbeats.lock().set_expiring(&[]);
            for broker in expired {
                tracing::warn!(broker, "a Felix broker has stopped reporting, and is expired");
            }
        }
    }

    /// The live brokers. Only the meta group's leader can say how each is doing.
    pub(crate) fn brokers(&self) -> Vec<BrokerReport> {
        let brokers = self.meta.read(|registry| registry.brokers().clone());
        let heartbeats = self.heartbeats.lock();
        let report = |broker: &Broker| {
            let (at, health) = heartbeats.last(&broker.id).unzip();
            let silent_ms = at.map(|at| at.elapsed().as_millis() as u64);
            BrokerReport { broker: broker.clone(), silent_ms, health }
        };
        brokers.live.values().map(report).collect()
    }
}

/// The brokers after `report`, if it changes them.
fn decide(brokers: &Brokers, report: &Report) -> Result<Option<Brokers>, WireError> {
    let Report { broker, leaving, .. } = report;
    let is_same_run = |one: &Broker| one.id == broker.id && one.incarnation == broker.incarnation;
    match brokers.live.get(&broker.id) {
        _ if *leaving => Ok(brokers.without(false, is_same_run)),
        Some(known) if known == broker => Ok(None),
        Some(known) if known.incarnation > broker.incarnation => Err(WireError::refused(
            Code::CONFLICT,
            format!(
                "a broker that started later is live as {}; each needs its own advertise_addr",
                broker.id
            ),
        )),
        None if brokers.live.len() >= MAX_BROKERS => Err(WireError::refused(
            Code::LIMIT,
            format!("the cluster has {MAX_BROKERS} brokers, which is its limit"),
        )),
        _ => Ok(Some(brokers.with(broker))),
    }
}
