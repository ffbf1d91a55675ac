//! The HTTP API on `http_bind`: publishing, Server-Sent Events and the cache.

mod body;
mod cache;
mod caller;
mod events;
mod publish;
mod relay;
mod subscribe;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, get_service, post};
use felix_fila_http::{Api, Browsers, HostName, Site};
use felix_fila_tls::ServerTls;
use relay::Relay;

use crate::Error;
use crate::broker::Broker;

const OPENAPI: &str = include_str!("openapi.json");

/// What every request shares.
struct Front {
    broker: Arc<Broker>,
    relay: Relay,
}

/// The API, and of `probes` those that tell nothing of the broker's traffic.
pub(crate) fn site(broker: &Arc<Broker>, tls: &ServerTls, probes: &Router) -> Result<Site, Error> {
    let config = &broker.config;
    let front = Front { broker: broker.clone(), relay: Relay::new(config)? };
    let routes = Router::new()
        .route("/v1/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], OPENAPI)))
        .route("/v1/streams/{name}", post(publish::one).get(subscribe::subscribe))
        .route("/v1/streams/{name}/batch", post(publish::batch))
        .route("/v1/cache/{*name}", get(cache::get).put(cache::put).delete(cache::delete))
        .with_state(Arc::new(front));
    let own = config.advertise_addr.iter().chain(&config.external_addr).map(HostName::of);
    let hosts = config.http_allowed_hosts.iter().cloned().chain(own).collect();
    let browsers = Browsers {
        origins: config.http_allowed_origins.clone(),
        hosts: (!config.auth_enabled).then_some(hosts),
        keys: ["http_allowed_origins", "http_allowed_hosts"],
    };
    let probes = Router::new()
        .route("/live", get_service(probes.clone()))
        .route("/ready", get_service(probes.clone()));
    let tls = config.has_https().then(|| tls.clone());
    let api = Api { routes, tls, browsers, max_connections: config.http_max_connections };
    Ok(Site::new(probes, api)?)
}

/// Reads the files that relaying to other brokers needs, as a start would.
pub(crate) fn check(config: &crate::Config) -> Result<(), Error> {
    Relay::new(config).map(drop)
}
