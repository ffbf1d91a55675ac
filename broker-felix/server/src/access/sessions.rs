//! Turns a client's credentials into a caller, in the same way for every front end.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use felix_broker::Caller;
use felix_broker::cluster::{Cluster, Side};
use felix_broker::meters::{Meters, Refused};
use felix_fila_auth::{Keyring, Session};
use felix_fila_http::{Peer, Refusal, query};
use felix_fila_wire::felix::error::{Code, RequestError};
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
    async fn catch_up(&self, may_be_new: impl FnOnce(&Keyring) -> bool) {
        if may_be_new(&self.keys.ring) {
            match self.cluster.membership() {
                Some(membership) => _ = timeout(NEW_KEY_TIMEOUT, membership.refresh()).await,
                None => self.keys.catch_up().await,
            }
        }
    }

    /// The caller whose credentials `authenticate` finds in the keyring. Nobody gets in while the
    /// broker's copy of its cluster's keys is missing or too old.
    fn open<E>(
        &self,
        side: Side,
        authenticate: impl FnOnce(&Keyring) -> Result<Session, E>,
    ) -> Result<Result<Caller, E>, RequestError> {
        self.cluster.check_admitting()?;
        Ok(authenticate(&self.keys.ring)
            .map(|session| Caller::new(session, side, self.meters.clone())))
    }

    /// The caller who presents a `secret`, or else a certificate with these `names`.
    pub(crate) async fn of_secret(
        &self,
        secret: Option<&str>,
        names: &[String],
        (peer, side): (SocketAddr, Side),
    ) -> Result<Caller, RequestError> {
        self.catch_up(|keyring| keyring.may_lack(secret, names)).await;
        self.open(side, |keyring| keyring.authenticate(secret, names, peer))?.map_err(|why| {
            self.count_unauthenticated();
            RequestError::refused(Code::Unauthenticated, why.to_string())
        })
    }

    /// The caller of an HTTP request: by the `token` of its query, or else by its bearer or certificate.
    pub(crate) async fn of_request(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
        token: Option<&str>,
    ) -> Result<Result<Caller, Refusal>, RequestError> {
        self.catch_up(|keyring| token.is_none() && peer.may_be_new_to(keyring, headers)).await;
        let caller = self.open(Side::Inside, |keyring| match token {
            Some(token) => peer.authenticate_token(keyring, token),
            None => peer.authenticate(keyring, headers),
        })?;
        if caller.as_ref().is_err_and(|why| why.status == StatusCode::UNAUTHORIZED) {
            self.count_unauthenticated();
        }
        Ok(caller)
    }

    /// Counts a client whose key was missing or wrong.
    pub(crate) fn count_unauthenticated(&self) {
        self.meters.refused(Refused::Unauthenticated);
    }
}

/// The token in the query of `uri`.
pub(crate) fn access_token(uri: &Uri) -> Result<Option<String>, Refusal> {
    let mut pairs = query::<Vec<(String, String)>>(uri)?.into_iter();
    Ok(pairs.find(|(name, _)| name == "access_token").map(|(_, token)| token))
}
