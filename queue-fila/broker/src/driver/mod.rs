//! The task that leads a queue: it feeds the core, proposes its batches, and holds each answer
//! until what it reports is on disk.

mod background;
mod bindings;
mod declarations;
mod hook_queue;
mod intake;
mod jobs;
mod requests;
mod ticks;
mod time;
mod timer;

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use felix_fila_wire::fila::{Code, WireError};
use fila_core::{ConsumerId, Counters, Leader, Micros, Side};
use fila_replication::{Deposed, Group, HEARTBEAT, LeaderGuard, Mesh, Storage, deposed, stopping};
use futures_util::FutureExt;
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};

use self::{background::Background, declarations::Declarations, jobs::Followers, timer::Timer};
use crate::{
    catalog::Catalog,
    clock::Clock,
    definitions::Definitions,
    format::{batch, content::Content},
    index_memory::IndexMemory,
    limits,
    metrics::{QueueMetrics, ThrottleMetrics},
    outbox::Outbox,
    pipeline::Pipeline,
    queue::{Activity, History, Inbox, Queue, QueueMachine},
    queue_config::QueueConfig,
    routing::Pool,
    schedules::Timetable,
};

/// How many inputs are taken between two steps of the scheduler.
const INPUTS: usize = 1024;

/// Sends an answer. Dropping it instead tells the client that the outcome is unknown.
type Answer = Box<dyn FnOnce() + Send>;

/// What the drivers of a node's queues share.
pub(crate) struct Drivers {
    pub(crate) definitions: Definitions,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) storage: Storage,
    pub(crate) index: Arc<IndexMemory>,
    /// For moving messages to other queues, and reading topics.
    pool: Arc<Pool>,
    throttle_metrics: Arc<ThrottleMetrics>,
}

impl Drivers {
    pub(crate) fn new(pool: Arc<Pool>, throttle_metrics: Arc<ThrottleMetrics>) -> Arc<Self> {
        let (routing, catalog) = (&pool.routing, pool.routing.catalog.clone());
        let (definitions, storage) = (routing.definitions.clone(), routing.storage.clone());
        let index = routing.budgets.index.clone();
        Arc::new(Self { definitions, catalog, storage, index, pool, throttle_metrics })
    }

    /// Starts the task that leads a queue whenever this node may.
    pub(crate) fn start(
        self: &Arc<Self>,
        group: Group<QueueMachine>,
        config: QueueConfig,
    ) -> Arc<Queue> {
        let capacity = self.definitions.settings.inbox_capacity;
        Queue::start(group, config, capacity, |queue, inputs| run(self.clone(), queue, inputs))
    }
}

/// Leads `queue` whenever this node may, until the queue is stopped.
async fn run(shared: Arc<Drivers>, queue: Arc<Queue>, mut inputs: Inbox) {
    let (stop, group) = (&queue.stop, &queue.group);
    while let Some(term) =
        stop.run_until_cancelled(follow(&shared.definitions.meta.mesh, &queue, &mut inputs)).await
    {
        let take_over =
            Box::pin(group.while_leading(term, Driver::take_over(&shared, &queue, term)));
        let Some(Ok(mut driver)) = stop.run_until_cancelled(take_over).await else {
            stop.run_until_cancelled(sleep(HEARTBEAT)).await;
            continue;
        };
        let fault = match stop.run_until_cancelled(Box::pin(driver.serve_term(&mut inputs))).await {
            Some(deposed) => deposed.refusal(),
            None if shared.storage.shutdown.is_cancelled() => stopping(),
            None => {
                WireError::refused(Code::NOT_FOUND, format!("queue \"{}\" was deleted", queue.name))
            }
        };
        driver
            .subscribers
            .iter()
            .for_each(|(consumer, outbox)| outbox.end(*consumer, fault.clone()));
    }
}

