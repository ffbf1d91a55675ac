//! Who asks for an operation.

use std::sync::Arc;

use felix_fila_auth::{Denied, Kind, Session, audit};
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

    /// The id of its key, unless auth is off.
    pub fn key(&self) -> Option<&str> {
        self.session.key()
    }

    /// Whether it has a token in place of a key.
    pub fn has_token(&self) -> bool {
        self.session.is_token()
    }

    /// Whether it may be another broker, which checks its own clients and acts for them.
    pub(crate) fn is_broker(&self) -> bool {
        self.session.has_any(Kind::Broker)
    }

    /// The key that an inbox of its own belongs to: for a broker, that of the client which it names.
    pub(crate) fn acting_for(
        &self,
        client: Option<&str>,
    ) -> Result<Option<Arc<str>>, RequestError> {
        if client.is_some() && !self.is_broker() {
            let why = RequestError::refused(Code::Denied, "only a broker acts for another key");
            return Err(self.deny("subscribe", why));
        }
        Ok(self.key().map(|own| client.unwrap_or(own).into()))
    }

    /// Logs and counts a refusal that no grant would have prevented.
    pub(crate) fn deny(&self, operation: &str, why: RequestError) -> RequestError {
        audit::refused(self.key(), self.session.peer(), operation, &why);
        self.meters.refused(Refused::Denied);
        why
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

    pub(crate) fn refuse(&self, denied: Denied) -> RequestError {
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
