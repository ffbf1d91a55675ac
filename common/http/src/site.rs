//! What a listener serves, and what a request passes on its way there.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{FORWARDED, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_auth::{LoopbackOnly, Remote};
use felix_fila_tls::ServerTls;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::{Browsers, Peer, Refusal};

/// The paths that every peer may ask for.
const HEALTH_CHECKS: [&str; 2] = ["/live", "/ready"];
/// With the health checks, the probes: paths that are never the API's.
const METRICS: &str = "/metrics";

/// What a listener serves. A bare [`Router`] is a site of probes alone.
pub struct Site {
    probes: Router,
    api: Option<(Router, Browsers)>,
    tls: Option<TlsAcceptor>,
    places: Arc<Semaphore>,
    loopback_only: Option<LoopbackOnly>,
    refuse_remote: fn(&HeaderMap, Remote) -> Response,
}

/// Routes for clients, and who may reach them.
pub struct Api {
    /// A handler finds out who is calling from its [`Peer`], and is dropped if that hangs up.
    pub routes: Router,
    /// With it, only probes are answered in plaintext. Whoever gives it must also watch it.
    pub tls: Option<ServerTls>,
    /// Which web pages may call.
    pub browsers: Browsers,
    /// The most connections that have authenticated a request. Further ones are refused.
    pub max_connections: usize,
}

impl From<Router> for Site {
    fn from(probes: Router) -> Self {
        Self {
            probes,
            api: None,
            tls: None,
            places: Arc::new(Semaphore::new(0)),
            loopback_only: None,
            refuse_remote: |_, remote| Refusal::from(remote).into_response(),
        }
    }
}

impl Site {
    /// `probes` answers `/metrics`, `/live` and `/ready`, also in plaintext, and `api` all else.
    pub fn new(probes: Router, api: Api) -> Result<Self, felix_fila_tls::Error> {
        let tls = api.tls.map(|tls| tls.config(Some(b"http/1.1"))).transpose()?;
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
            ..probes.into()
        })
    }

    /// With a `rule`, other hosts get only the health checks. So do requests that came by a proxy.
    #[must_use]
    pub fn loopback_only(self, rule: Option<LoopbackOnly>) -> Self {
        Self { loopback_only: rule, ..self }
    }

    /// Has `answer` tell other hosts that, for an API whose clients cannot all read a [`Refusal`].
    #[must_use]
    pub fn refuse_remote_with(self, answer: fn(&HeaderMap, Remote) -> Response) -> Self {
        Self { refuse_remote: answer, ..self }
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
        let is_health_check = HEALTH_CHECKS.contains(&request.uri().path());
        if !is_health_check && let Err(remote) = self.check_peer(request.headers(), peer) {
            return (self.refuse_remote)(request.headers(), remote);
        }
        request.extensions_mut().insert(peer.clone());
        let is_probe = is_health_check || request.uri().path() == METRICS;
        let Some((routes, browsers)) = self.api.as_ref().filter(|_| !is_probe) else {
            return call(&self.probes, request).await;
        };
        if self.tls.is_some() && !peer.is_encrypted() {
            return Refusal::tls_required().into_response();
        }
        let pass = match browsers.check(&request, peer.is_encrypted()) {
            Ok(pass) => pass,
            Err(refusal) => {
                felix_fila_auth::audit::refused(None, peer.addr(), "http", &refusal.message);
                return refusal.into_response();
            }
        };
        let mut response = match pass.preflight(&request) {
            Some(response) => response,
            None => call(routes, request).await,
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

async fn call(routes: &Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(routes.clone()).call(request).await;
    response
}
