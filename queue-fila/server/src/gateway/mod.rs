//! The operations of the binary protocol, for a caller that has no connection of its own.
//!
//! A gateway checks its caller's grants, and then speaks that protocol to the node that leads the
//! queue: through a socket to another node, or through memory to this one. So there is one path
//! into a queue, with one admission.

mod line;
mod lines;
mod registry;
mod take;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_admission::Permit;
use felix_fila_auth::Session;
use felix_fila_wire::fila::{
    Accepted, Action, Code, Enqueue, Fault, NewMessage, Outcome, Request, Response, Settled,
    Settlement, admin::Call, limits as wire,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

pub(crate) use self::{lines::Lines, registry::Listing, take::Take};
use crate::{
    access::{self, Operation},
    admin, limits,
    mesh::PULSE,
    node::{self, Node},
};

/// One caller's way into a node. Every call may be cancelled, and then may or may not take effect.
#[derive(Clone)]
pub(crate) struct Gateway {
    node: Arc<Node>,
    caller: Session,
}

/// Waits for room to read a request's body of `bytes`. Small ones need none.
pub(crate) async fn room(node: &Node, bytes: usize) -> Permit {
    node.lines.room(bytes).await
}

impl Gateway {
    pub(crate) fn new(node: Arc<Node>, caller: Session) -> Self {
        Self { node, caller }
    }

    /// For the node's own work, which needs no grant.
    pub(crate) fn trusted(node: Arc<Node>) -> Result<Self, Fault> {
        Ok(Self::new(node, access::trusted(lines::THIS_NODE)?))
    }

    /// The JSON result of the admin call in `json`.
    pub(crate) async fn admin_json(&self, json: &[u8]) -> Result<Bytes, Fault> {
        self.call(admin::parse(json)?).await
    }

    pub(crate) async fn admin<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Fault> {
        serde_json::from_slice(&self.call(call.clone()).await?).map_err(|_| misanswered())
    }

    /// Adds messages, and says what became of each once they are on disk.
    pub(crate) async fn enqueue(
        &self,
        queue: &str,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Accepted, Fault>>, Fault> {
        self.send(Enqueue { queue: queue.into(), messages, ..Enqueue::default() }).await
    }

    /// As [`enqueue`](Self::enqueue), for a request that is already made.
    pub(crate) async fn send(
        &self,
        enqueue: Enqueue,
    ) -> Result<Vec<Result<Accepted, Fault>>, Fault> {
        let bytes = enqueue.messages.iter().map(NewMessage::size_bound).sum::<usize>();
        check_frame(enqueue.messages.len(), bytes)?;
        match self.ask(&enqueue.queue.clone(), &Request::Enqueue(enqueue)).await? {
            Response::Enqueued(results) => Ok(results),
            _ => Err(misanswered()),
        }
    }

    /// Acts on leases, whichever node gave them out.
    pub(crate) async fn settle(
        &self,
        queue: &str,
        settlements: Vec<Settlement>,
    ) -> Result<Vec<Settled>, Fault> {
        let size = |one: &Settlement| match &one.action {
            Action::Nack { error: Some(error), .. } => 64 + error.len(),
            _ => 64,
        };
        check_frame(settlements.len(), settlements.iter().map(size).sum())?;
        match self.ask(queue, &Request::Settle { queue: queue.into(), settlements }).await? {
            Response::Settled(results) => Ok(results),
            _ => Err(misanswered()),
        }
    }

    async fn call(&self, call: Call) -> Result<Bytes, Fault> {
        self.to_the_end(move |Self { node, caller }| {
            let call = call.clone();
            async move { admin::answer_call(&node, &caller, call).await }
        })
        .await
    }

    /// As [`patiently`](Self::patiently), but once begun it goes on without its caller, so that
    /// whatever takes effect is audited.
    async fn to_the_end<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send>(
        &self,
        mut attempt: impl FnMut(Self) -> F + Send + 'static,
    ) -> Result<T, Fault> {
        let gateway = self.clone();
        let attempts = async move { gateway.patiently(|| attempt(gateway.clone())).await };
        self.node.lines.detach(attempts).await?
    }

    /// Makes `attempt` again while it is refused for want of a leader, until that takes too long.
    async fn patiently<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, Fault> {
        self.patiently_until(Instant::now(), attempt).await
    }

    /// As [`patiently`](Self::patiently), and at least until `earliest`.
    async fn patiently_until<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        earliest: Instant,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Fault> {
        let (mut deadline, mut pause) = (None, PULSE / 32);
        loop {
            self.node.check_fresh()?;
            let fault = match attempt().await {
                Err(fault) if fault.code == Code::UNAVAILABLE => fault,
                outcome => return outcome,
            };
            let now = Instant::now();
            let deadline = *deadline.get_or_insert(earliest.max(now + limits::ELECTION));
            if fault.outcome == Outcome::Unknown || now > deadline {
                return Err(fault);
            }
            self.node
                .stopping
                .run_until_cancelled(sleep(pause))
                .await
                .ok_or_else(node::stopping)?;
            pause = (pause * 2).min(PULSE);
        }
    }

    async fn ask(&self, queue: &str, request: &Request) -> Result<Response, Fault> {
        self.patiently(|| async {
            Operation::of_request(request).check(&self.caller)?;
            let mut line = self.node.lines.to_leader(&self.node, queue).await?;
            let id = line.send(request).await?;
            let response = line.answer(id).await?;
            self.node.lines.put_back(line);
            match response {
                Response::Fault(fault) => Err(fault),
                response => Ok(response),
            }
        })
        .await
    }
}

/// Refuses a batch that no frame could carry.
fn check_frame(count: usize, bytes: usize) -> Result<(), Fault> {
    let most = wire::FRAME_BYTES as u64 - 1024;
    wire::check_range("the batch's size", Some(count as u64), 0, wire::BATCH as u64)
        .and(wire::check_range("the batch's size in bytes", Some(bytes as u64), 0, most))
        .map_err(Fault::invalid)
}

fn misanswered() -> Fault {
    Fault::unknown(Code::STORAGE, "the answer does not fit the request")
}
