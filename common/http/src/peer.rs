//! Who is at the other end of a connection, and its place among those that a listener takes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use felix_fila_auth::{Keyring, Session};
use felix_fila_host::descriptors;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{Memory, Refusal};

/// Whoever made a request, as an extractor. It is a stranger, whose connection is soon closed,
/// until one of its requests is authenticated.
#[derive(Debug, Clone)]
pub struct Peer {
    client: Arc<Client>,
    /// If the request came by HTTP/2.
    stream: Option<Arc<Stream>>,
}

/// What the requests of one connection share.
#[derive(Debug)]
pub(crate) struct Client {
    addr: SocketAddr,
    /// Those in its certificate, or `None` if it speaks plaintext.
    names: Option<Vec<String>>,
    memory: Memory,
    /// The listener's places, unless there was no descriptor to spare for it.
    places: Option<Arc<Semaphore>>,
    place: Mutex<Option<OwnedSemaphorePermit>>,
    /// One stream at a time has the connection's place. The others need their own.
    own_place: Arc<Semaphore>,
    streams_begun: AtomicU64,
    streams_ended: AtomicU64,
    admitted: CancellationToken,
    pub(crate) hang_up: CancellationToken,
}

#[derive(Debug)]
struct Stream {
    client: Arc<Client>,
    place: Mutex<Option<OwnedSemaphorePermit>>,
    reset: CancellationToken,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.client.streams_ended.fetch_add(1, Relaxed);
    }
}

impl Client {
    pub(crate) fn new(
        addr: SocketAddr,
        names: Option<Vec<String>>,
        places: Option<Arc<Semaphore>>,
        memory: Memory,
    ) -> Self {
        Self {
            addr,
            names,
            memory,
            places,
            place: Mutex::default(),
            own_place: Arc::new(Semaphore::new(1)),
            streams_begun: 0.into(),
            streams_ended: 0.into(),
            admitted: CancellationToken::new(),
            hang_up: CancellationToken::new(),
        }
    }

    pub(crate) async fn admitted(&self) {
        self.admitted.cancelled().await;
    }

    /// Returns once an HTTP/2 connection has been idle for at least `time`. hyper sees to HTTP/1.
    pub(crate) async fn has_no_streams_for(&self, time: Duration) {
        loop {
            let ended = self.streams_ended.load(Relaxed);
            tokio::time::sleep(time).await;
            if ended > 0 && ended == self.streams_begun.load(Relaxed) {
                return;
            }
        }
    }

    fn new_place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let full = |why| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "limit", why);
        let places = self.places.clone().ok_or_else(|| full(descriptors::EXHAUSTED))?;
        let why = "the server has as many HTTP connections as it is configured to take";
        places.try_acquire_owned().map_err(|_| full(why))
    }
}

impl Peer {
    /// For one request. If that came by HTTP/2, `reset` ends its stream.
    pub(crate) fn new(client: Arc<Client>, reset: Option<CancellationToken>) -> Self {
        let stream = reset.map(|reset| {
            client.streams_begun.fetch_add(1, Relaxed);
            Arc::new(Stream { client: client.clone(), place: Mutex::default(), reset })
        });
        Self { client, stream }
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.client.addr
    }

    /// Whether its connection may stay, as one that the server has a descriptor to spare for.
    pub fn may_stay(&self) -> bool {
        self.client.places.is_some()
    }

    /// Whether it speaks TLS.
    pub fn is_encrypted(&self) -> bool {
        self.client.names.is_some()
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

    /// Admits it by a signed `token`, which no API key can stand in for.
    pub fn authenticate_token(&self, keyring: &Keyring, token: &str) -> Result<Session, Refusal> {
        let session = keyring.authenticate_token(token, self.addr());
        let session = session.map_err(|why| Refusal::unauthenticated(why.to_string()))?;
        self.admit().map(|()| session)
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

    /// Whether its credentials could be those of a key that is newer than `keyring`.
    pub fn may_be_new_to(&self, keyring: &Keyring, headers: &HeaderMap) -> bool {
        keyring.may_lack(bearer(headers).ok().flatten(), self.names())
    }

    /// Whether a request with these headers gives an API key.
    pub fn has_api_key(headers: &HeaderMap) -> bool {
        matches!(bearer(headers), Ok(Some(_)))
    }

    /// Gives it one of the listener's places, for a caller that has authenticated it another way.
    pub fn admit(&self) -> Result<(), Refusal> {
        let mut place = self.client.place.lock();
        if place.is_none() {
            *place = Some(self.client.new_place()?);
            self.client.admitted.cancel();
        }
        if let Some(mut place) = self.stream.as_ref().map(|stream| stream.place.lock())
            && place.is_none()
        {
            let own = self.client.own_place.clone().try_acquire_owned();
            *place = Some(own.or_else(|_| self.client.new_place())?);
        }
        Ok(())
    }

    /// Keeps the request's place for as long as any of `response` is held for the client.
    pub(crate) fn stay_until_sent(self, response: Response) -> Response {
        struct Chunk(Bytes, #[expect(dead_code, reason = "it is held")] Peer);

        impl AsRef<[u8]> for Chunk {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        response.map(|body| match body.is_end_stream() {
            true => body,
            false => Body::new(body.map_frame(move |frame| {
                frame.map_data(|data| Bytes::from_owner(Chunk(data, self.clone())))
            })),
        })
    }

    /// Ends the request's stream, or under HTTP/1 its connection.
    pub(crate) fn hang_up(&self) {
        self.stream.as_ref().map_or(&self.client.hang_up, |stream| &stream.reset).cancel();
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.client.memory
    }

    /// Those in its certificate.
    pub fn names(&self) -> &[String] {
        self.client.names.as_deref().unwrap_or_default()
    }

    fn session(&self, keyring: &Keyring, api_key: Option<&str>) -> Result<Session, Refusal> {
        let session = keyring.authenticate(api_key, self.names(), self.addr());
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
