//! Who asks for an operation.

use std::sync::Arc;

use felix_fila_auth::{Denied, Kind, Session};
use felix_fila_wire::felix::error::{Code, RequestError};

use crate::cluster::Side;
use crate::meters::{Meters, Refused};

/// An authenticated client. Its grants follow its key, so each check sees them as they are now.
#[derive(Clone)]
pub struct Caller {
    pub(crate) session: Session,
    side: Side,
    meters: Arc<Meters>,
}

impl Caller {
    /// A client on `side` of the cluster's network, whose refusals are counted in `meters`.
    pub fn new(session: Session, side: Side, meters: Arc<Meters>) -> Self {
        Self { session, side, meters }
    }

    /// Which addresses it is given for other brokers.
    pub fn side(&self) -> Side {
        self.side
    }

    /// Requires only that its key is still in force. That is enough for a request of a protocol's
    /// own, such as a flush, which touches only what the caller has been allowed already.
    pub fn check_live(&self, operation: &str) -> Result<(), RequestError> {
        self.session.check_live(operation).map_err(|denied| self.refuse(denied))
    }

    /// Calls `on_change` whenever its key's grants change, and returns once the key is revoked.
    pub async fn watch_grants(&self, mut on_change: impl FnMut()) -> RequestError {
        let mut session = self.session.clone();
        loop {
            session.changed().await;
            match session.check_live("connection") {
                Ok(()) => on_change(),
                Err(denied) => return denial(denied),
            }
        }
    }

    /// Requires `kind` of access to `name`. A refusal is logged as one of `operation`, and counted.
    #[inline]
    pub(crate) fn require(
        &self,
        operation: &str,
        kind: Kind,
        name: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        self.session.check(operation, kind, name).map_err(|denied| self.refuse(denied))
    }

    fn refuse(&self, denied: Denied) -> RequestError {
        self.meters.refused(Refused::Denied);
        denial(denied)
    }
}

/// What the client is told.
pub(crate) fn denial(denied: Denied) -> RequestError {
    let code = match denied {
        Denied::Revoked { .. } => Code::Unauthenticated,
        Denied::Lacks { .. } => Code::Denied,
    };
    RequestError::refused(code, denied.to_string())
}