/// Refuses inputs until this node leads, and gives the term.
async fn follow(mesh: &Mesh, queue: &Queue, inputs: &mut Inbox) -> u64 {
    loop {
        if let Some(term) = queue.group.led_term() {
            return term;
        }
        tokio::select! {
            () = queue.group.lead_changes(None) => {}
            Some(input) = inputs.recv(), if !mesh.is_alone() => {
                input.refuse(mesh.leaderless(queue.number, &format!("queue \"{}\"", queue.name)));
            }
        }
    }
}

/// One term of leading one queue.
struct Driver {
    shared: Arc<Drivers>,
    clock: Clock,
    queue: Arc<Queue>,
    leader: Leader<Content>,
    config: Arc<QueueConfig>,
    configs: watch::Receiver<Arc<QueueConfig>>,
    term: u64,
    /// The core takes every change to the ledger for one that it planned.
    _guard: LeaderGuard,
    /// The connection of each consumer that the leader knows.
    subscribers: BTreeMap<ConsumerId, Outbox>,
    declarations: Declarations,
    background: Background,
    followers: Followers,
    timetable: Timetable,
    /// How many messages of schedules are between there and the leader.
    firings: usize,
    /// The bulk jobs under way, and the last one's id.
    jobs: (BTreeMap<u64, oneshot::Sender<u64>>, u64),
    /// The answers to each side's new consumers, which go out behind their first deliveries.
    consume_answers: [Vec<(ConsumerId, Answer)>; 2],
    /// Those of detached consumers whose first deliveries are under way.
    late_consume_answers: Vec<(ConsumerId, Answer)>,
    /// The answers that wait for the open batch, and the bytes of its messages.
    open: Vec<Answer>,
    open_bytes: usize,
    proposed: Pipeline<Proposed>,
    /// Changes when the node's time steps, or is confirmed.
    steps: watch::Receiver<bool>,
    metrics: QueueMetrics,
    activity: Activity,
}

/// What waits for a batch that has been proposed.
struct Proposed {
    answers: Vec<Answer>,
    counters: [Counters; 2],
}

impl Driver {
    async fn take_over(
        shared: &Arc<Drivers>,
        queue: &Arc<Queue>,
        term: u64,
    ) -> Result<Box<Self>, Deposed> {
        let guard = queue.group.take_lead(term).await?;
        // An old registry could lack a throttle that the last leader enforced.
        shared.definitions.meta.sync().await.map_err(deposed)?;
        let mut configs = queue.watch_config();
        let config = configs.borrow_and_update().clone();
        let clock = shared.definitions.meta.clock.clone();
        let steps = clock.watch();
        time::rewind(shared, queue, term).await?;
        let mut leader = queue.read(|ledger| {
            let mut leader =
                Leader::new(ledger, config.policies.clone(), clock.now(), fastrand::u64(..));
            leader.doubt_time(ledger, time::doubt(&shared.definitions.meta, ledger));
            leader
        });
        while !queue.read(|ledger| leader.load(ledger, clock.now())) {
            tokio::task::yield_now().await;
        }
        queue.at_rest.store(false, Relaxed);
        tracing::debug!(queue = queue.name, term, "took over a queue");
        let (schedules, now) = (queue.read(|it| it.image().schedules.clone()), clock.now().wall);
        let mut history = History::default();
        queue.read(|ledger| {
            if !ledger.messages(Side::Main).is_empty() {
                history.record(now, ledger, Counters::default());
            }
        });
        *queue.history.lock() = history;
        let mut declarations = Declarations::default();
        declarations.follow(&config.definition, clock.mono());
        Ok(Box::new(Self {
            shared: shared.clone(),
            queue: queue.clone(),
            leader,
            config,
            configs,
            term,
            _guard: guard,
            subscribers: BTreeMap::new(),
            declarations,
            background: Background::default(),
            followers: Followers::default(),
            timetable: Timetable::new(&schedules, now),
            firings: 0,
            jobs: Default::default(),
            consume_answers: Default::default(),
            late_consume_answers: Vec::new(),
            open: Vec::new(),
            open_bytes: 0,
            proposed: Pipeline::default(),
            steps,
            metrics: QueueMetrics::new(Side::BOTH.map(|side| queue.name_of(side).into())),
            activity: Activity::new(clock.now().wall),
            clock,
        }))
    }

