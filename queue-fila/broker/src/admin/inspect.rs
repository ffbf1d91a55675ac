//! Showing queues and throttles, and what holds their messages back.

use std::cmp::Reverse;

use felix_fila_wire::fila::{
    Code, WireError,
    admin::{Call, Hold, KeyReport, PAGE, Page, QueueReport, QueueSummary, ThrottleReport, Totals},
    limits,
};
use fila_core::{Key, Obstacle, Report, ShareBy, Side};
use fila_replication::Peer;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Admin, internal};
use crate::queue::{Queue, Share};

const LARGEST_KEYS: usize = 10;
/// The throttles in one page. Each takes a report of every queue that it covers.
const THROTTLES: usize = 100;

impl Admin {
    pub(super) async fn list_queues(
        &self,
        after: Option<String>,
    ) -> Result<Page<QueueSummary>, WireError> {
        let (page, next) = self
            .definitions
            .meta
            .read(|registry| super::names(registry, after, PAGE as usize, |it| it.topic.is_none()));
        let items: Vec<_> =
            stream::iter(page).map(|name| self.counts(name)).buffered(64).try_collect().await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }

    /// A queue's counts, from whichever node leads it. There are none for one that has just been deleted.
    async fn counts(&self, name: String) -> Result<Option<QueueSummary>, WireError> {
        let counts = async {
            if let Some(peer) = self.leader_of(&name, false).await? {
                return Ok(relayed(&peer, &name).await?.summary);
            }
            let (queue, side) = self.catalog.queue(&name)?;
            let (report, (totals, _)) = tokio::try_join!(queue.report(side), queue.activity(side))?;
            Ok(summary(&queue, side, report, totals))
        };
        unless_gone(counts.await)
    }

    /// A queue's report, from whichever node leads it.
    pub(crate) async fn inspect_queue(&self, name: &str) -> Result<QueueReport, WireError> {
        match self.leader_of(name, false).await? {
            Some(peer) => relayed(&peer, name).await,
            None => self.inspect_here(name).await,
        }
    }

    pub(super) async fn inspect_here(&self, name: &str) -> Result<QueueReport, WireError> {
        // The settings are the meta group's, which the queue's leader may be behind.
        self.definitions.meta.sync().await?;
        let (queue, side) = self.catalog.queue(name)?;
        let (report, (totals, recent)) =
            tokio::try_join!(queue.report(side), queue.activity(side))?;
        let config = queue.config();
        let mut busiest: Vec<&Key> = recent.keys.keys().collect();
        let is_metered = config.policies[side as usize].share_by != ShareBy::Messages;
        let used = |share: Share| if is_metered { share.used } else { share.deliveries };
        busiest.sort_by_key(|key| (Reverse(used(recent.keys[*key])), *key));
        busiest.truncate(LARGEST_KEYS);
        let (largest_keys, busiest_keys) = queue.read(|ledger| {
            let row = |(key, depth, in_flight)| {
                let share = recent.keys.get(&key).copied().unwrap_or_default();
                KeyReport {
                    weight: ledger.weight(&key),
                    key: key.name().map(str::to_owned),
                    depth,
                    in_flight,
                    recent_deliveries: share.deliveries,
                    recent_use: used(share),
                    recent_wait_ms: share.mean_wait(),
                }
            };
            let rows = |keys: Vec<(Key, u64, u64)>| keys.into_iter().map(row).collect();
            (rows(ledger.largest_keys(side, LARGEST_KEYS)), rows(ledger.count_keys(side, busiest)))
        });
        let bindings = config.definition.bindings.iter().filter(|_| side == Side::Main);
        Ok(QueueReport {
            summary: summary(&queue, side, report, totals),
            settings: config.settings(side),
            throttles: config.policies[side as usize]
                .throttles
                .iter()
                .map(|rule| rule.name.to_string())
                .collect(),
            paused_keys: config.definition.controls(side).paused_keys.iter().cloned().collect(),
            largest_keys,
            busiest_keys,
            recent_deliveries: recent.all.deliveries,
            recent_use: used(recent.all),
            fed_by: bindings.map(|binding| binding.topic.clone()).collect(),
        })
    }

