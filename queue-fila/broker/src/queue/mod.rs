//! One queue on this node: its Raft group, and the inbox of the task that leads it.

mod activity;
mod contents;
mod history;
mod machine;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use felix_fila_admission::Permit;
use felix_fila_wire::fila::{self as wire, Code, WireError, admin::Totals};
use felix_fila_wire::topic::Run;
use fila_core::{
    Action, Body, Bulk, ConsumerId, Ledger, Obstacle, Progress, Report, Seq, Side, Steer, Token,
    Unsteerable,
};
use fila_replication::{Deposed, Group, Storage};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    activity::{Activity, Share, Shares},
    contents::portion,
    history::{History, add_readings},
    machine::QueueMachine,
};
use crate::{
    format::content::Content,
    metrics::Waiting,
    outbox::{Outbox, Reply},
    queue_config::QueueConfig,
    schedules::Edit,
};

pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) number: u64,
    pub(crate) group: Group<QueueMachine>,
    inbox: mpsc::Sender<Box<Input>>,
    config: watch::Sender<Arc<QueueConfig>>,
    /// Its gauges are all zero, and its leader has done nothing since they were set.
    pub(crate) at_rest: AtomicBool,
    /// What it has been like since this node last took over.
    pub(crate) history: Mutex<History>,
    pub(crate) stop: CancellationToken,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// Its inputs are boxed, since even an empty channel keeps room for 32.
pub(crate) type Inbox = mpsc::Receiver<Box<Input>>;

/// What a queue's leader is asked to do. Inputs from one sender are taken in order.
pub(crate) enum Input {
    Enqueue(wire::Enqueue, Ticket, Reply),
    Consume(Side, Box<wire::Consume>, Reply),
    Cancel(ConsumerId, Vec<Token>, Reply),
    /// The permit covers the results until they are on disk.
    Settle(Side, Vec<wire::Settlement>, Permit, Reply),
    /// A connection has closed. With a fault it was expelled, and its leases return at once.
    Disconnect(Outbox, Option<WireError>),
    /// A delivery was never sent, because its message was gone by then or could not be read.
    Unsent(Seq, Token, Action<Content>),
    Report(Side, oneshot::Sender<Report>),
    Activity(Side, oneshot::Sender<(Totals, Shares)>),
    /// Brings its gauges up to date.
    Measure(Waiting),
    /// Answered once it has begun, with where its count will come.
    Bulk(Bulk, oneshot::Sender<oneshot::Receiver<u64>>),
    Steer(Seq, Steering),
    Obstacles(Seq, oneshot::Sender<Vec<Obstacle>>),
    /// Answered once it is on disk, with the message that it made, if any.
    Schedule(Arc<str>, Edit, ScheduleAnswer),
    /// The permit covers its records until they are on disk.
    Feed(Box<Feed>, Permit),
}

/// A page of a topic for one of the queue's bindings.
pub(crate) struct Feed {
    pub(crate) binding: u64,
    /// The binding's progress once it has all of them.
    pub(crate) after: Progress,
    pub(crate) runs: Vec<Run>,
    /// Gets how many records the queue took, once they are on disk.
    pub(crate) answer: oneshot::Sender<usize>,
}

pub(crate) type ScheduleAnswer = oneshot::Sender<Result<Option<Seq>, WireError>>;

/// What is asked of one job.
pub(crate) struct Steering {
    pub(crate) steer: Steer,
    /// It is dropped once the job has ended, or the queue's leader changes.
    pub(crate) watch: Option<oneshot::Sender<()>>,
    /// Sent once that is on disk.
    pub(crate) answer: oneshot::Sender<Result<(), Unsteerable>>,
}

/// What comes with an enqueue request from its connection.
#[derive(Default)]
pub(crate) struct Ticket {
    /// Covers the messages until they are on disk.
    pub(crate) permit: Permit,
    /// Tells the connection from others.
    pub(crate) connection: u64,
    /// Its part of the node's room for requests that wait for hooks, and a sender that the
    /// connection may wait on. Both are dropped once it is prepared.
    pub(crate) _hook_room: Option<(Permit, oneshot::Sender<()>)>,
}

impl Input {
    pub(crate) fn refuse(self, fault: WireError) {
        if let Self::Enqueue(.., reply)
        | Self::Consume(.., reply)
        | Self::Cancel(.., reply)
        | Self::Settle(.., reply) = self
        {
            reply.fail(fault);
        }
    }
}

