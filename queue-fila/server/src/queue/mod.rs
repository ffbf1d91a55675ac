//! One queue on this node: its Raft group, and the task that leads it.

mod activity;
mod alarm;
mod contents;
mod declarations;
mod driver;
mod errands;
mod hooks;
mod intake;
mod machine;
mod profile;
mod requests;
pub(crate) mod translate;
mod turns;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use felix_fila_wire::fila::{self as wire, Code, Fault, admin::Totals};
use fila_core::{Bulk, ConsumerId, Ledger, Report, Seq, Side, Token};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    activity::Shares,
    contents::portion,
    declarations::declare,
    hooks::Hook,
    intake::{Ticket, check_attributes},
    machine::QueueMachine,
    profile::{Profile, lua_limits},
};
use crate::{
    meters::Waiting,
    node::Node,
    raft::{Deposed, Group},
    session::{Outbox, Reply},
};

pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) number: u64,
    pub(crate) group: Group<QueueMachine>,
    inbox: mpsc::Sender<Order>,
    profile: watch::Sender<Arc<Profile>>,
    /// Its gauges are all zero, and its leader has done nothing since they were set.
    at_rest: AtomicBool,
    stop: CancellationToken,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// What a queue's leader is asked to do. Orders from one sender are taken in order.
pub(crate) enum Order {
    Enqueue(wire::Enqueue, Ticket, Reply),
    Consume(Side, Box<wire::Consume>, Reply),
    Cancel(ConsumerId, Vec<Token>, Reply),
    Settle(Side, Vec<wire::Settlement>, Reply),
    /// A connection has closed. With a fault it was expelled, and its leases return at once.
    Disconnect(Outbox, Option<Fault>),
    /// A delivery was never sent, because its message was gone by then.
    Unsent(Seq, Token),
    Report(Side, oneshot::Sender<Report>),
    Activity(Side, oneshot::Sender<(Totals, Shares)>),
    /// Brings its gauges up to date.
    Measure(Waiting),
    /// Answered once it has begun, with where its count will come.
    Bulk(Bulk, oneshot::Sender<oneshot::Receiver<u64>>),
}

impl Order {
    fn refuse(self, fault: Fault) {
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
    pub(crate) fn start(
        node: Arc<Node>,
        group: Group<QueueMachine>,
        profile: Profile,
    ) -> Arc<Self> {
        let (inbox, orders) = mpsc::channel(node.config.scheduler.command_channel_capacity);
        let queue = Arc::new(Self {
            name: profile.definition.name.clone(),
            number: profile.definition.number,
            group,
            inbox,
            profile: watch::Sender::new(Arc::new(profile)),
            at_rest: AtomicBool::new(false),
            stop: CancellationToken::new(),
            task: Mutex::default(),
        });
        *queue.task.lock() = Some(tokio::spawn(driver::run(node, queue.clone(), orders)));
        queue
    }

    /// The name of one side.
    pub(crate) fn name_of(&self, side: Side) -> String {
        self.profile.borrow().definition.name_of(side)
    }

    pub(crate) fn id(&self, seq: Seq) -> wire::MessageId {
        wire::MessageId { queue: self.number, seq }
    }

    pub(crate) fn profile(&self) -> Arc<Profile> {
        self.profile.borrow().clone()
    }

    /// Changes its settings for every order sent from now on.
    pub(crate) fn redefine(&self, profile: Profile) {
        self.profile.send_replace(Arc::new(profile));
    }

    /// Looks at what has been applied. The queue waits meanwhile.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.group.replica().lock().machine.ledger)
    }

    /// Hands an order to the leader, waiting while its inbox is full. If the queue has stopped, the
    /// order is dropped, which tells whoever waits for its answer.
    pub(crate) async fn send(&self, order: Order) {
        _ = self.inbox.send(order).await;
    }

    pub(crate) async fn report(&self, side: Side) -> Result<Report, Fault> {
        self.ask(|answer| Order::Report(side, answer)).await
    }

    /// What the leader has done in its term, and whom it has lately delivered for.
    pub(crate) async fn activity(&self, side: Side) -> Result<(Totals, Shares), Fault> {
        self.ask(|answer| Order::Activity(side, answer)).await
    }

    /// Has the leader set its gauges, unless they cannot have changed or its inbox is full.
    pub(crate) fn measure(&self, waiting: &Waiting) {
        if !self.at_rest.load(Ordering::Relaxed) {
            _ = self.inbox.try_send(Order::Measure(waiting.clone()));
        }
    }

    /// Runs a purge or redrive, and gives the number of messages once they are all on disk.
    pub(crate) async fn bulk(&self, bulk: Bulk) -> Result<u64, Fault> {
        let _hold = self.group.hold_lead().map_err(Deposed::refusal)?;
        let begun = self.ask(|answer| Order::Bulk(bulk, answer)).await;
        let count = begun.map_err(|fault| Fault::refused(fault.code, fault.message))?;
        count.await.map_err(|_| self.interrupted())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Stops the leader and the group, and waits for both.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            _ = task.await;
        }
        self.group.stop().await;
    }

    async fn ask<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Result<T, Fault> {
        let (answer, answered) = oneshot::channel();
        self.send(order(answer)).await;
        answered.await.map_err(|_| self.interrupted())
    }

    fn interrupted(&self) -> Fault {
        let message = format!("queue \"{}\" stopped before it was done", self.name);
        Fault::unknown(Code::UNAVAILABLE, message)
    }
}
