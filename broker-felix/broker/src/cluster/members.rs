//! One set of live brokers, and what follows from it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use felix_core::{Adoption, Handover, Share};
use felix_fila_wire::control_plane::{self, Broker, MemberChange};
use felix_fila_wire::felix::cluster::{Member, Owners, Via, View, ViewId};

/// Which kind of address a client is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// `advertise_addr`.
    Inside,
    /// `external_addr`, of the brokers that have one.
    Outside,
}

impl Side {
    /// The side of a client that came `via` an address, and arrived at broker `me`'s `local` one.
    pub(super) fn of(via: &Via, local: SocketAddr, me: &Broker) -> Self {
        let is = |addr: &str| addr.eq_ignore_ascii_case(&via.name);
        let canonical = |addr: SocketAddr| (addr.ip().to_canonical(), addr.port());
        let untranslated = canonical(via.addr) == canonical(local);
        // In a container, `localhost` is not the `localhost` of a published port.
        let is_beside = untranslated && canonical(local).0.is_loopback();
        let is_external = me.external_addr.as_deref().is_some_and(is) && !is_beside;
        if is(&me.addr) || (untranslated && !is_external) { Self::Inside } else { Self::Outside }
    }

    fn addr(self, broker: &Broker) -> String {
        let external = broker.external_addr.as_ref().filter(|_| self == Self::Outside);
        external.unwrap_or(&broker.addr).clone()
    }
}

#[derive(Debug)]
pub(super) struct Members {
    /// As clients know it, its version counts only the changes of membership.
    pub(super) id: ViewId,
    pub(super) brokers: Vec<Broker>,
    owners: Owners,
    /// The latest changes, of which the last made these.
    changes: Vec<MemberChange>,
}

impl Members {
    pub(super) fn new<K>(view: &control_plane::View<K>) -> Self {
        Self {
            id: ViewId { cluster: view.id.cluster.clone(), version: view.membership },
            brokers: view.brokers.clone(),
            owners: Owners::new(view.brokers.iter().map(|broker| &broker.id)),
            changes: view.changes.clone(),
        }
    }

    pub(super) fn view(&self, me: &Broker, sync_interval_ms: u64, side: Side) -> View {
        let member = |broker: &Broker| Member { id: broker.id.clone(), addr: side.addr(broker) };
        View {
            id: self.id.clone(),
            from: me.id.clone(),
            sync_interval_ms,
            brokers: self.brokers.iter().map(member).collect(),
            expired: self.expired(),
        }
    }

    pub(super) fn owner(&self, name: &[u8], side: Side) -> Option<String> {
        self.brokers.get(self.owners.of(name)).map(|broker| side.addr(broker))
    }

    /// What it means for broker `me` that these are the members, after those `before`.
    pub(super) fn adoption(&self, before: Option<&Self>, me: &str) -> Adoption {
        Adoption {
            view: self.id.clone(),
            members: self.ids(),
            contenders: before.and_then(|before| self.contenders(before, me)),
            expired: self.expired(),
        }
    }

    /// Every broker that has been a member from `before` until now, if that is known, and `me` was
    /// one throughout. A name that `me` wins against them all has had no other owner.
    fn contenders(&self, before: &Self, me: &str) -> Option<BTreeSet<String>> {
        let mut all = before.ids();
        if before.id.cluster != self.id.cluster || !all.contains(me) {
            return None;
        }
        let steps = usize::try_from(self.id.version.checked_sub(before.id.version)?).ok()?;
        if steps > 1 {
            for change in &self.changes[self.changes.len().checked_sub(steps)?..] {
                if change.broker == me {
                    return None;
                }
                all.insert(change.broker.clone());
            }
        }
        all.extend(self.ids());
        Some(all)
    }

    fn ids(&self) -> BTreeSet<String> {
        self.brokers.iter().map(|broker| broker.id.clone()).collect()
    }

