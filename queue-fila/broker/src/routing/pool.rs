//! One request at a time, for callers that have no connection of their own.
//!
//! Each borrows a router. Routers are kept for reuse, since they hold connections to other nodes.

use std::{sync::Arc, time::Duration};

use felix_fila_admission::Permit;
use felix_fila_backoff::Backoff;
use felix_fila_wire::fila::{
    Accepted, Code, Enqueue, NewMessage, Outcome, Request, Response, Settled, Settlement,
    WireError, limits as wire,
};
use felix_fila_wire::topic::{Append, Appended, Page, Publish, Read};
use fila_replication::{HEARTBEAT, stopping};
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    responses::Responses,
    router::{Router, Routing},
};
use crate::{budgets::NODES, limits};

/// How long a stopping node lets its tasks return the leases that never reached a client.
const LAST_RETURNS: Duration = Duration::from_secs(1);

/// Every call may be cancelled, and then may or may not take effect.
pub(crate) struct Pool {
    pub(crate) routing: Arc<Routing>,
    #[expect(clippy::vec_box, reason = "each is lent to futures, which would be as large")]
    idle: Mutex<Vec<Box<Channel>>>,
    tasks: TaskTracker,
    /// Places for the tasks that may outlast their callers.
    places: Arc<Semaphore>,
    closed: CancellationToken,
}

/// A router and its responses.
pub(super) struct Channel {
    router: Router,
    pub(super) responses: Responses,
    last_id: u64,
}

impl Channel {
    /// Sends a request, and gives the id that its answer will have.
    pub(super) async fn send(&mut self, request: Request, permit: Permit) -> u64 {
        self.last_id += 1;
        let reply = self.router.outbox().reply(self.last_id, None);
        self.router.route(request, permit, reply).await;
        self.last_id
    }

    /// Sends a request and waits for its answer. Other responses are passed over.
    pub(super) async fn ask(&mut self, request: Request, permit: Permit) -> Response {
        let id = self.send(request, permit).await;
        self.responses.answer_to(id).await.unwrap_or_else(|| Response::Error(misanswered()))
    }

    pub(super) async fn close(self) {
        Box::pin(self.router.close()).await;
    }
}

impl Pool {
    pub(crate) fn new(routing: Routing) -> Arc<Self> {
        let (idle, tasks, closed) = Default::default();
        let places = Arc::new(Semaphore::new(limits::DETACHED_CALLS));
        Arc::new(Self { routing: Arc::new(routing), idle, tasks, places, closed })
    }

    /// Ends its connections and its tasks.
    pub(crate) async fn close(&self) {
        self.tasks.close();
        _ = timeout(LAST_RETURNS, self.tasks.wait()).await;
        self.closed.cancel();
        self.tasks.wait().await;
        self.idle.lock().clear();
    }

    /// Adds messages, and says what became of each once they are on disk.
    pub(crate) async fn enqueue(
        self: &Arc<Self>,
        enqueue: Enqueue,
    ) -> Result<Vec<Result<Accepted, WireError>>, WireError> {
        let (count, sizes) = (enqueue.messages.len(), enqueue.messages.iter());
        let bytes = sizes.map(NewMessage::size_bound).sum();
        check_batch(count, bytes)?;
        let attempt = || async {
            let permit = self.routing.budgets.enqueue(bytes, count).await?;
            self.ask(Request::Enqueue(enqueue.clone()), permit).await
        };
        match self.retry(attempt).await? {
            Response::Enqueued(results) => Ok(results),
            _ => Err(misanswered()),
        }
    }

    /// Adds records to a topic, and says what became of each append once they are on disk.
    pub(crate) async fn publish(
        &self,
        publish: Publish,
    ) -> Result<Vec<Result<Appended, WireError>>, WireError> {
        let (count, bytes) =
            (publish.appends.len(), publish.appends.iter().map(Append::size_bound).sum());
        check_batch(count, bytes)?;
        let attempt = || async {
            let permit = self.routing.budgets.enqueue(bytes, count).await?;
            self.ask(Request::Publish(publish.clone()), permit).await
        };
        match self.retry(attempt).await? {
            Response::Published(results) => Ok(results),
            _ => Err(misanswered()),
        }
    }

