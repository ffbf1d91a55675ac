//! Turns a client's credentials into a caller, in the same way for every front end.

use std::sync::Arc;

use felix_broker::Caller;
use felix_broker::cluster::{Cluster, Side};
use felix_broker::meters::{Meters, Refused};
use felix_fila_auth::{Keyring, Session};
use felix_fila_wire::felix::error::RequestError;
use tokio::time::timeout;

use super::Keys;
use crate::limits::NEW_KEY_TIMEOUT;

/// Opens sessions.
#[derive(Clone)]
pub(crate) struct Sessions {
    keys: Arc<Keys>,
    cluster: Cluster,
    meters: Arc<Meters>,
}

impl Sessions {
    pub(crate) fn new(keys: Arc<Keys>, cluster: Cluster, meters: Arc<Meters>) -> Self {
        Self { keys, cluster, meters }
    }

    /// The cluster whose keys are in force.
    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Fetches the latest keys if a client's credentials `may_be_new` to the keyring, so that a key
    /// works as soon as it has been made.
    pub(crate) async fn catch_up(&self, may_be_new: impl FnOnce(&Keyring) -> bool) {
        if may_be_new(&self.keys.ring) {
            match self.cluster.membership() {
                Some(membership) => _ = timeout(NEW_KEY_TIMEOUT, membership.refresh()).await,
                None => self.keys.catch_up().await,
            }
        }
    }

    /// The caller whose credentials `authenticate` finds in the keyring. Nobody gets in while the
    /// broker's copy of its cluster's keys is missing or too old.
    pub(crate) fn open<E>(
        &self,
        side: Side,
        authenticate: impl FnOnce(&Keyring) -> Result<Session, E>,
    ) -> Result<Result<Caller, E>, RequestError> {
        self.cluster.check_admitting()?;
        Ok(authenticate(&self.keys.ring)
            .map(|session| Caller::new(session, side, self.meters.clone())))
    }

    /// Counts a client whose key was missing or wrong.
    pub(crate) fn count_unauthenticated(&self) {
        self.meters.refused(Refused::Unauthenticated);
    }
}
