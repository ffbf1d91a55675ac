//! The task that checks a client's view of its cluster.
//!
//! Brokers send each new view by themselves, but not one that is dead or cut off from the control
//! plane. So each sync interval two are asked.

use std::sync::{Arc, Weak};
use std::time::Duration;

use felix_fila_wire::felix::cluster::View;
use felix_fila_wire::felix::control::{Request, Role};
use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{ConnectionPool, Map, Node};

/// The longest interval. A broker is expired about this soon, whatever its sync interval.
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// The intervals without an answer from any known broker after which the seeds are asked.
const QUIET_ROUNDS: u32 = 2;

enum ViewSource {
    Broker(Arc<Node>),
    Seed(String),
}

impl ViewSource {
    /// What is asked only once at a time. No broker's id is empty.
    fn name(&self) -> String {
        match self {
            Self::Broker(node) => node.id.clone(),
            Self::Seed(_) => String::new(),
        }
    }

    /// Its view, which a lone broker has none of, if it answers.
    async fn ask(&self, connections: &ConnectionPool) -> Option<Option<View>> {
        match self {
            Self::Broker(node) => {
                let router = node.router(connections, 0).await.ok()?;
                router.connection.control.request(&Request::View).await.ok()
            }
            Self::Seed(seed) => {
                Some(connections.dial(seed, Role::Event).await.ok()?.welcome.view.clone())
            }
        }
    }
}

/// Ends when the client is closed or dropped.
pub(super) async fn run(
    connections: Weak<ConnectionPool>,
    mut maps: watch::Receiver<Arc<Map>>,
) -> Option<()> {
    let (mut asking, mut asked) = (FuturesUnordered::new(), HashSet::default());
    let (mut turn, mut quiet) = (0, 0u32);
    loop {
        let interval = maps.wait_for(|map| map.view.is_some()).await.ok()?.interval;
        let due = Instant::now() + interval.min(MAX_INTERVAL);
        loop {
            let (source, answer): (ViewSource, Option<Option<View>>) = tokio::select! {
                Some(answered) = asking.next() => answered,
                () = sleep_until(due) => break,
            };
            asked.remove(&source.name());
            let (connections, Some(view)) = (connections.upgrade()?, answer) else { continue };
            let cluster = connections.map().view.as_ref().map(|own| own.cluster.clone());
            let is_ours = view.as_ref().map(|view| &view.id.cluster) == cluster.as_ref();
            if !is_ours && quiet > QUIET_ROUNDS && matches!(source, ViewSource::Seed(_)) {
                connections.start_over(view);
                asking.clear();
                asked.clear();
            } else if let Some(view) = view {
                connections.learn(view);
            }
            if is_ours {
                quiet = 0;
            }
        }
        let connections = connections.upgrade().filter(|connections| connections.reconnects())?;
        let map = connections.map();
        if map.view.is_none() {
            continue;
        }
        let brokers = [turn, turn + 1].map(|turn| ViewSource::Broker(map.any(turn).clone()));
        let needs_seed =
            quiet >= QUIET_ROUNDS || (map.nodes.len() < 2 && connections.seeds.len() > 1);
        let seed = needs_seed.then(|| {
            ViewSource::Seed(connections.seeds[fastrand::usize(..connections.seeds.len())].clone())
        });
        for source in brokers.into_iter().chain(seed).filter(|it| asked.insert(it.name())) {
            let connections = connections.clone();
            asking.push(async move {
                let answer = source.ask(&connections).await;
                (source, answer)
            });
        }
        (turn, quiet) = (turn + 1, quiet.saturating_add(1));
    }
}
