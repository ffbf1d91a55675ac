//! Which broker owns a stream or a cache key, and what clients are told of that.

mod members;
mod membership;
mod routing;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_core::HubError;
use felix_fila_wire::felix::cluster::View;
use felix_fila_wire::felix::error::{Code, RequestError};
pub use members::Side;
pub use membership::{Changes, Membership};
pub use routing::Routing;

use crate::meters::Meters;

/// The broker's cluster. A lone broker has no membership, and owns everything.
#[derive(Clone)]
pub struct Cluster {
    membership: Option<Arc<Membership>>,
    meters: Arc<Meters>,
}

impl Cluster {
    /// Counts its redirects in `meters`.
    pub fn new(membership: Option<Arc<Membership>>, meters: Arc<Meters>) -> Self {
        Self { membership, meters }
    }

    /// The broker's membership, unless it is alone.
    pub fn membership(&self) -> Option<&Membership> {
        self.membership.as_deref()
    }

    /// The view for a client on `side`, once there is one.
    pub fn view(&self, side: Side) -> Option<View> {
        self.membership()?.view(side)
    }

    /// Refuses a new session while the broker has no view, or one that is too old.
    pub fn check_admitting(&self) -> Result<(), RequestError> {
        self.membership().map_or(Ok(()), Membership::check_admitting)
    }

    /// Starts to follow the view that a client routes a sequence of requests by.
    pub fn routing(&self) -> Routing {
        Routing::new(self.membership.clone())
    }

    /// Points a client on `side` to the owner of `name`.
    pub(crate) fn redirect(&self, name: &[u8], side: Side) -> RequestError {
        self.meters.redirects.fetch_add(1, Relaxed);
        let owner = self.membership().and_then(|membership| membership.owner(name, side));
        let name = String::from_utf8_lossy(name);
        let why = format!("{name:?} is now served by {}", owner.as_deref().unwrap_or("no broker"));
        RequestError::redirect(Code::Moved, why, owner)
    }

    /// What a client on `side` is told when the hub will not give it the stream `name`.
    pub(crate) fn refusal(&self, error: &HubError, name: &str, side: Side) -> RequestError {
        let code = match error {
            HubError::NotOwned => return self.redirect(name.as_bytes(), side),
            HubError::TooManyStreams(_) => Code::LimitReached,
            HubError::FuturePosition { .. } => Code::Invalid,
        };
        RequestError::refused(code, error.to_string())
    }
}
