//! The task that owns a pool's sockets: it connects, writes, reads, pings and keeps the time.
//!
//! The loss of any connection closes them all. That is rare, and the session then needs only one
//! way to start over.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use felix_fila_backoff::Backoff;
use felix_fila_wire::fila::{Code, Outcome, Response};
use tokio::time::{Sleep, sleep};

use super::connections::{Connections, Lost};
use super::outbox::{ConnectionId, HOME};
use super::{Dialer, Outbox, Session, Shared, Socket, Tick};
use crate::fila::ConnectError;
use crate::fila::error::CallError;

const LONGEST_TICK: Duration = Duration::from_millis(500);
/// The longest wait is well inside the grace in which a consumer keeps its leases.
const RECONNECT: Backoff =
    Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };

pub(super) struct Driver<S: Session> {
    shared: Arc<Shared<S>>,
    dialer: Arc<Dialer>,
    outbox: Outbox,
    /// The one timer behind every deadline, pause and ping of this pool.
    timer: Pin<Box<Sleep>>,
    outage: Option<String>,
    connections: Connections,
}

/// Why a connection ended.
enum End {
    /// The client is gone and nothing is left to do.
    Finished,
    Lost(Lost),
}

impl From<Lost> for End {
    fn from(lost: Lost) -> Self {
        Self::Lost(lost)
    }
}

impl<S: Session> Driver<S> {
    pub(super) fn new(shared: Arc<Shared<S>>, dialer: Arc<Dialer>) -> Self {
        let timer = Box::pin(sleep(Duration::ZERO));
        let connections = Connections::new(dialer.clone());
        Self { shared, dialer, outbox: Outbox::new(), timer, outage: None, connections }
    }

    pub(super) async fn run(mut self, mut socket: Option<Socket>) {
        let mut failures = 0;
        loop {
            let mut spare = None;
            if let Some(socket) = socket.take() {
                let opened = Instant::now();
                self.connections.start(socket, &mut self.outbox);
                let Err(End::Lost(Lost(connection, cause))) = self.serve().await else { return };
                let why = format!("the connection to Fila was lost: {cause}");
                tracing::debug!("{why}");
                spare = self.connections.close(connection);
                self.shared.state.lock().session.disconnected(&why);
                self.outage = Some(why);
                if opened.elapsed() > RECONNECT.longest {
                    failures = 0;
                }
            }
            if !self.wait_for_work().await {
                return;
            }
            socket = self.connect(RECONNECT.jittered(failures, fastrand::f64()), spare).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Returns false if no work can come any more.
    async fn wait_for_work(&self) -> bool {
        loop {
            {
                let state = self.shared.state.lock();
                if !state.session.is_idle() || state.dropped {
                    return !state.session.is_idle();
                }
            }
            self.shared.wake.notified().await;
        }
    }

    /// `spare` is a node to try before the client's own addresses.
    async fn connect(&mut self, delay: Duration, spare: Option<(String, u64)>) -> Option<Socket> {
        let dialer = self.dialer.clone();
        let mut dial = pin!(async {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            if let Some((address, member)) = spare
                && let Some(socket) = dialer.dial_member(&address, member).await
            {
                return Ok(socket);
            }
            dialer.dial().await
        });
        let dialed = loop {
            tokio::select! {
                dialed = &mut dial => break dialed,
                () = &mut self.timer => self.tick(),
            }
        };
        if let Err(ConnectError::Unauthenticated(why)) = &dialed {
            let failure = CallError::Refused(Code::UNAUTHENTICATED, why.clone());
            self.shared.state.lock().session.tick(&Tick::Last(&failure));
        }
        self.outage = dialed.as_ref().err().map(ToString::to_string);
        dialed.ok()
    }

    async fn serve(&mut self) -> Result<Infallible, End> {
        loop {
            self.send()?;
            tokio::select! {
                exchanged = self.connections.exchange(&mut self.outbox) => {
                    if let Some(connection) = exchanged? {
                        self.receive(connection)?;
                    }
                }
                // Let the other ready tasks add to the batch before it leaves.
                () = self.shared.wake.notified() => tokio::task::yield_now().await,
                () = &mut self.timer => {
                    self.tick();
                    let has_work = !self.shared.state.lock().session.is_idle();
                    self.connections.check(&mut self.outbox, has_work)?;
                }
            }
        }
    }

    fn send(&mut self) -> Result<(), End> {
        let mut state = self.shared.state.lock();
        if state.dropped && state.session.is_idle() {
            return Err(End::Finished);
        }
        while let Some(queue) = self.outbox.next_moved() {
            state.session.moved(&queue);
        }
        if self.outbox.has_room() {
            state.session.send(&mut self.outbox);
        }
        Ok(())
    }

    fn receive(&mut self, connection: ConnectionId) -> Result<(), Lost> {
        let garbled = |error| Lost(connection, format!("a frame could not be read: {error}"));
        (self.outbox.hearing, self.outbox.now) =
            (connection, self.connections.get(connection).heard());
        while let Some((id, response)) =
            self.connections.get(connection).socket.inbox.next().map_err(garbled)?
        {
            let stuck = self.connections.get(connection).is_stuck(&response)
                && self.connections.has_choice();
            match response {
                Response::Error(fault) if id == 0 || stuck => {
                    let is_farewell = (id, fault.code, &fault.outcome)
                        == (0, Code::UNAVAILABLE, &Outcome::Refused);
                    if is_farewell && connection == HOME {
                        self.shared.state.lock().session.turned_away();
                    }
                    return Err(Lost(connection, fault.message));
                }
                Response::Leader(leader) => self.connections.follow(leader, &mut self.outbox),
                _ => self.shared.state.lock().session.receive(id, response, &mut self.outbox),
            }
            self.outbox.answered(id);
        }
        if std::mem::take(&mut self.outbox.paused) {
            let soon = self.timer.deadline().min((self.outbox.now + Outbox::PAUSE).into());
            self.timer.as_mut().reset(soon);
        }
        Ok(())
    }

    fn tick(&mut self) {
        let (now, timeout) = (Instant::now(), self.dialer.timeout);
        let tick = Tick::Regular { now, timeout, outage: self.outage.as_deref() };
        self.shared.state.lock().session.tick(&tick);
        self.outbox.now = now;
        let period = (timeout / 16).clamp(Duration::from_millis(1), LONGEST_TICK);
        self.timer.as_mut().reset((now + period).into());
    }
}

/// A runtime that shuts down drops its tasks. Callers on other runtimes must not wait for ever.
impl<S: Session> Drop for Driver<S> {
    fn drop(&mut self) {
        let failure =
            CallError::Unavailable("the runtime that made this client has stopped".into());
        let mut state = self.shared.state.lock();
        state.session.tick(&Tick::Last(&failure));
        state.stopped = Some(failure);
    }
}
