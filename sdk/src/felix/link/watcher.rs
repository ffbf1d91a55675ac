//! The task that checks a client's view of its cluster.
//!
//! Brokers send each new view by themselves, but one that is cut off from the control plane does
//! not know that there is one. So each sync interval two are asked.

use std::sync::{Arc, Weak};

use felix_fila_wire::felix::cluster::View;
use felix_fila_wire::felix::control::{Request, Role};
use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Link, Map, Node};

/// The intervals without an answer from any known broker after which the seeds are asked.
const QUIET_ROUNDS: u32 = 2;

enum Witness {
    Broker(Arc<Node>),
    Seed(String),
}

impl Witness {
    /// What is asked only once at a time. No broker's id is empty.
    fn name(&self) -> String {
        match self {
            Self::Broker(node) => node.id.clone(),
            Self::Seed(_) => String::new(),
        }
    }

    /// Its view, which a lone broker has none of, if it answers.
    async fn ask(&self, link: &Link) -> Option<Option<View>> {
        match self {
            Self::Broker(node) => {
                let router = node.router(link, 0).await.ok()?;
                router.connection.control.request(&Request::View).await.ok()
            }
            Self::Seed(seed) => Some(link.dial(seed, Role::Event).await.ok()?.welcome.view.clone()),
        }
    }
}

/// Ends when the client is closed or dropped.
pub(super) async fn run(link: Weak<Link>, mut maps: watch::Receiver<Arc<Map>>) -> Option<()> {
    let (mut asking, mut asked) = (FuturesUnordered::new(), HashSet::default());
    let (mut turn, mut quiet) = (0, 0u32);
    loop {
        let interval = maps.wait_for(|map| map.view.is_some()).await.ok()?.interval;
        let due = Instant::now() + interval;
        loop {
            let (witness, answer): (Witness, Option<Option<View>>) = tokio::select! {
                Some(answered) = asking.next() => answered,
                () = sleep_until(due) => break,
            };
            asked.remove(&witness.name());
            let (link, Some(view)) = (link.upgrade()?, answer) else { continue };
            let cluster = link.map().view.as_ref().map(|own| own.cluster.clone());
            let is_ours = view.as_ref().map(|view| &view.id.cluster) == cluster.as_ref();
            if !is_ours && quiet > QUIET_ROUNDS && matches!(witness, Witness::Seed(_)) {
                link.start_over(view);
                asking.clear();
                asked.clear();
            } else if let Some(view) = view {
                link.learn(view);
            }
            if is_ours {
                quiet = 0;
            }
        }
        let link = link.upgrade().filter(|link| link.reconnects())?;
        let map = link.map();
        if map.view.is_none() {
            continue;
        }
        let brokers = [turn, turn + 1].map(|turn| Witness::Broker(map.any(turn).clone()));
        let needs_seed = quiet >= QUIET_ROUNDS || (map.nodes.len() < 2 && link.seeds.len() > 1);
        let seed = needs_seed
            .then(|| Witness::Seed(link.seeds[fastrand::usize(..link.seeds.len())].clone()));
        for witness in brokers.into_iter().chain(seed).filter(|it| asked.insert(it.name())) {
            let link = link.clone();
            asking.push(async move {
                let answer = witness.ask(&link).await;
                (witness, answer)
            });
        }
        (turn, quiet) = (turn + 1, quiet.saturating_add(1));
    }
}
