//! The task that leads a queue: it feeds the core, proposes its batches, and holds each answer
//! until what it reports is on disk.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::poll_fn,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use felix_fila_wire::fila::{Code, Fault};
use fila_core::{ConsumerId, Counters, Leader, Micros, Side};
use foldhash::HashMap;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use super::{
    Order, Profile, Queue, activity::Activity, alarm::Alarm, declarations::Declarations,
    errands::Errands,
};
use crate::{
    clock,
    format::{batch, content::Content},
    limits,
    mesh::PULSE,
    meters::QueueMeters,
    node::{self, Node},
    raft::{Deposed, Tenure, deposed},
    session::Outbox,
};

/// How many orders are taken between two steps of the scheduler.
const ORDERS: usize = 1024;
/// How long a deposed leader waits for its last batches, which a handover lets commit.
const LAST_LANDINGS: Duration = Duration::from_millis(250);

/// Sends an answer. Dropping it instead tells the client that the outcome is unknown.
pub(super) type Answer = Box<dyn FnOnce() + Send>;

/// Leads `queue` whenever this node may, until the queue is stopped.
pub(super) async fn run(node: Arc<Node>, queue: Arc<Queue>, mut orders: mpsc::Receiver<Order>) {
    let (stop, group) = (&queue.stop, &queue.group);
    while let Some(term) = stop.run_until_cancelled(follow(&node, &queue, &mut orders)).await {
        let take_over = Box::pin(group.while_leading(term, Driver::take_over(&node, &queue, term)));
        let Some(Ok(mut driver)) = stop.run_until_cancelled(take_over).await else {
            stop.run_until_cancelled(sleep(PULSE)).await;
            continue;
        };
        let fault = match stop.run_until_cancelled(Box::pin(driver.serve_term(&mut orders))).await {
            Some(deposed) => deposed.refusal(),
            None if node.stopping.is_cancelled() => node::stopping(),
            None => {
                Fault::refused(Code::NOT_FOUND, format!("queue \"{}\" was deleted", queue.name))
            }
        };
        driver
            .subscribers
            .drain()
            .for_each(|(consumer, outbox)| outbox.end(consumer, fault.clone()));
    }
}

/// Refuses orders until this node leads, and gives the term.
async fn follow(node: &Node, queue: &Queue, orders: &mut mpsc::Receiver<Order>) -> u64 {
    loop {
        if let Some(term) = queue.group.led_term() {
            return term;
        }
        tokio::select! {
            () = queue.group.lead_changes(None) => {}
            Some(order) = orders.recv(), if !node.mesh().is_alone() => {
                order.refuse(node.mesh().leaderless(&format!("queue \"{}\"", queue.name)));
            }
        }
    }
}

/// One term of leading one queue.
pub(super) struct Driver {
    pub(super) node: Arc<Node>,
    pub(super) queue: Arc<Queue>,
    pub(super) leader: Leader<Content>,
    pub(super) profile: Arc<Profile>,
    profiles: watch::Receiver<Arc<Profile>>,
    term: u64,
    /// The core takes every change to the ledger for one that it planned.
    _tenure: Tenure,
    /// The connection of each consumer that the leader knows.
    pub(super) subscribers: HashMap<ConsumerId, Outbox>,
    pub(super) declarations: Declarations,
    pub(super) errands: Errands,
    /// The bulk jobs under way, and the last one's id.
    pub(super) jobs: (HashMap<u64, oneshot::Sender<u64>>, u64),
    /// The answers to each side's new consumers, which go out behind their first deliveries.
    pub(super) greetings: [Vec<(ConsumerId, Answer)>; 2],
    /// Those of detached consumers whose first deliveries are under way.
    late_greetings: Vec<(ConsumerId, Answer)>,
    /// The answers that wait for the open batch, and the bytes of its messages.
    pub(super) open: Vec<Answer>,
    pub(super) open_bytes: usize,
    flights: VecDeque<Flight>,
    pub(super) meters: QueueMeters,
    pub(super) activity: Activity,
}

/// A batch that has been proposed.
struct Flight {
    applied: BoxFuture<'static, Result<(), Deposed>>,
    answers: Vec<Answer>,
    tallies: [Counters; 2],
}

