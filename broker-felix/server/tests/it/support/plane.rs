//! A control plane that expires a broker only when it is told to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use felix_fila_auth::{Credential, Digest, Key};
use felix_fila_wire::control_plane::{
    Change, Changed, MemberChange, MembershipId, Renewed, Report, STORE_PATH, SYNC_PATH, Synced,
    View, ViewId,
};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Plane {
    pub(crate) url: String,
    world: Arc<Mutex<World>>,
    _task: AbortOnDropHandle<()>,
}

struct World {
    view: View<Key>,
    down: bool,
    /// The brokers whose requests fail.
    cut: BTreeSet<String>,
    /// What each broker last said that it has released.
    released: BTreeMap<String, Option<MembershipId>>,
    renewals: Renewals,
}

/// What becomes of a report that only renews a lease.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Renewals {
    #[default]
    Answered,
    Failed,
    /// It is taken for any report, and no view lists changes, as with a Fila that has no leases.
    Unknown,
}

type Shared = State<Arc<Mutex<World>>>;

impl Plane {
    /// What brokers must present.
    pub(crate) const KEY: &str = "ffk_broker_secret";

    /// The key whose secret that is, with a grant.
    pub(crate) fn key(grant: &str) -> Key {
        let (id, credential) = (String::from("broker"), Credential::Sha256(Digest::of(Self::KEY)));
        let grants = vec![grant.parse().unwrap()];
        Key { name: id.clone(), id, credential, grants, created_at_ms: 0 }
    }

    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let id = ViewId { cluster: url.clone(), version: 1 };
        let (membership, brokers, changes, keys, store, topics) = Default::default();
        let view = View { id, membership, brokers, changes, keys, store, topics };
        let (down, cut, released, renewals) = Default::default();
        let world = Arc::new(Mutex::new(World { view, down, cut, released, renewals }));
        let routes = Router::new().route(SYNC_PATH, post(sync)).route(STORE_PATH, post(change));
        let routes = routes.with_state(world.clone());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, world, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn view(&self) -> View<Key> {
        self.world.lock().view.clone()
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut View<Key>)) {
        let view = &mut self.world.lock().view;
        change(view);
        view.id.version += 1;
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.world.lock().down = down;
    }

    pub(crate) fn set_renewals(&self, renewals: Renewals) {
        self.world.lock().renewals = renewals;
    }

    pub(crate) fn set_cut(&self, id: &str, cut: bool) {
        let ids = &mut self.world.lock().cut;
        _ = if cut { ids.insert(id.into()) } else { ids.remove(id) };
    }

    /// Cuts a broker off, and takes it out of the view.
    pub(crate) fn expire(&self, id: &str) {
        self.set_cut(id, true);
        self.world.lock().remove(id, true);
    }
}

impl World {
    /// Takes a broker out, as one change of membership.
    fn remove(&mut self, id: &str, expired: bool) {
        let view = &mut self.view;
        view.brokers.retain(|live| live.id != id);
        (view.membership, view.id.version) = (view.membership + 1, view.id.version + 1);
        if self.renewals != Renewals::Unknown {
            view.changes.push(MemberChange { broker: id.into(), expired });
        }
    }

    fn renewed(&self) -> Renewed {
        let View { id, membership, brokers, .. } = &self.view;
        let current = MembershipId { cluster: id.cluster.clone(), membership: *membership };
        let settled = brokers.iter().all(|it| self.released[&it.id].as_ref() == Some(&current));
        Renewed { current, settled, claims: None }
    }

    fn admit(&self, id: &str, headers: &HeaderMap) -> Result<(), StatusCode> {
        if self.down || self.cut.contains(id) {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let key =
            headers.get("authorization").filter(|&key| *key == format!("Bearer {}", Plane::KEY));
        key.map(drop).ok_or(StatusCode::UNAUTHORIZED)
    }
}

async fn sync(world: Shared, headers: HeaderMap, body: Bytes) -> Result<Vec<u8>, StatusCode> {
    let Report { broker, has, leaving, lease, .. } = serde_json::from_slice(&body).unwrap();
    let mut world = world.lock();
    world.admit(&broker.id, &headers)?;
    let lease = lease.unwrap();
    world.released.insert(broker.id.clone(), lease.released);
    let synced = match world.renewals {
        Renewals::Failed if lease.renewal => return Err(StatusCode::SERVICE_UNAVAILABLE),
        Renewals::Answered if lease.renewal => {
            Synced { view: None, renewed: Some(world.renewed()) }
        }
        _ => {
            if world.view.brokers.contains(&broker) == leaving {
                world.remove(&broker.id, false);
                world.view.brokers.extend((!leaving).then_some(broker));
            }
            let view = (has.as_ref() != Some(&world.view.id)).then(|| world.view.clone());
            Synced { view, renewed: None }
        }
    };
    Ok(serde_json::to_vec(&synced).unwrap())
}

async fn change(world: Shared, headers: HeaderMap, body: Bytes) -> Result<Vec<u8>, StatusCode> {
    let Change { broker, key, value } = serde_json::from_slice(&body).unwrap();
    let mut world = world.lock();
    world.admit(&broker, &headers)?;
    let view = &mut world.view;
    view.id.version += 1;
    let before = match value {
        Some(value) => view.store.insert(key, value),
        None => view.store.remove(&key),
    };
    Ok(serde_json::to_vec(&Changed { existed: before.is_some() }).unwrap())
}
