//! The view that a client routes a sequence of requests by.

use std::sync::Arc;

use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::error::{Code, RequestError};
use tokio::time::timeout;

use super::membership::Membership;
use crate::limits::CATCH_UP_TIMEOUT;

/// Compares the view that a client says it has with the broker's.
pub struct Routing {
    membership: Option<Arc<Membership>>,
    view: Option<ViewId>,
    /// Whether the broker was two or more versions behind that view when it last looked.
    is_behind: bool,
}

impl Routing {
    pub(super) fn new(membership: Option<Arc<Membership>>) -> Self {
        Self { membership, view: None, is_behind: false }
    }

    /// Whether the client has ever said which view it has.
    pub(crate) fn follows_views(&self) -> bool {
        self.view.is_some()
    }

    /// Notes the client's view. If the broker does not have it, waits a little for a sync.
    pub async fn use_view(&mut self, view: ViewId) {
        let is_new = self.view.as_ref() != Some(&view);
        self.view = Some(view);
        if let Some(membership) =
            self.membership.as_ref().filter(|_| is_new && self.lag() != Some(0))
        {
            let _ = timeout(CATCH_UP_TIMEOUT, membership.refresh()).await;
        }
        self.is_behind = self.lag() > Some(1);
    }

    /// Refuses to serve from a view so far behind the client's that what this broker owns may
    /// have been another's in between.
    #[inline]
    pub fn check(&self) -> Result<(), RequestError> {
        if self.is_behind && self.lag() > Some(1) {
            let why = "the broker has missed changes to its cluster, and cannot reach the control \
                       plane to learn of them";
            return Err(RequestError::redirect(Code::Unavailable, why, None));
        }
        Ok(())
    }

    fn lag(&self) -> Option<u64> {
        self.membership.as_ref()?.lag(self.view.as_ref()?)
    }
}