impl Driver {
    async fn take_over(
        node: &Arc<Node>,
        queue: &Arc<Queue>,
        term: u64,
    ) -> Result<Box<Self>, Deposed> {
        let tenure = queue.group.take_office(term).await?;
        // An old registry could lack a throttle that the last leader enforced.
        node.sync().await.map_err(deposed)?;
        let mut profiles = queue.profile.subscribe();
        let profile = profiles.borrow_and_update().clone();
        let mut leader = queue.read(|ledger| {
            Leader::new(ledger, profile.policies.clone(), clock::now(), fastrand::u64(..))
        });
        while !queue.read(|ledger| leader.load(ledger, clock::now())) {
            tokio::task::yield_now().await;
        }
        queue.at_rest.store(false, Relaxed);
        let mut declarations = Declarations::default();
        declarations.follow(&profile.definition, clock::mono());
        Ok(Box::new(Self {
            node: node.clone(),
            queue: queue.clone(),
            leader,
            profile,
            profiles,
            term,
            _tenure: tenure,
            subscribers: HashMap::default(),
            declarations,
            errands: Errands::default(),
            jobs: Default::default(),
            greetings: Default::default(),
            late_greetings: Vec::new(),
            open: Vec::new(),
            open_bytes: 0,
            flights: VecDeque::new(),
            meters: QueueMeters::new(queue),
            activity: Activity::new(clock::now().wall),
        }))
    }

    /// Leads for as long as it may, and then answers for the batches that still commit.
    async fn serve_term(&mut self, orders: &mut mpsc::Receiver<Order>) -> Deposed {
        let queue = self.queue.clone();
        let Err(deposed) = queue
            .group
            .while_leading(self.term, async { Err::<Infallible, _>(self.lead(orders).await) })
            .await;
        let land = async {
            while !self.flights.is_empty() {
                let flight = landing(&mut self.flights).await?;
                self.land(flight);
            }
            Ok::<(), Deposed>(())
        };
        _ = timeout(LAST_LANDINGS, land).await;
        deposed
    }

    /// Runs until a batch fails to commit.
    async fn lead(&mut self, orders: &mut mpsc::Receiver<Order>) -> Deposed {
        let stopping = self.node.stopping.clone();
        let mut stopping = pin!(stopping.cancelled().fuse());
        let mut alarm = Alarm::new();
        loop {
            let wake_at = self.turn().await;
            if let Some(at) = wake_at.filter(|at| *at > 0) {
                alarm.set(
                    at,
                    self.profile.policies.iter().any(|policy| !policy.throttles.is_empty()),
                );
            }
            tokio::select! {
                biased;
                Some(()) = changed(&mut self.profiles) => self.redefine(),
                landed = landing(&mut self.flights) => match landed {
                    Ok(flight) => self.land(flight),
                    Err(deposed) => return deposed,
                },
                done = self.errands.next() => self.finish_errand(done),
                Some(order) = orders.recv(), if self.has_room() => self.take(order),
                () = alarm.ring() => {}
                () = &mut stopping => self.jobs.0.clear(),
                () = tokio::task::yield_now(), if wake_at == Some(0) => {}
            }
            for _ in 0..ORDERS {
                let Some(order) = self.has_room().then(|| orders.try_recv().ok()).flatten() else {
                    break;
                };
                self.take(order);
            }
        }
    }

    /// Whether the open batch takes another request. While the log could take a batch, a small one
    /// goes ahead, so that the disk, this task and the clients all work at once instead of in turn.
    pub(super) fn has_room(&self) -> bool {
        let log_is_busy = self.flights.len() >= limits::BATCHES_IN_FLIGHT;
        self.open_bytes < if log_is_busy { limits::BATCH_BYTES } else { limits::EAGER_BATCH_BYTES }
    }

