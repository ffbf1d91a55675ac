//! The clients of a run: producers, consumers and writers, which record all that they do.

mod consume;
mod payload;
mod produce;
mod registers;
mod streams;
mod topic;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use felix_fila::felix::ClusterClient;
use felix_fila::fila::{AdminError, Client, LeaseToken, QueueSettings, Setting};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::streams::Streams;
use self::topic::Topic;
use crate::brokers::{self, BROKERS};
use crate::cluster::Cluster;
use crate::history::{Event, Id, Recorder, millis};
use crate::plan::{Case, Plan};
use crate::queues::{BACKLOG, MOVING, QUEUES, REDRIVEN, THROTTLES};
use crate::server::persist;

/// How many clients there are. Each starts at another node.
const CLIENTS: usize = 3;

pub(crate) struct Workload {
    shared: Arc<Shared>,
    streams: Option<Arc<Streams>>,
    topic: Arc<Topic>,
    rng: Rng,
}

struct Shared {
    clients: Vec<Client>,
    /// The publisher's, and then the subscribers' by name and by pattern. Empty without Felix.
    felix: Vec<ClusterClient>,
    recorder: Recorder,
    /// The last number that a message or a write was given.
    numbers: AtomicU64,
    /// The newest lease of each message that is not known to be acked.
    leases: Mutex<HashMap<Id, LeaseToken>>,
    producers: Crew,
    consumers: Crew,
}

/// Tasks that end together.
#[derive(Default)]
struct Crew {
    /// Calls that are under way, each of which must get its record.
    calls: TaskTracker,
    stop: CancellationToken,
}

impl Crew {
    async fn finish(&self) {
        self.stop.cancel();
        self.calls.close();
        self.calls.wait().await;
    }

    /// Waits for `pause`, and says whether to go on.
    async fn rests(&self, pause: Duration) -> bool {
        self.stop.run_until_cancelled(sleep(pause)).await.is_some()
    }
}

impl Shared {
    fn failed(&self, call: &str, error: impl ToString) {
        self.recorder.note(Event::Failed { call: call.into(), error: error.to_string() });
    }
}

impl Workload {
    pub(crate) async fn start(plan: &Plan, cluster: &Cluster, recorder: &Recorder) -> Result<Self> {
        let mut clients = Vec::new();
        for first in 0..CLIENTS {
            clients.push(cluster.client(first).await?);
        }
        let mut felix = Vec::new();
        for seed in BROKERS.into_iter().filter(|_| plan.has_felix()) {
            felix.push(brokers::client(seed).await?);
        }
        let admin = clients[0].admin();
        for queue in &QUEUES {
            create(async || admin.create_queue(queue.name, queue.settings()).await)
                .await
                .context("cannot create a queue")?;
        }
        let shared = Arc::new(Shared {
            clients,
            felix,
            recorder: recorder.clone(),
            numbers: AtomicU64::new(0),
            leases: Mutex::default(),
            producers: Crew::default(),
            consumers: Crew::default(),
        });
        let streams =
            if plan.has_felix() { Some(Streams::start(shared.clone()).await?) } else { None };
        let mut rng = Rng::with_seed(plan.seed);
        let topic = Topic::start(shared.clone(), rng.fork()).await?;
        let mut this = Self { shared: shared.clone(), streams, topic, rng };
        // A shorter run must confirm as many enqueues.
        let pace = if plan.case == Case::Random { 50u64.div_ceil(plan.seconds) } else { 1 };
        for queue in QUEUES.iter().filter(|queue| plan.moves || queue.name != MOVING) {
            shared.producers.calls.spawn(produce::run(
                shared.clone(),
                queue,
                pace,
                this.rng.fork(),
            ));
            if ![BACKLOG, MOVING].contains(&queue.name) {
                this.consume(queue.name);
            }
        }
        for client in 0..CLIENTS {
            shared.producers.calls.spawn(registers::run(shared.clone(), client, this.rng.fork()));
        }
        shared.consumers.calls.spawn(consume::redrive(shared.clone()));
        Ok(this)
    }

    /// Ends the producers and writers. Even a run that has failed must, since a write that is still
    /// under way has no record, and what it did would seem to come from nowhere.
    pub(crate) async fn stop_writing(&self) {
        self.shared.producers.finish().await;
    }

    /// Lifts the throttles, and waits until the queues are empty.
    pub(crate) async fn drain(mut self) -> Result<()> {
        let (shared, admin) = (self.shared.clone(), self.shared.clients[0].admin());
        for throttle in &THROTTLES {
            shared.recorder.note(throttle.lifted(millis(SystemTime::now())));
            for queue in throttle.queues {
                let lift = || QueueSettings::new().unset(Setting::Throttles);
                persist(async || Ok(admin.update_queue(queue, lift()).await?)).await?;
            }
        }
        self.consume(BACKLOG);
        let flows = match &self.streams {
            Some(streams) => streams.drain().await,
            None => Ok(()),
        };
        let fed = self.topic.drain().await;
        let mut left = None;
        let emptied = persist(async || {
            let queues = admin.list_queues().await?;
            let held =
                queues.iter().map(|queue| queue.depth + queue.in_flight + queue.dead_letters);
            ensure!(*left.insert(held.sum()) == 0, "{queues:?}");
            Ok(())
        })
        .await;
        shared.consumers.finish().await;
        let read = self.topic.read_rest().await;
        left.into_iter().for_each(|left| shared.recorder.note(Event::Drained { left }));
        flows.and(fed).and(read).and(emptied.context("the queues did not drain"))
    }

    /// Has two clients consume a queue, and one its dead letters, unless those are redriven.
    fn consume(&mut self, queue: &'static str) {
        let (first, sides) = (self.rng.usize(..CLIENTS), if queue == REDRIVEN { 2 } else { 3 });
        for (client, dead) in (first..).zip([false, false, true]).take(sides) {
            let (shared, rng) = (self.shared.clone(), self.rng.fork());
            self.shared.consumers.calls.spawn(consume::run(
                shared,
                client % CLIENTS,
                queue,
                dead,
                rng,
            ));
        }
    }
}

/// Makes something, which an earlier try may have made already.
async fn create<T>(call: impl AsyncFn() -> Result<T, AdminError>) -> Result<()> {
    persist(async || match call().await {
        Ok(_) | Err(AdminError::AlreadyExists(_)) => Ok(()),
        Err(error) => Err(error.into()),
    })
    .await
}
