//! The task that owns a link's socket: it connects, writes, reads, pings and keeps the time.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use felix_fila_wire::fila::limits::PING_INTERVAL;
use felix_fila_wire::fila::{Code, Request, Response};
use tokio::time::{Sleep, sleep};

use super::socket::Inbox;
use super::{Dialer, Outbox, Session, Shared, Socket, Tick};
use crate::fila::ConnectError;
use crate::fila::error::Failure;

/// A live broker writes at least once per ping interval.
const DEAD_AFTER: Duration = PING_INTERVAL.saturating_mul(3);
/// A node that has put off every request for this long may be cut off from the others.
const MOVE_ON_AFTER: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// Well inside the grace in which a consumer keeps its leases.
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(super) struct Driver<S: Session> {
    shared: Arc<Shared<S>>,
    dialer: Arc<Dialer>,
    outbox: Outbox,
    /// The one timer behind every deadline, pause and ping of this link.
    timer: Pin<Box<Sleep>>,
    outage: Option<String>,
    /// Since when the broker has only said that it is unavailable.
    put_off_since: Option<Instant>,
}

/// Why a connection ended.
enum End {
    /// The client is gone and nothing is left to do.
    Finished,
    Lost(String),
}

impl<S: Session> Driver<S> {
    pub(super) fn new(shared: Arc<Shared<S>>, dialer: Arc<Dialer>) -> Self {
        let timer = Box::pin(sleep(Duration::ZERO));
        Self { shared, dialer, outbox: Outbox::new(), timer, outage: None, put_off_since: None }
    }

    pub(super) async fn run(mut self, mut socket: Option<Socket>) {
        let mut backoff = Duration::ZERO;
        loop {
            if let Some(socket) = socket.take() {
                let (opened, seed) = (Instant::now(), socket.seed);
                self.put_off_since = None;
                let Err(End::Lost(cause)) = self.serve(socket).await else { return };
                let why = format!("the connection to Fila was lost: {cause}");
                tracing::debug!("{why}");
                self.dialer.pass_over(seed);
                self.outbox.buffer.clear();
                self.shared.state.lock().session.disconnected(&why);
                self.outage = Some(why);
                if opened.elapsed() > LONGEST_BACKOFF {
                    backoff = Duration::ZERO;
                }
            }
            if !self.wait_for_work().await {
                return;
            }
            socket = self.connect(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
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

    async fn connect(&mut self, delay: Duration) -> Option<Socket> {
        let dialer = self.dialer.clone();
        let mut dial = pin!(async {
            if !delay.is_zero() {
                sleep(delay).await;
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
            let failure = Failure::Refused(Code::UNAUTHENTICATED, why.clone());
            self.shared.state.lock().session.tick(&Tick::Last(&failure));
        }
        self.outage = dialed.as_ref().err().map(ToString::to_string);
        dialed.ok()
    }

    async fn serve(&mut self, mut socket: Socket) -> Result<Infallible, End> {
        let lost = |error: std::io::Error| End::Lost(error.to_string());
        let (mut heard, mut spoke) = (Instant::now(), Instant::now());
        loop {
            self.send()?;
            let has_output = !self.outbox.buffer.is_empty() || socket.outlet.is_unflushed();
            tokio::select! {
                written = socket.outlet.write(&mut self.outbox.buffer), if has_output => {
                    written.map_err(lost)?;
                    spoke = Instant::now();
                }
                filled = socket.inbox.fill() => {
                    filled.map_err(lost)?;
                    heard = Instant::now();
                    self.outbox.now = heard;
                    self.receive(&mut socket.inbox)?;
                }
                // Let the other ready tasks add to the batch before it leaves.
                () = self.shared.wake.notified() => tokio::task::yield_now().await,
                () = &mut self.timer => {
                    self.tick();
                    if self.outbox.now - heard > DEAD_AFTER {
                        return Err(End::Lost(format!("it was silent for {DEAD_AFTER:?}")));
                    }
                    if self.outbox.now - spoke >= PING_INTERVAL && self.outbox.buffer.is_empty() {
                        self.outbox.put(&Request::Ping);
                    }
                }
            }
        }
    }

    fn send(&mut self) -> Result<(), End> {
        let mut state = self.shared.state.lock();
        if state.dropped && state.session.is_idle() {
            return Err(End::Finished);
        }
        if self.outbox.has_room() {
            state.session.send(&mut self.outbox);
        }
        Ok(())
    }

    fn receive(&mut self, inbox: &mut Inbox) -> Result<(), End> {
        let garbled = |error| End::Lost(format!("a frame could not be read: {error}"));
        while let Some((id, response)) = inbox.next().map_err(garbled)? {
            let stuck = match &response {
                Response::Fault(fault) if fault.code == Code::UNAVAILABLE => {
                    let since = *self.put_off_since.get_or_insert(self.outbox.now);
                    self.outbox.now - since > MOVE_ON_AFTER && self.dialer.has_choice()
                }
                Response::Done | Response::Fault(_) => false,
                _ => {
                    self.put_off_since = None;
                    false
                }
            };
            match response {
                Response::Fault(fault) if id == 0 || stuck => return Err(End::Lost(fault.message)),
                _ => self.shared.state.lock().session.receive(id, response, &mut self.outbox),
            }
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
        let period = (timeout / 16).clamp(Duration::from_millis(1), Duration::from_secs(1));
        self.timer.as_mut().reset((now + period).into());
    }
}

/// A runtime that shuts down drops its tasks. Callers on other runtimes must not wait for ever.
impl<S: Session> Drop for Driver<S> {
    fn drop(&mut self) {
        let failure = Failure::Unavailable("the runtime that made this client has stopped".into());
        let mut state = self.shared.state.lock();
        state.session.tick(&Tick::Last(&failure));
        state.stopped = Some(failure);
    }
}