    pub(super) async fn list_throttles(
        &self,
        after: Option<String>,
    ) -> Result<Page<ThrottleReport>, WireError> {
        let mut names: Vec<String> = self.definitions.meta.read(|registry| {
            let names = registry.throttles().iter().map(|(name, _)| name);
            names.filter(|name| Some(*name) > after.as_ref()).take(THROTTLES + 1).cloned().collect()
        });
        let next = (names.len() > THROTTLES).then(|| names[THROTTLES - 1].clone());
        names.truncate(THROTTLES);
        let reports = stream::iter(names).map(|name| self.inspect_throttle(name)).buffered(16);
        let items: Vec<_> = reports.map(unless_gone).try_collect().await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }

    pub(super) async fn inspect_throttle(&self, name: String) -> Result<ThrottleReport, WireError> {
        limits::check_name("throttle", &name).map_err(WireError::invalid)?;
        let Some(named) =
            self.definitions.meta.read(|registry| registry.throttles().get(&name).cloned())
        else {
            let message = format!("no queue or consumer has a throttle called \"{name}\"");
            return Err(WireError::refused(Code::NOT_FOUND, message));
        };
        let (mut queues, mut waiting) = (Vec::new(), 0);
        for queue in named.queues() {
            let Some(definition) = self.definitions.get(queue) else {
                continue;
            };
            for (side, suffix) in Side::BOTH.into_iter().zip(["", limits::DLQ_SUFFIX]) {
                if definition.throttles(side).any(|(one, _)| one.name == name)
                    && let Some(summary) = self.counts(format!("{queue}{suffix}")).await?
                {
                    waiting += summary
                        .held_by
                        .iter()
                        .filter(|hold| hold.throttle.as_ref() == Some(&name))
                        .map(|hold| hold.messages)
                        .sum::<u64>();
                    queues.push(summary.name);
                }
            }
        }
        let usage = self.definitions.meta.grantor.usage(&name);
        Ok(ThrottleReport {
            name,
            limits: named.limits(),
            lease_ms: named.terms().lease,
            cost: named.by_cost,
            by: named.by,
            queues,
            active_buckets: usage.active,
            buckets_at_limit: usage.at_limit,
            waiting,
        })
    }
}

pub(super) fn unless_gone<T>(result: Result<T, WireError>) -> Result<Option<T>, WireError> {
    result
        .map(Some)
        .or_else(|fault| if fault.code == Code::NOT_FOUND { Ok(None) } else { Err(fault) })
}

async fn relayed(leader: &Peer, name: &str) -> Result<QueueReport, WireError> {
    let json = super::relay(leader, &Call::InspectQueue { queue: name.into() }).await?;
    serde_json::from_slice(&json).map_err(internal)
}

fn summary(queue: &Queue, side: Side, report: Report, totals: Totals) -> QueueSummary {
    let throttled =
        report.obstacles.iter().filter(|(obstacle, _)| matches!(obstacle, Obstacle::Throttle(_)));
    QueueSummary {
        name: queue.name_of(side),
        depth: report.waiting,
        in_flight: report.in_flight,
        delayed: report.obstacles.get(&Obstacle::Delay).copied().unwrap_or(0),
        throttled: throttled.map(|(_, messages)| messages).sum(),
        dead_letters: if side == Side::Main {
            queue.read(|ledger| ledger.messages(Side::Dead).len())
        } else {
            0
        },
        consumers: report.consumers,
        fairness_keys: report.keys,
        oldest_age_ms: report.oldest_age,
        paused: queue.config().definition.controls(side).paused,
        held_by: report.obstacles.into_iter().map(hold).collect(),
        totals,
    }
}

pub(super) fn hold((obstacle, messages): (Obstacle, u64)) -> Hold {
    let (reason, throttle) = match obstacle {
        Obstacle::Paused => ("paused", None),
        Obstacle::NoConsumer => ("no_consumer", None),
        Obstacle::NoCredit => ("no_credit", None),
        Obstacle::KeyPaused => ("key_paused", None),
        Obstacle::KeyHeld => ("key_held", None),
        Obstacle::TooCostly(name) => ("too_costly", Some(name.to_string())),
        Obstacle::InFlightCap => ("in_flight_cap", None),
        Obstacle::Throttle(name) => ("throttle", Some(name.to_string())),
        Obstacle::Indexing => ("indexing", None),
        Obstacle::Ordering => ("ordering", None),
        Obstacle::Delay => ("delay", None),
    };
    Hold { reason: reason.into(), throttle, messages }
}
