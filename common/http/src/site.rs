//! What a listener serves, and what a request passes on its way there.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_tls::ServerTls;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::{Browsers, Refusal, Visitor};

/// The paths that are never the API's.
const PROBES: [&str; 3] = ["/metrics", "/live", "/ready"];

/// What a listener serves. A bare [`Router`] is a site of probes alone.
pub struct Site {
    probes: Router,
    api: Option<(Router, Browsers)>,
    tls: Option<TlsAcceptor>,
    places: Arc<Semaphore>,
}

/// Routes for clients, and who may reach them.
pub struct Api {
    /// A handler finds out who is calling from its [`Visitor`], and is dropped if that hangs up.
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
        Self { probes, api: None, tls: None, places: Arc::new(Semaphore::new(0)) }
    }
}

impl Site {
    /// `probes` answers `/metrics`, `/live` and `/ready` to anyone, and `api` all else.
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
            probes,
            api: Some((routes, api.browsers)),
            tls: tls.map(|tls| Arc::new(tls).into()),
            places: Arc::new(Semaphore::new(api.max_connections)),
        })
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

    pub(crate) async fn answer(&self, mut request: Request, visitor: &Visitor) -> Response {
        let api = self.api.as_ref().filter(|_| !PROBES.contains(&request.uri().path()));
        let Some((routes, browsers)) = api else { return call(&self.probes, request).await };
        if self.tls.is_some() && !visitor.is_encrypted() {
            let why = "the client speaks plaintext, and this port TLS; use https://";
            return Refusal::new(StatusCode::BAD_REQUEST, "tls_required", why).into_response();
        }
        let pass = match browsers.check(&request, visitor.is_encrypted()) {
            Ok(pass) => pass,
            Err(refusal) => {
                felix_fila_auth::audit::refused(None, visitor.peer(), "http", &refusal.message);
                return refusal.into_response();
            }
        };
        let mut response = match pass.preflight(&request) {
            Some(response) => response,
            None => {
                request.extensions_mut().insert(visitor.clone());
                call(routes, request).await
            }
        };
        pass.stamp(response.headers_mut());
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}

async fn call(routes: &Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(routes.clone()).call(request).await;
    response
}
