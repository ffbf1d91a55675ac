//! One connection's requests: checking each, and handing it to whoever answers it.

use std::{pin::pin, sync::Arc};

use felix_fila_admission::Permit;
use felix_fila_auth::Session as Caller;
use felix_fila_wire::fila::{Code, Request, Response, WireError, admin::Call};
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    access::{Operation, owner},
    admin::{self, Admin},
    backup::Backups,
    budgets::ConnectionBudget,
    levels, limits,
    outbox::Reply,
    routing::Router,
    stream_access,
};

/// Requests for one queue take effect in the order in which they are submitted.
pub struct Session {
    caller: Caller,
    router: Router,
    admin: Arc<Admin>,
    backups: Arc<Backups>,
    /// Room for answers that have not been taken.
    room: Arc<Semaphore>,
    calls: JoinSet<()>,
    /// Ends the calls that wait for jobs.
    closed: CancellationToken,
}

impl Session {
    pub(crate) fn new(
        caller: Caller,
        router: Router,
        admin: Arc<Admin>,
        backups: Arc<Backups>,
    ) -> Self {
        let room = Arc::new(Semaphore::new(limits::ANSWER_UNITS as usize));
        Self {
            caller,
            router,
            admin,
            backups,
            room,
            calls: JoinSet::new(),
            closed: CancellationToken::new(),
        }
    }

    /// Where its enqueues get their permits.
    pub fn budget(&self) -> ConnectionBudget {
        self.router.budget()
    }

    /// Has the client told where the leaders of its queues are, by their `external` addresses or not.
    pub fn send_leader_hints(&mut self, external: bool) {
        self.router.send_leader_hints(external);
    }

    /// Awaits `future`, such as the next request. Meanwhile it ends the consumers that the caller's
    /// key stops allowing.
    pub async fn idle<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            tokio::select! {
                biased;
                () = self.caller.changed() => self.expel_denied().await,
                output = &mut future => return output,
            }
        }
    }

    /// Takes a request, whose response will have `id`. It waits while too many responses have not
    /// been taken, or the queue's inbox is full. If this is cancelled, the request is answered as of
    /// unknown outcome or not at all.
    pub async fn submit(&mut self, id: u64, request: Request, permit: Permit) {
        let room = self.room.clone().acquire_many_owned(answer_units(&request));
        let room = self.idle(room).await.ok();
        let reply = self.router.outbox().reply(id, room);
        match self.check(&request) {
            Ok(()) => self.dispatch(request, permit, reply).await,
            Err(fault) => reply.fail(fault),
        }
    }

    /// Tells its queues that the connection is gone, and waits for the calls under way.
    pub async fn close(mut self) {
        self.expel_denied().await;
        self.closed.cancel();
        let outbox = self.router.outbox().clone();
        self.router.close().await;
        outbox.wait_for(self.calls).await;
    }

    fn check(&self, request: &Request) -> Result<(), WireError> {
        if *request != Request::Ping {
            self.admin.definitions.meta.check_fresh()?;
        }
        Operation::of_request(request).check(&self.caller)?;
        if let Request::Enqueue(enqueue) = request {
            let sizes = enqueue.messages.iter().try_for_each(|one| one.headers.check_size());
            sizes.map_err(|why| WireError::invalid(why.to_string()))?;
        }
        let meta = &self.admin.definitions.meta;
        if let Request::Settle { queue, settlements } = request {
            Operation::check_corrections(&self.caller, meta, queue, settlements)?;
        }
        levels::check(request, meta.level())
    }

    async fn dispatch(&mut self, request: Request, permit: Permit, mut reply: Reply) {
        match request {
            Request::Hello(_) => {
                reply.fail(WireError::refused(Code::MALFORMED, "the handshake is already done"));
            }
            // Its parts need room of their own, which several backups could all wait for.
            Request::Backup if !self.calls.is_empty() => {
                reply.fail(WireError::invalid("a backup needs a connection of its own"));
            }
            Request::Backup => {
                self.caller.audit("backup", "*");
                let backups = self.backups.clone();
                self.calls.spawn(async move { backups.stream(reply).await });
            }
            Request::Admin(json) => {
                while self.calls.try_join_next().is_some() {}
                let (admin, caller) = (self.admin.clone(), self.caller.clone());
                let closed = self.closed.clone();
                self.calls.spawn(async move {
                    let answer = async {
                        let call = admin::parse(&json)?;
                        if !matches!(call, Call::WaitJob { .. }) {
                            return admin.answer(&caller, call).await;
                        }
                        // Waits have a bound of their own, and must hold up no other request.
                        reply.give_up_room();
                        let wait = closed.run_until_cancelled(admin.answer(&caller, call)).await;
                        wait.unwrap_or_else(|| Err(fila_replication::stopping()))
                    };
                    match answer.await {
                        Ok((json, room)) => reply.send_in(Response::Answer(json), room),
                        Err(fault) => reply.fail(fault),
                    }
                });
            }
            Request::Enqueue(mut enqueue) => {
                enqueue.owner = owner(&self.caller, &self.admin.definitions.meta);
                self.router.route(Request::Enqueue(enqueue), permit, reply).await;
            }
            Request::Publish(mut publish) => {
                let meta = &self.admin.definitions.meta;
                match stream_access::check_publish(&self.caller, meta, &mut publish).await {
                    Ok(()) => self.router.route(Request::Publish(publish), permit, reply).await,
                    Err(fault) => reply.fail(fault),
                }
            }
            Request::Read(read) => {
                let (caller, meta) = (self.caller.clone(), self.admin.definitions.meta.clone());
                let (known, again) =
                    (stream_access::learn_of(&meta, &read.topic).await, read.clone());
                let check = move || meta.read(|it| stream_access::check_read(&caller, it, &again));
                if let Err(fault) = known.and_then(|()| check()) {
                    return reply.fail(fault);
                }
                reply.recheck(check);
                self.router.route(Request::Read(read), permit, reply).await;
            }
            request => self.router.route(request, permit, reply).await,
        }
    }

    async fn expel_denied(&mut self) {
        self.router.expel(|queue| Operation::consuming(queue).check(&self.caller).err()).await;
    }
}

/// How much room the answer to `request` may need.
fn answer_units(request: &Request) -> u32 {
    let results = match request {
        Request::Enqueue(enqueue) => enqueue.messages.len(),
        Request::Publish(publish) => publish.appends.len(),
        Request::Settle { settlements, .. } => settlements.len(),
        Request::Consume(consume) => consume.held.len() / 4,
        Request::Cancel { keep, .. } => keep.len() / 4,
        Request::Admin(_) => return limits::ADMIN_UNITS,
        Request::Hello(_) | Request::Ping | Request::Backup | Request::Read(_) => 0,
    };
    1 + results as u32 / 16
}