impl Queue {
    /// Spawns the task that `drive` makes of the queue and its inbox. That must end once the queue
    /// is stopped.
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        group: Group<QueueMachine>,
        config: QueueConfig,
        capacity: usize,
        drive: impl FnOnce(Arc<Self>, Inbox) -> F,
    ) -> Arc<Self> {
        let (inbox, inputs) = mpsc::channel(capacity);
        let queue = Arc::new(Self {
            name: config.definition.name.clone(),
            number: config.definition.number,
            group,
            inbox,
            config: watch::Sender::new(Arc::new(config)),
            at_rest: AtomicBool::new(false),
            history: Mutex::default(),
            stop: CancellationToken::new(),
            task: Mutex::default(),
        });
        *queue.task.lock() = Some(tokio::spawn(drive(queue.clone(), inputs)));
        queue
    }

    /// The name of one side.
    pub(crate) fn name_of(&self, side: Side) -> String {
        self.config.borrow().definition.name_of(side)
    }

    pub(crate) fn id(&self, seq: Seq) -> wire::MessageId {
        wire::MessageId { queue: self.number, seq }
    }

    pub(crate) fn config(&self) -> Arc<QueueConfig> {
        self.config.borrow().clone()
    }

    pub(crate) fn watch_config(&self) -> watch::Receiver<Arc<QueueConfig>> {
        self.config.subscribe()
    }

    /// Changes its settings for every input sent from now on.
    pub(crate) fn reconfigure(&self, config: QueueConfig) {
        self.config.send_replace(Arc::new(config));
    }

    /// Looks at what has been applied. The queue waits meanwhile.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        self.group.read(|machine| look(&machine.ledger))
    }

    /// The contents of some messages, or `None` for one that no longer exists or is being healed.
    /// Blocks on the disk.
    pub(crate) fn contents(
        &self,
        storage: &Storage,
        bodies: &[(Seq, Body)],
    ) -> io::Result<Vec<Option<Content>>> {
        contents::read(storage, self.number, bodies, |id| self.read(|it| machine::blob(it, id)))
    }

    /// The same on a thread that may block, and once more after healing if any is missing.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        storage: &Storage,
        mut bodies: Vec<(Seq, Body)>,
    ) -> io::Result<Vec<Option<Content>>> {
        let read = async |bodies: Vec<(Seq, Body)>| {
            let (queue, source) = (self.clone(), storage.clone());
            storage.executor.spawn(move || queue.contents(&source, &bodies)).await?
        };
        let contents = read(bodies.clone()).await?;
        let current = |id| self.read(|ledger| machine::blob(ledger, id));
        let mut missing = bodies.iter().zip(&contents).filter(|(_, content)| content.is_none());
        if !missing.any(|((id, _), _)| current(*id).is_some()) {
            return Ok(contents);
        }
        // Healing may put a message in another place.
        storage.wait_for_healing().await;
        bodies.iter_mut().for_each(|(id, body)| *body = current(*id).unwrap_or(*body));
        read(bodies).await
    }

    /// Hands an input to the leader, waiting while its inbox is full. If the queue has stopped, the
    /// input is dropped, which tells whoever waits for its answer.
    pub(crate) async fn send(&self, input: Input) {
        _ = self.inbox.send(Box::new(input)).await;
    }

    pub(crate) async fn report(&self, side: Side) -> Result<Report, WireError> {
        self.ask(|answer| Input::Report(side, answer)).await
    }

    /// What the leader has done in its term, and whom it has lately delivered for.
    pub(crate) async fn activity(&self, side: Side) -> Result<(Totals, Shares), WireError> {
        self.ask(|answer| Input::Activity(side, answer)).await
    }

    /// Has the leader set its gauges, unless they cannot have changed or its inbox is full.
    pub(crate) fn measure(&self, waiting: &Waiting) {
        if !self.at_rest.load(Ordering::Relaxed) {
            _ = self.inbox.try_send(Box::new(Input::Measure(waiting.clone())));
        }
    }

    /// Runs a purge or redrive, and gives the number of messages once they are all on disk.
    pub(crate) async fn bulk(&self, bulk: Bulk) -> Result<u64, WireError> {
        let _hold = self.group.hold_lead().map_err(Deposed::refusal)?;
        let begun = self.ask(|answer| Input::Bulk(bulk, answer)).await;
        let count = begun.map_err(|fault| WireError::refused(fault.code, fault.message))?;
        count.await.map_err(|_| self.interrupted())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Stops its task, and waits for that.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            _ = task.await;
        }
    }

    /// Hands an input to the leader, and waits for its answer.
    pub(crate) async fn ask<T>(
        &self,
        input: impl FnOnce(oneshot::Sender<T>) -> Input,
    ) -> Result<T, WireError> {
        let (answer, answered) = oneshot::channel();
        self.send(input(answer)).await;
        answered.await.map_err(|_| self.interrupted())
    }

    fn interrupted(&self) -> WireError {
        let message = format!("queue \"{}\" stopped before it was done", self.name);
        WireError::unknown(Code::UNAVAILABLE, message)
    }
}