    /// Reads a page of a topic.
    pub(crate) async fn read(&self, read: Read) -> Result<Page, WireError> {
        // It changes nothing, so it is safe to repeat whatever became of it.
        let refused = |fault: WireError| WireError::refused(fault.code, fault.message);
        let ask =
            || self.ask(Request::Read(read.clone().into()), Permit::default()).map_err(refused);
        match self.retry(ask).await? {
            Response::Page(page) => Ok(page),
            _ => Err(misanswered()),
        }
    }

    /// Acts on leases, whichever node gave them out.
    pub(crate) async fn settle(
        self: &Arc<Self>,
        queue: &str,
        settlements: Vec<Settlement>,
    ) -> Result<Vec<Settled>, WireError> {
        check_batch(
            settlements.len(),
            settlements.iter().map(|one| one.action.size_bound()).sum(),
        )?;
        let request = Request::Settle { queue: queue.into(), settlements };
        match self.retry(|| self.ask(request.clone(), Permit::default())).await? {
            Response::Settled(results) => Ok(results),
            _ => Err(misanswered()),
        }
    }

    /// Makes `attempt` again while it is refused for want of a leader, until that takes too long.
    pub(crate) async fn retry<T, F: Future<Output = Result<T, WireError>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, WireError> {
        self.retry_until(Instant::now(), attempt).await
    }

    /// As [`retry`](Self::retry), and at least until `earliest`.
    pub(super) async fn retry_until<T, F: Future<Output = Result<T, WireError>>>(
        &self,
        earliest: Instant,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, WireError> {
        let backoff = Backoff { first: HEARTBEAT / 32, longest: HEARTBEAT };
        let (meta, mut deadline, mut failures) = (&self.routing.definitions.meta, None, 0);
        loop {
            meta.check_fresh()?;
            let fault = match attempt().await {
                Err(fault) if fault.code == Code::UNAVAILABLE => fault,
                outcome => return outcome,
            };
            let now = Instant::now();
            let deadline = *deadline.get_or_insert(earliest.max(now + limits::ELECTION));
            if fault.outcome == Outcome::Unknown || now > deadline {
                return Err(fault);
            }
            failures += 1;
            let pause = sleep(backoff.delay(failures));
            meta.shutdown.run_until_cancelled(pause).await.ok_or_else(stopping)?;
        }
    }

    /// Runs `task` once there is a place for it, and from then on even if this is cancelled.
    pub(crate) async fn detach<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, WireError> {
        let (place, (done, result)) =
            (self.places.clone().acquire_owned().await, oneshot::channel());
        self.spawn(async move {
            _ = done.send(task.await);
            drop(place);
        });
        result
            .await
            .map_err(|_| WireError::unknown(Code::UNAVAILABLE, "the server stopped meanwhile"))
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// An idle channel, or a new one. Dropping one ends its connections to other nodes.
    pub(super) fn borrow(&self) -> Result<Box<Channel>, WireError> {
        if self.routing.storage.shutdown.is_cancelled() {
            return Err(stopping());
        }
        let idle = self.idle.lock().pop();
        Ok(idle.unwrap_or_else(|| {
            let (router, responses) = self.routing.open(Some(NODES));
            Box::new(Channel { router, responses, last_id: 0 })
        }))
    }

    /// Keeps a channel whose requests have all been answered.
    pub(super) fn put_back(&self, channel: Box<Channel>) {
        let mut idle = self.idle.lock();
        if idle.len() < limits::IDLE_ROUTERS && !self.tasks.is_closed() {
            idle.push(channel);
        } else {
            self.spawn(channel.close());
        }
    }

    async fn ask(&self, request: Request, permit: Permit) -> Result<Response, WireError> {
        let mut channel = self.borrow()?;
        let response = channel.ask(request, permit).await;
        self.put_back(channel);
        match response {
            Response::Error(fault) => Err(fault),
            response => Ok(response),
        }
    }
}

/// Refuses a batch that could not be passed on to another node.
fn check_batch(count: usize, bytes: usize) -> Result<(), WireError> {
    let most = wire::FRAME_BYTES as u64 - 1024;
    wire::check_range("the batch's size", Some(count as u64), 0, wire::BATCH as u64)
        .and(wire::check_range("the batch's size in bytes", Some(bytes as u64), 0, most))
        .map_err(WireError::invalid)
}

fn misanswered() -> WireError {
    WireError::unknown(Code::STORAGE, "the answer does not fit the request")
}
