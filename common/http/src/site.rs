//! What a listener serves, and what a request passes on its way there.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{FORWARDED, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_admission::SMALL;
use felix_fila_auth::{LoopbackOnly, Remote};
use felix_fila_tls::ServerTls;
use http_body_util::BodyExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::{Browsers, Encoding, Memory, Peer, Refusal, Text};

/// The paths that every peer may ask for.
const HEALTH_CHECKS: [&str; 2] = ["/live", "/ready"];
/// With the health checks, the probes: paths that are never the API's.
const METRICS: &str = "/metrics";
/// The memory for the answers of a site that has only probes.
const PROBE_BYTES: usize = 8 << 20;

type Selector = fn(&Request) -> bool;

/// What a listener serves. A bare [`Router`] is a site of probes alone.
pub struct Site {
    probes: Router,
    api: Option<(Router, Browsers)>,
    diverted: Option<(Selector, Router)>,
    tls: Option<TlsAcceptor>,
    places: Arc<Semaphore>,
    loopback_only: Option<LoopbackOnly>,
    memory: Memory,
    refuse: fn(&Request, Refusal) -> Response,
}

/// Routes for clients, and who may reach them.
pub struct Api {
    /// A handler finds out who is calling from its [`Peer`], and is dropped if that hangs up.
    pub routes: Router,
    /// With it, only probes are answered in plaintext. Whoever gives it must also watch it.
    pub tls: Option<ServerTls>,
    /// Which web pages may call.
    pub browsers: Browsers,
    /// The most connections that have authenticated a request. Further ones are refused. Under
    /// HTTP/2, each request that a connection has under way beyond one counts as another.
    pub max_connections: usize,
    /// It may be shared with the server's other front ends.
    pub memory: Memory,
}

impl From<Router> for Site {
    fn from(probes: Router) -> Self {
        Self {
            probes,
            api: None,
            diverted: None,
            tls: None,
            places: Arc::new(Semaphore::new(0)),
            loopback_only: None,
            memory: Memory::new(PROBE_BYTES),
            refuse: |_, refusal| refusal.into_response(),
        }
    }
}

impl Site {
    /// `probes` answers `/metrics`, `/live` and `/ready`, also in plaintext, and `api` all else.
    pub fn new(probes: Router, api: Api) -> Result<Self, felix_fila_tls::Error> {
        let tls = api.tls.map(|tls| tls.https()).transpose()?;
        let routes = api
            .routes
            .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "not_found", "no such route"))
            .method_not_allowed_fallback(async || {
                let why = "the route does not take this method";
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", why)
            });
        Ok(Self {
            api: Some((routes, api.browsers)),
            tls: tls.map(|tls| Arc::new(tls).into()),
            places: Arc::new(Semaphore::new(api.max_connections)),
            memory: api.memory,
            ..probes.into()
        })
    }

    /// With a `rule`, other hosts get only the health checks. So do requests that came by a proxy.
    #[must_use]
    pub fn loopback_only(self, rule: Option<LoopbackOnly>) -> Self {
        Self { loopback_only: rule, ..self }
    }

    /// Gives the requests that `selects` picks to `routes`, for an API that no path identifies.
    #[must_use]
    pub fn divert(self, selects: Selector, routes: Router) -> Self {
        Self { diverted: Some((selects, routes)), ..self }
    }

    /// Has `refuse` word what is refused before any route, for an API whose clients cannot all read
    /// a [`Refusal`].
    #[must_use]
    pub fn refuse_with(self, refuse: fn(&Request, Refusal) -> Response) -> Self {
        Self { refuse, ..self }
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn tls(&self) -> Option<&TlsAcceptor> {
        self.tls.as_ref()
    }

    pub(crate) fn has_api(&self) -> bool {
        self.api.is_some()
    }

    pub(crate) fn places(&self) -> Arc<Semaphore> {
        self.places.clone()
    }

    pub(crate) async fn answer(&self, mut request: Request, peer: &Peer) -> Response {
        request.extensions_mut().insert(peer.clone());
        if HEALTH_CHECKS.contains(&request.uri().path()) {
            return route(&self.probes, request).await;
        }
        if let Err(remote) = self.check_peer(request.headers(), peer) {
            return (self.refuse)(&request, remote.into());
        }
        let Some((routes, browsers)) = &self.api else {
            return call(&self.probes, request, peer).await;
        };
        let is_scrape = request.uri().path() == METRICS;
        if self.tls.is_some() && !peer.is_encrypted() && !is_scrape {
            return (self.refuse)(&request, Refusal::tls_required());
        }
        let checked = match is_scrape {
            true => browsers.check_scrape(&request, peer.is_encrypted()),
            false => browsers.check(&request, peer.is_encrypted()),
        };
        let pass = match checked {
            Ok(pass) => pass,
            Err(refusal) => {
                felix_fila_auth::audit::refused(None, peer.addr(), "http", &refusal.message);
                return (self.refuse)(&request, refusal);
            }
        };
        let diverted = self.diverted.as_ref().filter(|(selects, _)| selects(&request));
        let routes = diverted.map_or(routes, |(_, routes)| routes);
        let mut response = match pass.preflight(&request) {
            Some(response) => response,
            None => call(if is_scrape { &self.probes } else { routes }, request, peer).await,
        };
        pass.stamp(response.headers_mut());
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    fn check_peer(&self, headers: &HeaderMap, peer: &Peer) -> Result<(), Remote> {
        let Some(rule) = &self.loopback_only else { return Ok(()) };
        // What these say is not read: a proxy may pass on whatever its client wrote there.
        if headers.contains_key(FORWARDED) || headers.contains_key("x-forwarded-for") {
            return Err(rule.refuse(peer.addr()));
        }
        rule.check(peer.addr())
    }
}

/// Routes a request, and finds room for an answer that is long and has none.
async fn call(routes: &Router, request: Request, peer: &Peer) -> Response {
    let long = |response: &Response| {
        response.body().size_hint().exact().map(|len| len as usize).filter(|len| *len > SMALL)
    };
    let (head, body) = request.into_parts();
    let repeat = (head.method == Method::GET).then(|| head.clone());
    let mut response = route(routes, Request::from_parts(head, body)).await;
    let Some(len) = long(&response) else { return response };
    let mut room = peer.answer_room();
    // It must not be held while it waits, and asking again has no effect.
    if let Some(head) = repeat.filter(|_| !room.try_reserve(len)) {
        drop(response);
        room.reserve(len).await;
        response = route(routes, Request::from_parts(head, Body::empty())).await;
    }
    if long(&response).is_none() {
        return response;
    }
    let ((head, body), mut text) = (response.into_parts(), Text::default());
    text.put_encoded(&body.collect().await.unwrap_or_default().to_bytes(), Encoding::Raw);
    // The route has put the length in its head.
    Response::from_parts(head, peer.send(text, room).into_body())
}

async fn route(routes: &Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(routes.clone()).call(request).await;
    response
}
