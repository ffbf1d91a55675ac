//! The budget for bytes that clients have sent and the broker has not yet dealt with.

use std::time::Duration;

use felix_fila_admission::{Budget, Permit};
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::{Code, RequestError};
use tokio::time::timeout;

use super::settings::Settings;

/// `pub_inflight_bytes`. Clones share it.
#[derive(Clone)]
pub struct Ingress {
    budget: Budget,
    max_frame_bytes: usize,
    connection_bytes: usize,
    patience: Duration,
}

/// Bytes of the budget, which go back when this is dropped.
#[must_use]
pub struct Reserved {
    _permit: Permit,
}

impl Ingress {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            budget: Budget::with_reserve("pub_inflight_bytes", settings.pub_inflight_bytes),
            max_frame_bytes: settings.max_frame_bytes,
            connection_bytes: settings.pub_conn_inflight_bytes,
            patience: settings.publish_queue_wait_timeout,
        }
    }

    /// The most bytes that any one publish may have, and the setting that says so.
    pub fn size_limit(&self) -> (&'static str, usize) {
        self.size_limits().into_iter().min_by_key(|(_, bytes)| *bytes).unwrap_or_default()
    }

    /// Refuses `what` if its `len` bytes are more than that.
    pub fn check_size(&self, what: &str, len: usize) -> Result<(), RequestError> {
        check_size(what, len, self.size_limits())
    }

    fn size_limits(&self) -> [(&'static str, usize); 3] {
        [
            ("the broker's max_frame_bytes", self.max_frame_bytes),
            ("the broker's pub_conn_inflight_bytes", self.connection_bytes),
            ("the broker's pub_inflight_bytes", self.budget.limit()),
        ]
    }

    /// Reserves `bytes`, waiting up to `publish_queue_wait_timeout_ms` for them. Cancel safe.
    pub async fn reserve(&self, bytes: usize) -> Result<Reserved, RequestError> {
        let permit = timeout(self.patience, self.budget.acquire(bytes)).await;
        permit
            .ok()
            .and_then(Result::ok)
            .map(|_permit| Reserved { _permit })
            .ok_or_else(|| overloaded("pub_inflight_bytes"))
    }

    pub(crate) fn in_use(&self) -> usize {
        self.budget.in_use()
    }

    /// One connection's part of it.
    pub(super) fn for_connection(&self) -> Budget {
        self.budget.child("pub_conn_inflight_bytes", self.connection_bytes)
    }
}

/// The answer to a publish that waited in vain for room under `setting`.
pub(super) fn overloaded(setting: &str) -> RequestError {
    let why =
        format!("the broker's {setting} was still used up after publish_queue_wait_timeout_ms");
    RequestError::refused(Code::Overloaded, why)
}
