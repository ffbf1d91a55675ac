//! The way back to a client.

use felix_fila_admission::Room;
use felix_fila_wire::fila::{Code, Response, WireError};
use fila_core::{ConsumerId, Delivery};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    task::JoinSet,
    time::timeout,
};

use crate::limits;

/// Takes what a connection is to send, and never waits, so a slow client holds up no queue.
///
/// It is bounded all the same: each answer holds the room that its request had to get before it was
/// taken, and deliveries are limited by their consumers' credit and carry no contents yet. Items are
/// boxed, since even an empty channel keeps room for 32.
#[derive(Debug, Clone)]
pub(crate) struct Outbox(mpsc::UnboundedSender<Box<Outgoing>>);

pub(crate) enum Outgoing {
    Response {
        id: u64,
        response: Response,
        _room: Option<OwnedSemaphorePermit>,
        memory: Option<Room>,
    },
    Deliveries {
        queue: u64,
        consumer: ConsumerId,
        deliveries: Vec<Delivery>,
    },
}

impl PartialEq for Outbox {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Outbox {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Box<Outgoing>>) {
        let (sender, outgoing) = mpsc::unbounded_channel();
        (Self(sender), outgoing)
    }

    /// The answer holds `room` until it is taken. A caller that bounds its requests needs none.
    pub(crate) fn reply(&self, id: u64, room: Option<OwnedSemaphorePermit>) -> Reply {
        Reply { outbox: self.clone(), id, room, is_answered: false, recheck: None }
    }

    pub(crate) fn deliver(&self, queue: u64, consumer: ConsumerId, deliveries: Vec<Delivery>) {
        self.post(Outgoing::Deliveries { queue, consumer, deliveries });
    }

    /// Passes on a frame that another node sent for this client.
    pub(crate) fn relay(&self, response: Response, memory: Room) {
        self.post(Outgoing::Response { id: 0, response, _room: None, memory: Some(memory) });
    }

    /// Tells a consumer that it gets no more.
    pub(crate) fn end(&self, consumer: ConsumerId, fault: WireError) {
        self.tell(Response::Ended { consumer, fault });
    }

    /// Sends a small frame that answers nothing. A request may cause one at most.
    pub(crate) fn tell(&self, response: Response) {
        self.post(Outgoing::Response { id: 0, response, _room: None, memory: None });
    }

    /// Waits for the tasks that still owe a closing connection answers. Its pings are no longer
    /// read, so it is told meanwhile that they are coming.
    pub(crate) async fn wait_for(&self, mut tasks: JoinSet<()>) {
        while !tasks.is_empty() {
            if timeout(limits::CLOSING_SILENCE, tasks.join_next()).await.is_err() {
                self.tell(Response::Done);
            }
        }
    }

    /// If the connection has closed, its queues hear of that on their own.
    fn post(&self, outgoing: Outgoing) {
        _ = self.0.send(Box::new(outgoing));
    }
}

/// The duty to answer one request. Dropping it answers that the outcome is unknown.
pub(crate) struct Reply {
    outbox: Outbox,
    id: u64,
    room: Option<OwnedSemaphorePermit>,
    is_answered: bool,
    recheck: Option<Box<dyn Fn() -> Result<(), WireError> + Send + Sync>>,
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
        let room = room.acquire_many_owned(limits::ADMIN_UNITS).await.ok();
        let part = Outgoing::Response { id: self.id, response, _room: room, memory: None };
        self.outbox.0.send(Box::new(part)).is_ok()
    }

    /// Has the answer replaced if `check` fails by then, for a request that may wait while its caller
    /// loses a grant.
    pub(crate) fn recheck(
        &mut self,
        check: impl Fn() -> Result<(), WireError> + Send + Sync + 'static,
    ) {
        self.recheck = Some(Box::new(check));
    }

    /// Lets other requests have the room for its answer.
    pub(crate) fn give_up_room(&mut self) {
        self.room = None;
    }

    pub(crate) fn send(mut self, response: Response) {
        self.post(response, None);
    }

    /// Sends an answer that has been admitted in `memory`.
    pub(crate) fn send_in(mut self, response: Response, memory: Room) {
        self.post(response, Some(memory));
    }

    pub(crate) fn fail(self, fault: WireError) {
        self.send(Response::Error(fault));
    }

    fn post(&mut self, response: Response, memory: Option<Room>) {
        self.is_answered = true;
        let response =
            self.recheck.take().and_then(|check| check().err()).map_or(response, Response::Error);
        self.outbox.post(Outgoing::Response {
            id: self.id,
            response,
            _room: self.room.take(),
            memory,
        });
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.is_answered {
            let fault = WireError::unknown(
                Code::UNAVAILABLE,
                "its queue or topic stopped before it could answer",
            );
            self.post(Response::Error(fault), None);
        }
    }
}
