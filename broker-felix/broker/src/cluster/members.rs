//! One set of live brokers, and what follows from it.

use std::net::SocketAddr;

use felix_core::{Handover, Share};
use felix_fila_wire::control_plane::{self, Broker};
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
}

impl Members {
    pub(super) fn new<K>(view: &control_plane::View<K>) -> Self {
        Self {
            id: ViewId { cluster: view.id.cluster.clone(), version: view.membership },
            brokers: view.brokers.clone(),
            owners: Owners::new(view.brokers.iter().map(|broker| &broker.id)),
        }
    }

    pub(super) fn view(&self, me: &Broker, side: Side) -> View {
        let member = |broker: &Broker| Member { id: broker.id.clone(), addr: side.addr(broker) };
        View {
            id: self.id.clone(),
            from: me.id.clone(),
            sync_interval_ms: me.sync_interval_ms,
            brokers: self.brokers.iter().map(member).collect(),
        }
    }

    pub(super) fn owner(&self, name: &[u8], side: Side) -> Option<String> {
        self.brokers.get(self.owners.of(name)).map(|broker| side.addr(broker))
    }

    pub(super) fn share(&self, me: &Broker) -> Share {
        Share::new(&Vec::from_iter(self.brokers.iter().map(|broker| &*broker.id)), &me.id)
    }

    /// What may have become of a broker's streams and keys since the members were `before`.
    pub(super) fn handover(&self, before: Option<&Self>) -> Handover {
        let is_just_before = |before: &&Self| {
            before.id.cluster == self.id.cluster
                && self.id.version.checked_sub(before.id.version) == Some(1)
        };
        let Some(before) = before.filter(is_just_before) else { return Handover::Afresh };
        let stays = |broker: &Broker| self.brokers.iter().any(|live| live.id == broker.id);
        if before.brokers.iter().all(stays) { Handover::Shrink } else { Handover::Grow }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_on_the_side_that_it_arrived_by() {
        let broker = |external: &str| Broker {
            id: "felix-1:5000".into(),
            incarnation: 1,
            addr: "felix-1:5000".into(),
            external_addr: Some(external.into()),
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
