//! What a listener serves, and what a request passes on its way there.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{FORWARDED, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_admission::SMALL;
use felix_fila_auth::{LoopbackOnly, Remote};
use felix_fila_tls::ServerTls;
use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use http_body_util::BodyExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::browsers::Pass;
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
    requests: Option<TaskTracker>,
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
            requests: None,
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

    /// Counts each request but a probe in `requests`, until its route has answered.
    #[must_use]
    pub fn track(self, requests: TaskTracker) -> Self {
        Self { requests: Some(requests), ..self }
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

    /// The future has only what the route needs, since a long poll keeps it for as long as it waits.
    pub(crate) fn answer(
        &self,
        mut request: Request,
        peer: Peer,
    ) -> impl Future<Output = Response> + use<> {
        request.extensions_mut().insert(peer.clone());
        let (routes, pass) = match self.admit(&request, &peer) {
            Ok(admitted) => admitted,
            Err(refusal) => return Either::Left(ready((self.refuse)(&request, refusal))),
        };
        let is_probe = std::ptr::eq(routes, &self.probes);
        let in_progress = self.requests.as_ref().filter(|_| !is_probe).map(TaskTracker::token);
        let stamp = |pass: Option<Pass>, mut response: Response| {
            if let Some(pass) = pass {
                pass.stamp(response.headers_mut());
                let nosniff = HeaderValue::from_static("nosniff");
                response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, nosniff);
            }
            response
        };
        if let Some(response) = pass.as_ref().and_then(|pass| pass.preflight(&request)) {
            return Either::Left(ready(stamp(pass, response)));
        }
        let (head, body) = request.into_parts();
        let repeat = (head.method == Method::GET).then(|| Box::new((routes.clone(), head.clone())));
        let routed = route(routes, Request::from_parts(head, body));
        Either::Right(routed.then(move |response| {
            let admitted = match long_len(&response) {
                Some(len) => Either::Left(Box::pin(find_room(response, len, repeat, peer))),
                None => Either::Right(ready(response)),
            };
            admitted.map(move |response| {
                drop(in_progress);
                stamp(pass, response)
            })
        }))
    }

    /// The routes that take a request, and its pass if the API's rules for browsers apply.
    fn admit(&self, request: &Request, peer: &Peer) -> Result<(&Router, Option<Pass>), Refusal> {
        if HEALTH_CHECKS.contains(&request.uri().path()) {
            return Ok((&self.probes, None));
        }
        self.check_peer(request.headers(), peer)?;
        let Some((routes, browsers)) = &self.api else { return Ok((&self.probes, None)) };
        let is_scrape = request.uri().path() == METRICS;
        if self.tls.is_some() && !peer.is_encrypted() && !is_scrape {
            return Err(Refusal::tls_required());
        }
        let checked = match is_scrape {
            true => browsers.check_scrape(request, peer.is_encrypted()),
            false => browsers.check(request, peer.is_encrypted()),
        };
        let pass = checked.inspect_err(|refusal| {
            felix_fila_auth::audit::refused(None, peer.addr(), "http", &refusal.message);
        })?;
        let diverted = self.diverted.as_ref().filter(|(selects, _)| selects(request));
        let routes = diverted.map_or(routes, |(_, routes)| routes);
        Ok((if is_scrape { &self.probes } else { routes }, Some(pass)))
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

/// The length of an answer that is long, and has no room yet.
fn long_len(response: &Response) -> Option<usize> {
    response.body().size_hint().exact().map(|len| len as usize).filter(|len| *len > SMALL)
}

/// Finds room for an answer of `len` bytes. A request that has no effect comes with what it takes
/// to `repeat` it.
async fn find_room(
    mut response: Response,
    len: usize,
    repeat: Option<Box<(Router, Parts)>>,
    peer: Peer,
) -> Response {
    let mut room = peer.answer_room();
    // It must not be held while it waits.
    if let Some((routes, head)) = repeat.filter(|_| !room.try_reserve(len)).map(|it| *it) {
        drop(response);
        room.reserve(len).await;
        response = route(&routes, Request::from_parts(head, Body::empty())).await;
    }
    if long_len(&response).is_none() {
        return response;
    }
    let ((head, body), mut text) = (response.into_parts(), Text::default());
    text.put_encoded(&body.collect().await.unwrap_or_default().to_bytes(), Encoding::Raw);
    // The route has put the length in its head.
    Response::from_parts(head, peer.send(text, room).into_body())
}

fn route(routes: &Router, request: Request) -> impl Future<Output = Response> + use<> {
    TowerToHyperService::new(routes.clone()).call(request).map(|Ok(response)| response)
}
