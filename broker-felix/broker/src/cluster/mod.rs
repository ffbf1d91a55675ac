//! Which broker owns a stream or a cache key, and what clients are told of that.

mod lease;
mod members;
mod membership;
mod routing;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_core::HubError;
pub use felix_core::{Lease, Unserved};
use felix_fila_wire::felix::cluster::View;
use felix_fila_wire::felix::error::{Code, RequestError};
pub use lease::SharedLease;
pub use members::Side;
pub use membership::{Changes, Membership, Timing};
pub use routing::Routing;

use crate::meters::Meters;

/// The broker's cluster. A lone broker has no membership, and owns everything.
#[derive(Clone)]
pub struct Cluster {
    membership: Option<Arc<Membership>>,
    meters: Arc<Meters>,
}

impl Cluster {
    /// Counts its redirects and refusals in `meters`.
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

    /// Says why not, unless the broker holds a lease or needs none.
    pub fn check_lease_held(&self) -> Result<(), RequestError> {
        self.membership().map_or(Ok(()), |membership| membership.lease().check_held())
    }

    /// Whether the lease covers `name`, or with `None` all that the broker owns. A name may be
    /// gained at any time, so call this after finding that it is the broker's own.
    #[inline]
    pub(crate) fn check_lease(&self, name: Option<&[u8]>) -> Result<(), Unserved> {
        self.membership().map_or(Ok(()), |membership| membership.lease().check(name))
    }

    /// Returns when a request that failed that check may start again, or refuses it. Cancel safe.
    pub(crate) async fn wait_for_lease(
        &self,
        name: &[u8],
        why: Unserved,
    ) -> Result<(), RequestError> {
        let Some(membership) = self.membership() else { return Ok(()) };
        // Boxed, so that the usual request is a small future.
        let outcome = Box::pin(membership.lease().wait(name, why)).await;
        outcome.inspect_err(|_| _ = self.meters.lease_refusals.fetch_add(1, Relaxed))
    }

    /// Whether a subscriber that starts now may miss events that the last owner of `name`, or of
    /// any name, still takes. It is refused if the broker has no lease.
    pub(crate) fn may_miss_events(&self, name: Option<&[u8]>) -> Result<bool, RequestError> {
        let Some(lease) = self.membership().map(Membership::lease) else { return Ok(false) };
        match lease.check(name) {
            Ok(()) => Ok(false),
            Err(Unserved::Unsettled(_) | Unserved::Surrendered(_)) => Ok(true),
            Err(why @ Unserved::Lapsed(_)) => {
                self.meters.lease_refusals.fetch_add(1, Relaxed);
                Err(lease.refusal(why))
            }
        }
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