    /// Leads for as long as it may, and then answers for the batches that still commit.
    async fn serve_term(&mut self, inputs: &mut Inbox) -> Deposed {
        let queue = self.queue.clone();
        let term = self.term;
        // Not `while_leading`, whose future would be twice as large for as long as the queue exists.
        let deposed = tokio::select! {
            biased;
            deposed = self.lead(inputs) => deposed,
            () = queue.group.lead_changes(Some(term)) => deposed("this node stopped leading"),
        };
        while let Some(batch) = self.proposed.next_late(&self.shared.definitions.meta.mesh).await {
            self.on_commit(batch);
        }
        deposed
    }

    /// Runs until a batch fails to commit.
    async fn lead(&mut self, inputs: &mut Inbox) -> Deposed {
        let shutdown = self.shared.storage.shutdown.clone();
        let mesh = self.shared.definitions.meta.mesh.clone();
        let mut stopping = pin!(shutdown.cancelled().fuse());
        let mut timer = Timer::new(self.clock.clone(), self.shared.storage.executor.clone());
        loop {
            let wake_at = self.turn().await;
            if let Some(at) = wake_at.filter(|at| *at > 0) {
                timer.set(
                    at,
                    self.config.policies.iter().any(|policy| !policy.throttles.is_empty()),
                );
            }
            tokio::select! {
                biased;
                Some(()) = changed(&mut self.configs) => self.reconfigure(),
                committed = self.proposed.next(&mesh) => match committed {
                    Ok(batch) => self.on_commit(batch),
                    Err(deposed) => return deposed,
                },
                done = self.background.next() => self.finish_job(done),
                Some(input) = inputs.recv(), if self.has_room() => self.take(*input),
                () = timer.ring() => {}
                Ok(()) = self.steps.changed() => {
                    if let Err(deposed) = self.follow_clock() {
                        return deposed;
                    }
                }
                () = &mut stopping => self.jobs.0.clear(),
                () = tokio::task::yield_now(), if wake_at == Some(0) => {}
            }
            for _ in 0..INPUTS {
                let Some(input) = self.has_room().then(|| inputs.try_recv().ok()).flatten() else {
                    break;
                };
                self.take(*input);
            }
        }
    }

    /// Whether the open batch takes another request.
    fn has_room(&self) -> bool {
        self.proposed.has_room(self.open_bytes)
    }