    /// Does what is due and proposes the open batch, if the log has room for another. Says when to
    /// come again, with 0 for at once.
    async fn turn(&mut self) -> Option<Micros> {
        let next_release = self.queue.read(|ledger| self.leader.release(ledger, clock::now()));
        self.deliver();
        let served = self.late_greetings.extract_if(.., |(id, _)| !self.leader.is_serving(*id));
        served.for_each(|(_, answer)| answer());
        self.admit_prepared();
        if self.flights.len() >= limits::BATCHES_IN_FLIGHT {
            self.start_errands();
            return next_release;
        }
        // A stopping node only finishes what it was asked: it starts no lease and ends none.
        let (active, now) = (!self.node.stopping.is_cancelled(), clock::now());
        let dispatched = Side::BOTH.map(|side| !self.leader.is_drawing(side));
        let recheck = self.node.config.scheduler.idle_timeout.as_micros() as Micros;
        let (batch, idle_for) = self.queue.read(|ledger| {
            if active {
                self.leader.step(ledger, now);
            }
            (self.leader.seal(ledger), self.leader.idle_for(ledger, recheck))
        });
        for side in Side::BOTH.into_iter().filter(|side| dispatched[*side as usize]) {
            for (id, answer) in self.greetings[side as usize].drain(..) {
                match self.leader.is_serving(id) {
                    true => self.late_greetings.push((id, answer)),
                    false if self.leader.is_drawing(side) => {
                        self.errands.after_draw[side as usize].push(answer);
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
        self.node.throttle_meters.take(self.leader.outputs());
        if let Some(batch) = batch {
            let tallies = std::mem::take(&mut self.leader.outputs().counters);
            let applied = self
                .queue
                .group
                .propose(self.term, batch::encode(self.term, self.node.format(), &batch))
                .await;
            let applied = applied
                .map(|index| index?.map(drop).ok_or_else(|| deposed("a batch was dropped")))
                .boxed();
            self.flights.push_back(Flight { applied, answers, tallies });
        } else if let Some(last) = self.flights.back_mut() {
            last.answers.extend(answers);
        } else {
            answers.into_iter().for_each(|answer| answer());
        }
        self.start_errands();
        if is_large {
            // Raft's task takes it to the disk before the next is put together.
            tokio::task::yield_now().await;
        }

        let idle_for =
            if self.errands.has_prepared() { Some(0) } else { idle_for.filter(|_| active) };
        let wake_at = idle_for.map(|wait| if wait == 0 { 0 } else { now.mono + wait });
        wake_at.into_iter().chain(self.declarations.next_end()).min()
    }

    /// Follows up on a batch that has committed.
    fn land(&mut self, flight: Flight) {
        self.queue.at_rest.store(false, Relaxed);
        self.queue.read(|ledger| self.leader.committed(ledger, clock::now()));
        self.deliver();
        self.meters.committed(flight.tallies);
        self.activity.committed(flight.tallies);
        flight.answers.into_iter().for_each(|answer| answer());
    }

    /// Hands released messages to their consumers' connections.
    fn deliver(&mut self) {
        let mut deliveries = std::mem::take(&mut self.leader.outputs().deliveries);
        self.meters.delivered(&deliveries);
        self.activity.delivered(&deliveries, clock::mono);
        deliveries.sort_by_key(|delivery| std::cmp::Reverse(delivery.lease.holder));
        while let Some(consumer) = deliveries.last().map(|delivery| delivery.lease.holder) {
            let theirs =
                match deliveries.partition_point(|delivery| delivery.lease.holder != consumer) {
                    0 => std::mem::take(&mut deliveries),
                    first => deliveries.split_off(first),
                };
            if let Some(outbox) = self.subscribers.get(&consumer) {
                outbox.deliver(self.queue.clone(), consumer, theirs);
            }
        }
    }

    /// Takes on a new profile, if there is one, so that no later order is served under the old.
    pub(super) fn refresh_profile(&mut self) {
        if self.profiles.has_changed().unwrap_or(false) {
            self.redefine();
        }
    }

    fn redefine(&mut self) {
        self.profile = self.profiles.borrow_and_update().clone();
        let now = clock::now();
        self.queue.read(|ledger| {
            for (side, policy) in Side::BOTH.into_iter().zip(&self.profile.policies) {
                self.leader.set_policy(ledger, side, policy.clone(), now);
            }
        });
        self.declarations.follow(&self.profile.definition, now.mono);
    }
}

async fn changed(profiles: &mut watch::Receiver<Arc<Profile>>) -> Option<()> {
    profiles.changed().await.ok()
}

/// Takes out the oldest batch in flight once it has committed. If it fails, so do those behind it,
/// which were built on it. Cancel-safe.
async fn landing(flights: &mut VecDeque<Flight>) -> Result<Flight, Deposed> {
    let applied = poll_fn(|cx| {
        flights.front_mut().map_or(Poll::Pending, |flight| flight.applied.poll_unpin(cx))
    });
    applied.await.inspect_err(|_| flights.clear())?;
    flights.pop_front().ok_or_else(|| deposed("a batch was dropped"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_batch_leaves_nothing_to_wait_for() {
        let mut flights = VecDeque::from([Ok(()), Err(deposed("lost")), Ok(())].map(|outcome| {
            let applied = std::future::ready(outcome).boxed();
            Flight { applied, answers: Vec::new(), tallies: Default::default() }
        }));
        assert!(landing(&mut flights).await.is_ok());
        assert_eq!(flights.len(), 2);
        assert!(landing(&mut flights).await.is_err());
        assert!(flights.is_empty());
    }
}
