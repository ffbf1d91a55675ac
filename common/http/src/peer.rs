//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use felix_fila_auth::{Keyring, Session};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::Refusal;

/// The peer of a connection, as an extractor. It is a stranger, whose connection is soon closed,
/// until one of its requests is authenticated.
#[derive(Debug, Clone)]
pub struct Peer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    peer: SocketAddr,
    /// Those in its certificate, or `None` if it speaks plaintext.
    names: Option<Vec<String>>,
    places: Arc<Semaphore>,
    place: Mutex<Option<OwnedSemaphorePermit>>,
    admitted: CancellationToken,
}

impl Peer {
    pub(crate) fn new(
        peer: SocketAddr,
        names: Option<Vec<String>>,
        places: Arc<Semaphore>,
    ) -> Self {
        let (place, admitted) = Default::default();
        Self(Arc::new(Inner { peer, names, places, place, admitted }))
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.0.peer
    }

    /// Whether it speaks TLS.
    pub fn is_encrypted(&self) -> bool {
        self.0.names.is_some()
    }

    /// Finds its key by `Authorization: Bearer`, or else by its client certificate, and admits it.
    pub fn authenticate(&self, keyring: &Keyring, headers: &HeaderMap) -> Result<Session, Refusal> {
        let api_key = bearer(headers).or_else(|why| match keyring.is_enabled() {
            true => Err(why),
            false => Ok(None),
        })?;
        let session = self.session(keyring, api_key)?;
        self.admit()?;
        Ok(session)
    }

    /// Finds its key, for a route that also serves those who have none. A wrong key is still
    /// refused. It stays a stranger, so this works when the listener has no place left.
    pub fn identify(
        &self,
        keyring: &Keyring,
        headers: &HeaderMap,
    ) -> Result<Option<Session>, Refusal> {
        let api_key = bearer(headers).ok().flatten();
        let has_key = api_key.is_some() || keyring.knows_certificate(self.names());
        has_key.then(|| self.session(keyring, api_key)).transpose()
    }

    /// Whether a request with these headers gives an API key.
    pub fn has_api_key(headers: &HeaderMap) -> bool {
        matches!(bearer(headers), Ok(Some(_)))
    }

    /// Gives it one of the listener's places, for a caller that has authenticated it another way.
    pub fn admit(&self) -> Result<(), Refusal> {
        let mut place = self.0.place.lock();
        if place.is_none() {
            let why = "the server has as many HTTP connections as it is configured to take";
            let full = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "limit", why);
            *place = Some(self.0.places.clone().try_acquire_owned().map_err(full)?);
            self.0.admitted.cancel();
        }
        Ok(())
    }

    pub(crate) async fn admitted(&self) {
        self.0.admitted.cancelled().await;
    }

    fn names(&self) -> &[String] {
        self.0.names.as_deref().unwrap_or_default()
    }

    fn session(&self, keyring: &Keyring, api_key: Option<&str>) -> Result<Session, Refusal> {
        let session = keyring.authenticate(api_key, self.names(), self.0.peer);
        session.map_err(|why| Refusal::unauthenticated(why.to_string()))
    }
}

fn bearer(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
    let Some(value) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(key)),
        _ => Err(Refusal::unauthenticated("give the API key as `Authorization: Bearer KEY`")),
    }
}

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let unknown = || Refusal::unauthenticated("the request came through no listener");
        parts.extensions.get().cloned().ok_or_else(unknown)
    }
}