    /// Does what is due and proposes the open batch, if the log has room for another. Says when to
    /// come again, with 0 for at once.
    async fn turn(&mut self) -> Option<Micros> {
        let next_release = self.queue.read(|ledger| self.leader.release(ledger, self.clock.now()));
        self.deliver();
        let served =
            self.late_consume_answers.extract_if(.., |(id, _)| !self.leader.is_serving(*id));
        served.for_each(|(_, answer)| answer());
        self.admit_prepared();
        if self.proposed.is_full() {
            self.start_jobs();
            return next_release;
        }
        // A stopping node only finishes what it was asked: it starts no lease and ends none.
        let active = !self.shared.storage.shutdown.is_cancelled();
        let (next_tick, now) = (active.then(|| self.run_schedules()).flatten(), self.clock.now());
        let dispatched = Side::BOTH.map(|side| !self.leader.is_drawing(side));
        let recheck = self.shared.definitions.settings.idle_timeout.as_micros() as Micros;
        if active {
            self.queue.read(|ledger| self.leader.step(ledger, now));
        }
        // Tokens that come at once put their leases into this batch, which saves those a commit.
        let was_granted = self.start_draws();
        let (batch, idle_for) = self
            .queue
            .read(|ledger| (self.leader.seal(ledger), self.leader.idle_for(ledger, recheck)));
        for side in Side::BOTH.into_iter().filter(|side| dispatched[*side as usize]) {
            for (id, answer) in self.consume_answers[side as usize].drain(..) {
                match self.leader.is_serving(id) {
                    true => self.late_consume_answers.push((id, answer)),
                    false if self.leader.is_drawing(side) => {
                        self.background.after_draw[side as usize].push(answer);
                    }
                    false => self.open.push(answer),
                }
            }
        }
        for (job, count) in self.leader.outputs().finished.drain(..) {
            let answer = self.jobs.0.remove(&job);
            self.open
                .extend(answer.map(|answer| Box::new(move || _ = answer.send(count)) as Answer));
        }

        let answers = std::mem::take(&mut self.open);
        let is_large = std::mem::take(&mut self.open_bytes) >= limits::EAGER_BATCH_BYTES;
        self.activity.used(&mut self.leader.outputs().used, now.mono);
        self.shared.throttle_metrics.take(self.leader.outputs());
        if let Some(batch) = batch {
            let counters = std::mem::take(&mut self.leader.outputs().counters);
            let entry = batch::encode(self.term, self.shared.definitions.meta.level(), &batch);
            let waiting = Proposed { answers, counters };
            self.proposed.propose(&self.queue.group, self.term, entry, waiting).await;
        } else if let Some(last) = self.proposed.last_mut() {
            last.answers.extend(answers);
        } else {
            answers.into_iter().for_each(|answer| answer());
        }
        self.start_jobs();
        if is_large {
            // Raft's task takes it to the disk before the next is put together.
            tokio::task::yield_now().await;
        }

        let has_more = was_granted || self.background.has_prepared();
        let idle_for = if has_more { Some(0) } else { idle_for.filter(|_| active) };
        let wake_at = idle_for.map(|wait| if wait == 0 { 0 } else { now.mono + wait });
        wake_at.into_iter().chain(self.declarations.next_end()).chain(next_tick).min()
    }

    /// Follows up on a batch that has committed.
    fn on_commit(&mut self, batch: Proposed) {
        self.queue.at_rest.store(false, Relaxed);
        let now = self.clock.now();
        self.queue.read(|ledger| {
            self.leader.committed(ledger, now);
            self.queue.history.lock().record(now.wall, ledger, batch.counters[Side::Main as usize]);
        });
        self.deliver();
        self.follow_jobs();
        self.metrics.committed(batch.counters);
        self.activity.committed(batch.counters);
        batch.answers.into_iter().for_each(|answer| answer());
    }

    /// Hands released messages to their consumers' connections.
    fn deliver(&mut self) {
        let mut deliveries = std::mem::take(&mut self.leader.outputs().deliveries);
        self.metrics.delivered(&deliveries);
        self.activity.delivered(&deliveries, || self.clock.mono());
        deliveries.sort_by_key(|delivery| std::cmp::Reverse(delivery.lease.holder));
        while let Some(consumer) = deliveries.last().map(|delivery| delivery.lease.holder) {
            let theirs =
                match deliveries.partition_point(|delivery| delivery.lease.holder != consumer) {
                    0 => std::mem::take(&mut deliveries),
                    first => deliveries.split_off(first),
                };
            if let Some(outbox) = self.subscribers.get(&consumer) {
                outbox.deliver(self.queue.number, consumer, theirs);
            }
        }
    }

    /// Takes on a new config, if there is one, so that no later input is served under the old.
    fn refresh_config(&mut self) {
        if self.configs.has_changed().unwrap_or(false) {
            self.reconfigure();
        }
    }

    fn reconfigure(&mut self) {
        self.config = self.configs.borrow_and_update().clone();
        let now = self.clock.now();
        self.queue.read(|ledger| {
            for (side, policy) in Side::BOTH.into_iter().zip(&self.config.policies) {
                self.leader.set_policy(ledger, side, policy.clone(), now);
            }
        });
        self.declarations.follow(&self.config.definition, now.mono);
    }
}

async fn changed(configs: &mut watch::Receiver<Arc<QueueConfig>>) -> Option<()> {
    configs.changed().await.ok()
}
