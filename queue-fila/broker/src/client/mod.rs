//! The operations, one call at a time, for a caller that has no connection of its own.

mod brokers;
mod queues;
mod topics;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use felix_fila_admission::Room;
use felix_fila_auth::{Kind, Session as Caller};
use felix_fila_wire::fila::{
    Accepted, Code, Enqueue, LeaseKind, NewMessage, Settled, Settlement, WireError, admin::Call,
};
use serde::de::DeserializeOwned;

pub use self::queues::Listing;
use crate::{
    access::{Operation, owner},
    admin::{self, Admin},
    levels,
    routing::{Pool, Take, Taken},
};

/// Each call checks its caller's grant, and waits out an election. It may be cancelled, and then may
/// or may not take effect.
#[derive(Clone)]
pub struct Client {
    caller: Caller,
    pool: Arc<Pool>,
    admin: Arc<Admin>,
}

impl Client {
    pub(crate) fn new(caller: Caller, pool: Arc<Pool>, admin: Arc<Admin>) -> Self {
        Self { caller, pool, admin }
    }

    fn level(&self) -> u32 {
        self.admin.definitions.meta.level()
    }

    /// Adds messages, and says what became of each once they are on disk.
    pub async fn enqueue(
        &self,
        queue: &str,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Accepted, WireError>>, WireError> {
        Operation::using(Kind::Produce, queue).check(&self.caller)?;
        levels::check_messages(&messages, self.level())?;
        let owner = owner(&self.caller, &self.admin.definitions.meta);
        self.pool
            .enqueue(Enqueue { queue: queue.into(), owner, messages, ..Enqueue::default() })
            .await
    }

    /// Leases the first messages that can be delivered, or none once the wait is over. Cancelling
    /// it costs no message an attempt.
    pub async fn take(&self, mut take: Take<'_>) -> Result<Taken, WireError> {
        if self.level() < 2 {
            take.kind = LeaseKind::Detached;
        }
        let place = (!take.wait.is_zero()).then(|| self.admin.budgets.polls.try_acquire());
        let may_not_wait = matches!(place, Some(Err(_)));
        if may_not_wait {
            take.wait = Duration::ZERO;
        }
        let loss_of_grant = async {
            let mut caller = self.caller.clone();
            loop {
                Operation::consuming(take.queue).check(&caller)?;
                caller.changed().await;
            }
        };
        tokio::select! {
            biased;
            denied = loss_of_grant => denied,
            taken = self.pool.take(take, self.caller.peer().ip()) => match taken? {
                taken if taken.deliveries.is_empty() && may_not_wait => Err(WireError::refused(
                    Code::LIMIT,
                    "as many polls are waiting as the server has memory for",
                )),
                taken => Ok(taken),
            },
        }
    }

    /// Acts on leases, whichever node gave them out.
    pub async fn settle(
        &self,
        queue: &str,
        mut settlements: Vec<Settlement>,
    ) -> Result<Vec<Settled>, WireError> {
        Operation::settling(queue).check(&self.caller)?;
        let meta = &self.admin.definitions.meta;
        Operation::check_corrections(&self.caller, meta, queue, &settlements)?;
        settlements.iter_mut().try_for_each(|one| levels::fit(&mut one.action, self.level()))?;
        self.pool.settle(queue, settlements).await
    }

    /// The result of an admin call.
    pub async fn admin<T: DeserializeOwned>(&self, call: &Call) -> Result<T, WireError> {
        serde_json::from_slice(&self.admin_json(call.clone()).await?.0).map_err(admin::internal)
    }

    /// The same as JSON, and the room that it holds in memory.
    pub async fn admin_json(&self, call: Call) -> Result<(Bytes, Room), WireError> {
        // These may wait for room or for a job, and are not audited.
        if admin::is_page(&call) || matches!(call, Call::GetJob { .. } | Call::WaitJob { .. }) {
            return self.pool.retry(|| self.admin.answer(&self.caller, call.clone())).await;
        }
        self.to_the_end(move |Self { caller, admin, .. }| {
            let call = call.clone();
            async move { admin.answer(&caller, call).await }
        })
        .await
    }

    /// Retries `attempt` through an election. Once begun it goes on without its caller, so that
    /// whatever takes effect is audited.
    async fn to_the_end<T: Send + 'static, F: Future<Output = Result<T, WireError>> + Send>(
        &self,
        mut attempt: impl FnMut(Self) -> F + Send + 'static,
    ) -> Result<T, WireError> {
        let client = self.clone();
        self.pool.detach(async move { client.pool.retry(|| attempt(client.clone())).await }).await?
    }
}
