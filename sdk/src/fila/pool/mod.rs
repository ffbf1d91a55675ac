//! A pool of connections that reconnects and follows leaders, and the state that outlives them.
//!
//! Callers put work into a [`Session`] under a lock and wake its driver, the task that owns the
//! sockets. Whatever gathers while the driver is busy leaves as one batch.

mod connection;
mod connections;
mod dial;
mod driver;
mod handshake;
mod in_flight;
mod outbox;
mod reply;
mod socket;

use std::fmt;
use std::sync::Arc;

use felix_fila_wire::fila::Response;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) use self::dial::Dialer;
pub(super) use self::handshake::{ApiKey, Credentials};
pub(super) use self::in_flight::{InFlight, Tick, is_transient};
pub(super) use self::outbox::Outbox;
pub(super) use self::reply::{Reply, Ticket};
pub(super) use self::socket::Socket;
use super::error::CallError;

/// The requests of one pool, from when they are made until they are answered.
pub(super) trait Session: Default + Send + 'static {
    /// Whether it has no use for a connection.
    fn is_idle(&self) -> bool;

    /// Sends what may be sent now, which is nothing for a queue that is moving.
    fn send(&mut self, outbox: &mut Outbox);

    /// Takes one frame. An answer that nothing waits for any more is passed over.
    fn receive(&mut self, id: u64, response: Response, outbox: &mut Outbox);

    /// No request sent so far will be answered.
    fn disconnected(&mut self, why: &str);

    /// The pool's first node is stopping, and has answered every request that it read.
    fn turned_away(&mut self) {}

    /// Requests for `queue` take another connection from now on.
    fn moved(&mut self, _queue: &str) {}

    /// Fails the calls that are out of time, and ends the pauses before retries.
    fn tick(&mut self, tick: &Tick);
}

/// The callers' end of a session. Once it is dropped, the driver finishes the calls that were
/// made and closes the connection.
pub(super) struct Pool<S>(Arc<Shared<S>>);

struct Shared<S> {
    dialer: Option<Arc<Dialer>>,
    state: Mutex<State<S>>,
    wake: Notify,
}

struct State<S> {
    session: S,
    dropped: bool,
    /// Why there is no driver.
    stopped: Option<CallError>,
}

impl<S: Session> Pool<S> {
    /// Starts the driver. Without a `socket` it connects when it first has work.
    pub(super) fn spawn(dialer: Arc<Dialer>, socket: Option<Socket>) -> Self {
        let pool = Self::new(Some(dialer.clone()), None);
        tokio::spawn(driver::Driver::new(pool.0.clone(), dialer).run(socket));
        pool
    }

    /// A pool on which every call fails at once.
    pub(super) fn failing(error: CallError) -> Self {
        Self::new(None, Some(error))
    }

    pub(super) fn dialer(&self) -> Option<&Dialer> {
        self.0.dialer.as_deref()
    }

    fn new(dialer: Option<Arc<Dialer>>, stopped: Option<CallError>) -> Self {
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
        if let Some(error) = &state.stopped {
            state.session.tick(&Tick::Last(error));
        }
        drop(guard);
        if wake {
            self.0.wake.notify_one();
        }
        value
    }
}

impl<S> Drop for Pool<S> {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.wake.notify_one();
    }
}

impl<S> fmt::Debug for Pool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
