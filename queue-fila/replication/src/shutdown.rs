//! Stopping a node, by request or because it cannot go on safely.

use std::{io, ops::Deref, sync::Arc};

use felix_fila_wire::fila::{Code, WireError};
use fila_log::Log;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// What a member of a cluster can do by itself about the failure that stopped it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Remedy {
    /// Open its log again, which finds any damaged entries and takes in those that were mended.
    #[error("it starts again on its mended log")]
    Reopen,
    /// Set its files aside, and join as a new member.
    #[error("its data directory is an old copy: another node has seen its log go further")]
    SetAside,
}

impl Remedy {
    /// For an error that stopped a running node.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref().copied().or(is_damage(error).then_some(Self::Reopen))
    }
}

/// A token that is cancelled once the node takes no new work, and the failure that caused that.
#[derive(Clone)]
pub struct Shutdown {
    token: CancellationToken,
    failure: Arc<Mutex<Option<anyhow::Error>>>,
    /// If the log has failed, that is the cause of whatever fails next.
    log: Log,
}

impl Deref for Shutdown {
    type Target = CancellationToken;

    fn deref(&self) -> &CancellationToken {
        &self.token
    }
}

impl Shutdown {
    pub(crate) fn new(log: Log) -> Self {
        Self { token: CancellationToken::new(), failure: Arc::default(), log }
    }

    /// Stops the node, and gives the error to answer with. Only the first failure is kept.
    pub fn fail(&self, error: impl Into<anyhow::Error>) -> WireError {
        let error = self.log.failure().map_or_else(|| error.into(), anyhow::Error::from);
        let fault = WireError::unknown(Code::STORAGE, format!("the server is stopping: {error:#}"));
        self.failure.lock().get_or_insert(error);
        self.token.cancel();
        fault
    }

    /// Stops the node if `error` says that its log is damaged, and gives the error back. Call it
    /// before an error goes to openraft, which passes on only the text.
    pub(crate) fn fail_if_damage(&self, error: io::Error) -> io::Error {
        if !has_damage(&error) {
            return error;
        }
        let copy = io::Error::new(error.kind(), error.to_string());
        self.fail(error);
        copy
    }

    /// What can be done about the failure that is stopping the node.
    pub fn remedy(&self) -> Option<Remedy> {
        self.failure.lock().as_ref().and_then(Remedy::of)
    }

    /// Takes the failure that stopped the node, if one did.
    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.failure.lock().take()
    }
}

/// Whether `error` says that stored data is damaged.
pub fn is_damage(error: &anyhow::Error) -> bool {
    has_damage(error.as_ref())
}

fn has_damage(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    matches!(error.downcast_ref(), Some(fila_log::Error::Damaged { .. }))
        || inner.is_some_and(|inner| has_damage(inner))
        || error.source().is_some_and(has_damage)
}

/// The refusal of a node that takes no new work.
pub fn stopping() -> WireError {
    WireError::refused(Code::UNAVAILABLE, "the server is stopping")
}
