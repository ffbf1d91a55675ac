//! One connection that reopens itself, and the state that outlives it.
//!
//! Callers put work into a [`Session`] under a lock and wake its driver, the task that owns the
//! socket. Whatever gathers while the driver is busy leaves as one batch.

mod dial;
mod driver;
mod flight;
mod handshake;
mod reply;
mod socket;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use felix_fila_wire::fila::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) use self::dial::Dialer;
pub(super) use self::flight::{Flight, Tick, is_transient};
pub(super) use self::handshake::{ApiKey, Credentials};
pub(super) use self::reply::{Reply, Ticket};
pub(super) use self::socket::Socket;
use super::error::Failure;

/// The requests of one connection, from when they are made until they are answered.
pub(super) trait Session: Default + Send + 'static {
    /// Whether it has no use for a connection.
    fn is_idle(&self) -> bool;

    /// Sends what may be sent now.
    fn send(&mut self, outbox: &mut Outbox);

    /// Takes one frame. An answer that nothing waits for any more is passed over.
    fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox);

    /// No request sent so far will be answered.
    fn disconnected(&mut self, why: &str);

    /// Fails the calls that are out of time, and ends the pauses before retries.
    fn tick(&mut self, tick: &Tick);
}

/// The callers' end of a session. Once it is dropped, the driver finishes the calls that were
/// made and closes the connection.
pub(super) struct Link<S>(Arc<Shared<S>>);

struct Shared<S> {
    dialer: Option<Arc<Dialer>>,
    state: Mutex<State<S>>,
    wake: Notify,
}

struct State<S> {
    session: S,
    dropped: bool,
    /// Why there is no driver.
    stopped: Option<Failure>,
}

impl<S: Session> Link<S> {
    /// Starts the driver. Without a `socket` it connects when it first has work.
    pub(super) fn spawn(dialer: Arc<Dialer>, socket: Option<Socket>) -> Self {
        let link = Self::new(Some(dialer.clone()), None);
        tokio::spawn(driver::Driver::new(link.0.clone(), dialer).run(socket));
        link
    }

    /// A link on which every call fails at once.
    pub(super) fn failing(failure: Failure) -> Self {
        Self::new(None, Some(failure))
    }

    pub(super) fn dialer(&self) -> Option<&Dialer> {
        self.0.dialer.as_deref()
    }

    fn new(dialer: Option<Arc<Dialer>>, stopped: Option<Failure>) -> Self {
        let state = Mutex::new(State { session: S::default(), dropped: false, stopped });
        Self(Arc::new(Shared { dialer, state, wake: Notify::new() }))
    }

    /// Changes the session. `change` sets its second argument if the driver has something new to
    /// send.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut S, &mut bool) -> T) -> T {
        let mut wake = false;
        let mut guard = self.0.state.lock();
        let state = &mut *guard;
        let value = change(&mut state.session, &mut wake);
        if let Some(failure) = &state.stopped {
            state.session.tick(&Tick::Last(failure));
        }
        drop(guard);
        if wake {
            self.0.wake.notify_one();
        }
        value
    }
}

impl<S> Drop for Link<S> {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.wake.notify_one();
    }
}

/// The frames on their way to the socket.
pub(super) struct Outbox {
    buffer: BytesMut,
    last_id: u64,
    /// When the driver last woke.
    now: Instant,
    /// A request has paused, and needs a tick sooner than usual.
    paused: bool,
}

impl Outbox {
    /// Beyond this, requests wait in their session, where they go on growing into batches.
    const ROOM: usize = 256 * 1024;
    /// The longest pause before a request that the server could not take is sent again.
    const PAUSE: Duration = Duration::from_millis(50);

    fn new() -> Self {
        Self { buffer: BytesMut::new(), last_id: 0, now: Instant::now(), paused: false }
    }

    pub(super) fn has_room(&self) -> bool {
        self.buffer.len() < Self::ROOM
    }

    pub(super) fn now(&self) -> Instant {
        self.now
    }

    /// Adds a request and gives its id.
    fn put(&mut self, request: &Request) -> u64 {
        self.last_id += 1;
        request.encode(self.last_id, &mut self.buffer);
        self.last_id
    }
}
