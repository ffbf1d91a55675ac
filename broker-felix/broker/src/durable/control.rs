//! What a client's connection and the reader of its durable subscription share.

use felix_fila_auth::Kind;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::stats::SubscriberStats;
use felix_fila_wire::name::Pattern;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::caller::{Caller, denial};

/// What ends a subscription that its client has drained.
pub(crate) fn drained() -> RequestError {
    RequestError::refused(Code::Drained, "it has been drained")
}

/// The credit of a durable subscription, and the way to end it.
pub struct Control {
    pattern: Pattern,
    state: Mutex<State>,
    credited: Notify,
    /// With what to tell the client, if anything.
    end: SetOnce<Option<RequestError>>,
}

#[derive(Default)]
struct State {
    /// One frame may take it below zero.
    credit: i64,
    delivered: u64,
    /// Why Fila was last out of reach.
    trouble: Option<String>,
}

impl Control {
    pub(crate) fn new(pattern: Pattern) -> Self {
        Self { pattern, state: Mutex::default(), credited: Notify::new(), end: SetOnce::new() }
    }

    /// The stream or pattern.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Lets `bytes` more of events be sent.
    pub fn grant(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.credit = state.credit.saturating_add_unsigned(bytes);
        self.credited.notify_one();
    }

    /// Ends it now. Its client loses nothing by that.
    pub fn close(&self) {
        _ = self.end.set(None);
    }

    /// The same, and tells its client so.
    pub fn drain(&self) {
        _ = self.end.set(Some(drained()));
    }

    /// Ends it unless the grants of `caller` still cover it, and tells whether they do.
    pub fn recheck(&self, caller: &Caller) -> bool {
        let allowed = caller.session.check("subscribe", Kind::Subscribe, self.pattern.as_str());
        allowed.map_err(|denied| self.end.set(Some(denial(denied)))).is_ok()
    }

    pub(crate) fn stats(&self) -> SubscriberStats {
        let mut stats = SubscriberStats::default();
        (stats.pattern, stats.delivered) =
            (self.pattern.as_str().into(), self.state.lock().delivered);
        stats
    }

    pub(super) async fn ended(&self) -> Option<RequestError> {
        self.end.wait().await.clone()
    }

    pub(super) fn credit(&self) -> usize {
        self.state.lock().credit.try_into().unwrap_or(0)
    }

    pub(super) async fn wait_for_credit(&self) {
        while self.credit() == 0 {
            self.credited.notified().await;
        }
    }

    pub(super) fn spend(&self, bytes: u64, events: u64) {
        let mut state = self.state.lock();
        state.credit = state.credit.saturating_sub_unsigned(bytes);
        state.delivered += events;
    }

    pub(super) fn note_trouble(&self, error: RequestError) {
        self.state.lock().trouble = Some(error.message);
    }

    /// Says that it could not start. The client may try again, here or elsewhere.
    pub(super) fn trouble(&self) -> RequestError {
        let why = self.state.lock().trouble.take().unwrap_or_else(|| "Fila does not answer".into());
        RequestError::redirect(
            Code::Unavailable,
            format!("cannot read the durable streams: {why}"),
            None,
        )
    }
}