    /// The brokers whose last change was their expiry.
    fn expired(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let last = self.changes.iter().rev().filter(|change| seen.insert(&change.broker));
        last.filter(|change| change.expired).map(|change| change.broker.clone()).collect()
    }
}

/// The shares that broker `me` takes on in turn. A name that was another's meanwhile, even in a view
/// that this broker never saw, is first given up, so that nothing of it is kept.
pub(super) fn handovers(adoption: &Adoption, me: &str) -> Vec<(Share, Handover)> {
    let share =
        |ids: &BTreeSet<String>| Share::new(&Vec::from_iter(ids.iter().map(String::as_str)), me);
    let own = share(&adoption.members);
    match &adoption.contenders {
        None => vec![(own, Handover::Afresh)],
        Some(all) if *all == adoption.members => vec![(own, Handover::Shrink)],
        Some(all) => vec![(share(all), Handover::Shrink), (own, Handover::Grow)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a broker's id. In `changes`, a capital is its expiry.
    fn members(version: u64, ids: &str, changes: &str) -> Members {
        let broker = |id: char| Broker {
            id: id.into(),
            incarnation: 1,
            addr: id.into(),
            external_addr: None,
            nats_addr: None,
            sync_interval_ms: 600,
            version: "1".into(),
        };
        let change = |id: char| MemberChange {
            broker: id.to_ascii_lowercase().into(),
            expired: id.is_uppercase(),
        };
        Members::new(&control_plane::View::<()> {
            id: control_plane::ViewId { cluster: "c".into(), version },
            membership: version,
            brokers: ids.chars().map(broker).collect(),
            changes: changes.chars().map(change).collect(),
            keys: Vec::new(),
            store: Default::default(),
            topics: Default::default(),
        })
    }

    #[test]
    fn missed_views_are_made_up_from_the_list_of_changes() {
        let before = members(5, "ab", "");
        for (version, ids, changes, contenders, expired) in [
            (6, "a", "", Some("ab"), ""),
            (7, "ab", "abb", Some("ab"), ""),
            (7, "abcd", "cd", Some("abcd"), ""),
            (7, "ab", "DcC", Some("abc"), "cd"),
            (7, "ab", "Aa", None, ""),
            (8, "abc", "Cc", None, ""),
            (4, "ab", "abab", None, ""),
        ] {
            let adoption = members(version, ids, changes).adoption(Some(&before), "a");
            let found = adoption.contenders.map(String::from_iter);
            assert_eq!((found.as_deref(), &*adoption.expired.concat()), (contenders, expired));
        }
    }

    #[test]
    fn a_client_is_on_the_side_that_it_arrived_by() {
        let broker = |external: &str| Broker {
            id: "felix-1:5000".into(),
            incarnation: 1,
            addr: "felix-1:5000".into(),
            external_addr: Some(external.into()),
            nats_addr: None,
            sync_interval_ms: 2000,
            version: "1".into(),
        };
        let (own, loopback) = ("172.18.0.2:5000", "127.0.0.1:5000");
        for (external, name, resolved, local, side) in [
            ("localhost:5000", "felix-1:5000", own, own, Side::Inside),
            ("localhost:5000", "felix-1:5000", "10.96.0.7:5000", own, Side::Inside),
            ("localhost:5000", "felix:5000", own, own, Side::Inside),
            ("localhost:5000", "felix:5000", own, "[::ffff:172.18.0.2]:5000", Side::Inside),
            ("localhost:5000", "localhost:5000", loopback, loopback, Side::Inside),
            ("localhost:5000", "localhost:5000", loopback, own, Side::Outside),
            ("localhost:5000", loopback, loopback, own, Side::Outside),
            ("mq.example.com:5000", "MQ.example.com:5000", own, own, Side::Outside),
        ] {
            let via = Via { name: name.into(), addr: resolved.parse().unwrap() };
            let found = Side::of(&via, local.parse().unwrap(), &broker(external));
            assert_eq!(found, side, "{name} as {resolved}, arriving at {local}");
        }
    }
}
