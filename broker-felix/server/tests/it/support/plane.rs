//! A control plane that expires a broker only when it is told to.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use felix_fila_auth::{Credential, Digest, Key};
use felix_fila_wire::control_plane::{
    Change, Changed, Report, STORE_PATH, SYNC_PATH, Synced, View, ViewId,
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
        let id = ViewId { cluster: "test".into(), version: 1 };
        let (membership, brokers, keys, store) = Default::default();
        let view = View { id, membership, brokers, keys, store };
        let world = Arc::new(Mutex::new(World { view, down: false, cut: BTreeSet::new() }));
        let routes = Router::new().route(SYNC_PATH, post(sync)).route(STORE_PATH, post(change));
        let routes = routes.with_state(world.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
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

    pub(crate) fn set_cut(&self, id: &str, cut: bool) {
        let ids = &mut self.world.lock().cut;
        _ = if cut { ids.insert(id.into()) } else { ids.remove(id) };
    }

    /// Cuts a broker off, and takes it out of the view.
    pub(crate) fn expire(&self, id: &str) {
        self.set_cut(id, true);
        self.edit(|view| {
            view.brokers.retain(|broker| broker.id != id);
            view.membership += 1;
        });
    }
}

impl World {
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
    let Report { broker, has, leaving, .. } = serde_json::from_slice(&body).unwrap();
    let mut world = world.lock();
    world.admit(&broker.id, &headers)?;
    let view = &mut world.view;
    if view.brokers.contains(&broker) == leaving {
        view.brokers.retain(|live| live.id != broker.id);
        view.brokers.extend((!leaving).then_some(broker));
        (view.membership, view.id.version) = (view.membership + 1, view.id.version + 1);
    }
    let view = (has.as_ref() != Some(&view.id)).then(|| view.clone());
    Ok(serde_json::to_vec(&Synced { view }).unwrap())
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
