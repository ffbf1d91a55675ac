//! The way back to a client.

use std::sync::Arc;

use felix_fila_wire::fila::{Code, Fault, Response};
use fila_core::{ConsumerId, Delivery};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::queue::Queue;

/// Takes what a connection is to send, and never waits, so a slow client holds up no queue.
///
/// It is bounded all the same: each answer holds the room that its request had to get before it was
/// taken, and deliveries are limited by their consumers' credit and carry no contents yet.
#[derive(Debug, Clone)]
pub(crate) struct Outbox(mpsc::UnboundedSender<Letter>);

pub(super) enum Letter {
    Frame { id: u64, response: Response, _room: Option<OwnedSemaphorePermit> },
    Deliveries(Arc<Queue>, ConsumerId, Vec<Delivery>),
}

impl PartialEq for Outbox {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Outbox {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Letter>) {
        let (sender, letters) = mpsc::unbounded_channel();
        (Self(sender), letters)
    }

    pub(super) fn reply(&self, id: u64, room: OwnedSemaphorePermit) -> Reply {
        Reply { outbox: self.clone(), id, room: Some(room) }
    }

    pub(crate) fn deliver(
        &self,
        queue: Arc<Queue>,
        consumer: ConsumerId,
        deliveries: Vec<Delivery>,
    ) {
        self.post(Letter::Deliveries(queue, consumer, deliveries));
    }

    /// Passes on a frame that another node sent for this client.
    pub(super) fn relay(&self, response: Response, room: OwnedSemaphorePermit) {
        self.post(Letter::Frame { id: 0, response, _room: Some(room) });
    }

    /// Tells a consumer that it gets no more.
    pub(crate) fn end(&self, consumer: ConsumerId, fault: Fault) {
        self.tell(Response::Ended { consumer, fault });
    }

    /// Sends a small frame that answers nothing. A request may cause one at most.
    pub(super) fn tell(&self, response: Response) {
        self.post(Letter::Frame { id: 0, response, _room: None });
    }

    /// If the connection has closed, its queues hear of that on their own.
    fn post(&self, letter: Letter) {
        _ = self.0.send(letter);
    }
}

/// The duty to answer one request. Dropping it answers that the outcome is unknown.
pub(crate) struct Reply {
    outbox: Outbox,
    id: u64,
    /// `None` once it is answered.
    room: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub(crate) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Sends one part of a long answer once there is room for it, and says whether the client is
    /// still there.
    pub(crate) async fn part(&self, response: Response) -> bool {
        let Some(room) = self.room.as_ref().map(|room| room.semaphore().clone()) else {
            return false;
        };
        let room = room.acquire_many_owned(crate::limits::ADMIN_UNITS).await.ok();
        self.outbox.0.send(Letter::Frame { id: self.id, response, _room: room }).is_ok()
    }

    pub(crate) fn send(mut self, response: Response) {
        self.post(response);
    }

    pub(crate) fn fail(self, fault: Fault) {
        self.send(Response::Fault(fault));
    }

    fn post(&mut self, response: Response) {
        self.outbox.post(Letter::Frame { id: self.id, response, _room: self.room.take() });
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.room.is_some() {
            let fault =
                Fault::unknown(Code::UNAVAILABLE, "the queue stopped before it could answer");
            self.post(Response::Fault(fault));
        }
    }
}
