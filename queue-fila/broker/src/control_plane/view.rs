//! The view that brokers are given, kept until something in it changes.

use bytes::Bytes;
use felix_fila_auth::Key;
use felix_fila_wire::{
    control_plane::{Report, STORE_PREFIX, Synced, View, ViewId},
    fila::WireError,
};
use fila_replication::transport::encode;

use crate::meta::Meta;

pub(super) struct Published {
    /// A later leader may have numbered the same view higher, so it is good for one term only.
    term: u64,
    /// The version of the registry that it was last compared with.
    checked: u64,
    view: View<Key>,
    /// The answer that carries it.
    json: Bytes,
}

impl Published {
    /// Brings `published` up to date. A view has the version that the registry had when it was first
    /// seen, so that a change to a queue sends no broker a new one.
    pub(super) fn refresh<'a>(
        published: &'a mut Option<Self>,
        meta: &Meta,
        term: u64,
        cluster: String,
    ) -> Result<&'a Self, WireError> {
        let (version, brokers, keys, store, claims) = meta.read(|registry| {
            let (brokers, keys) = (registry.brokers().clone(), registry.keys().clone());
            (
                registry.version(),
                brokers,
                keys,
                registry.config().snapshot(),
                registry.claims().clone(),
            )
        });
        let old = match published.take().filter(|old| old.term == term) {
            Some(old) if old.checked == version => return Ok(published.insert(old)),
            old => old,
        };
        let mut view = View {
            id: ViewId { cluster, version },
            membership: brokers.membership,
            brokers: brokers.live.values().cloned().collect(),
            changes: brokers.changes.clone(),
            keys: keys.values().cloned().collect(),
            store: store.list(STORE_PREFIX).map(|(k, v)| (k.into(), v.into())).collect(),
            topics: (*claims).clone(),
        };
        if let Some(old) = old {
            view.id.version = old.view.id.version;
            if view == old.view {
                return Ok(published.insert(Self { checked: version, ..old }));
            }
            view.id.version = version;
        }
        let json = encode(Synced { view: Some(view.clone()), renewed: None })?;
        Ok(published.insert(Self { term, checked: version, view, json }))
    }

    /// The answer to `report`. A broker of release 0.1.0 is not given grants that it could not read.
    pub(super) fn answer(&self, report: &Report) -> Result<Bytes, WireError> {
        if report.has.as_ref() == Some(&self.view.id) {
            return encode(Synced::<Key> { view: None, renewed: None });
        }
        if report.claims.is_some() {
            return Ok(self.json.clone());
        }
        let mut view = self.view.clone();
        view.keys.iter_mut().for_each(|key| key.grants.retain(|grant| grant.kind().is_original()));
        encode(Synced { view: Some(view), renewed: None })
    }
}
