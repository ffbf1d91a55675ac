//! When each broker last reported, and what, as the meta group's leader has heard it.

use std::{collections::BTreeMap, time::Duration};

use felix_fila_wire::control_plane::{
    Broker, Health, LeaseReport, MISSED_INTERVALS, MembershipId, Report,
};
use tokio::time::Instant;

use crate::registry::Brokers;

/// A leader that has not looked for this long was frozen or stuck, and could not have listened.
const ABSENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Heartbeats {
    /// The term that this node leads, and when it last looked.
    watching: Option<(u64, Instant)>,
    /// By broker id.
    timers: BTreeMap<String, Timer>,
}

struct Timer {
    since: Instant,
    last: Option<Heard>,
    /// Its expiry is being committed. A lease given now would outlast that.
    is_expiring: bool,
}

struct Heard {
    at: Instant,
    health: Health,
    lease: Option<LeaseReport>,
    claims: Option<u64>,
}

impl Heartbeats {
    pub(super) fn hear(&mut self, report: &Report, now: Instant) {
        let heard = Heard {
            at: now,
            health: report.health,
            lease: report.lease.clone(),
            claims: report.claims,
        };
        let timer = Timer { since: now, last: Some(heard), is_expiring: false };
        self.timers.insert(report.broker.id.clone(), timer);
    }

    /// Notes that the expiry of these brokers, and of no other, is being committed.
    pub(super) fn set_expiring(&mut self, ids: &[String]) {
        self.timers.iter_mut().for_each(|(id, timer)| timer.is_expiring = ids.contains(id));
    }

    pub(super) fn is_expiring(&self, id: &str) -> bool {
        self.timers.get(id).is_some_and(|timer| timer.is_expiring)
    }

    /// Whether each of `brokers` has released what it had before they were the `current` ones.
    pub(super) fn is_settled(&self, brokers: &Brokers, current: &MembershipId) -> bool {
        let has_released = |heard: &Heard| {
            heard.lease.as_ref().is_none_or(|lease| lease.released.as_ref() == Some(current))
        };
        let heard = |id| self.timers.get(id)?.last.as_ref();
        brokers.live.keys().all(|id| heard(id).is_some_and(has_released))
    }

    /// Keeps a timer for each of `brokers` while there is a `term` that this node leads. Only time
    /// in which it could have heard them counts.
    pub(super) fn watch(&mut self, term: Option<u64>, brokers: &Brokers, now: Instant) {
        let unbroken = self.watching.is_some_and(|(t, at)| Some(t) == term && now - at < ABSENCE);
        self.watching = term.map(|term| (term, now));
        self.timers.retain(|id, _| term.is_some() && brokers.live.contains_key(id));
        for id in brokers.live.keys().filter(|_| term.is_some()) {
            match self.timers.get_mut(id) {
                Some(timer) if !unbroken => timer.since = now,
                Some(_) => {}
                None => {
                    let timer = Timer { since: now, last: None, is_expiring: false };
                    self.timers.insert(id.clone(), timer);
                }
            }
        }
    }

    pub(super) fn is_silent(&self, broker: &Broker, now: Instant) -> bool {
        let allowed = Duration::from_millis(broker.sync_interval_ms) * MISSED_INTERVALS;
        self.timers.get(&broker.id).is_some_and(|timer| now - timer.since > allowed)
    }

    /// The digest of the claims that a broker last said it enforces, if it has been heard.
    pub(super) fn claims(&self, id: &str) -> Option<Option<u64>> {
        self.timers.get(id)?.last.as_ref().map(|heard| heard.claims)
    }

    pub(super) fn last(&self, id: &str) -> Option<(Instant, Health)> {
        self.timers.get(id)?.last.as_ref().map(|heard| (heard.at, heard.health))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_under_one_attentive_leader_counts_as_silence() {
        let report: Report = serde_json::from_value(serde_json::json!({ "broker": {
            "id": "a", "incarnation": 1, "addr": "a:1", "sync_interval_ms": 300, "version": "1",
        }}))
        .unwrap();
        let (brokers, start) = (Brokers::default().with(&report.broker), Instant::now());
        let mut heartbeats = Heartbeats::default();
        for (ms, term, reports, is_silent) in [
            (0, Some(1), false, false),
            (900, Some(1), true, false),
            (1800, Some(1), false, false),
            (1801, Some(1), false, true),
            (1802, Some(2), false, false),
            (2703, Some(2), false, true),
            (9000, Some(2), false, false),
            (9901, None, false, false),
        ] {
            let now = start + Duration::from_millis(ms);
            heartbeats.watch(term, &brokers, now);
            if reports {
                heartbeats.hear(&report, now);
            }
            assert_eq!(heartbeats.is_silent(&report.broker, now), is_silent, "at {ms} ms");
        }
    }
}
