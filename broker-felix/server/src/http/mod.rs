//! The HTTP API on `http_bind`: publishing, Server-Sent Events and the cache.

mod batch;
mod body;
mod cache;
mod call;
mod errors;
mod events;
mod openapi;
mod publish;
mod subscribe;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::middleware::from_fn;
use axum::routing::{get, get_service, post};
use felix_broker::meters::Meters;
use felix_broker::{Operations, Shutdown};
use felix_fila_http::{Api, Browsers, HostName, Memory, Site, json};
use felix_fila_tls::ServerTls;

use self::call::Routes;
use crate::access::Sessions;
use crate::config::Config;
use crate::error::Error;
use crate::relay::Relay;

static DESCRIPTION: LazyLock<serde_json::Value> = LazyLock::new(openapi::document);

/// The API's routes, each with the operation that it calls.
pub(crate) fn routes(
    operations: &Operations,
    sessions: Sessions,
    relay: Arc<Relay>,
    shutdown: &Shutdown,
    meters: Arc<Meters>,
) -> Router {
    let stopping = &shutdown.stopping;
    let publishing =
        publish::Handlers { publish: operations.publish.clone(), relay: relay.clone() };
    let caching = cache::Handlers {
        cache: operations.cache.clone(),
        ingress: operations.publish.ingress().clone(),
        relay: relay.clone(),
    };
    let subscribing = subscribe::Handlers {
        subscribe: operations.subscribe.clone(),
        relay: sessions.cluster().membership().map(|_| relay),
        draining: shutdown.draining.clone(),
        meters,
    };
    let publishing = Arc::new(Routes::new(&sessions, stopping, publishing));
    let caching = Arc::new(Routes::new(&sessions, stopping, caching));
    let subscribing = Arc::new(Routes::new(&sessions, stopping, subscribing).with_query_token());
    Router::new()
        .route("/v1/openapi.json", get(async || json(&*DESCRIPTION)))
        .route(openapi::STREAM, post(publish::one).with_state(publishing.clone()))
        .route(
            openapi::STREAM,
            get(subscribe::subscribe)
                .route_layer(from_fn(events::for_event_sources))
                .with_state(subscribing),
        )
        .route(openapi::BATCH, post(publish::batch).with_state(publishing))
        .route(
            openapi::CACHE,
            get(cache::get).put(cache::put).delete(cache::delete).with_state(caching),
        )
}

/// The API's `routes`, and of `probes` those that tell nothing of the broker's traffic.
pub(crate) fn site(
    config: &Config,
    routes: Router,
    tls: &ServerTls,
    memory: Memory,
    probes: &Router,
) -> Result<Site, Error> {
    let own = config.advertise_addr.iter().chain(&config.external_addr).map(HostName::of);
    let hosts = config.http_allowed_hosts.iter().cloned().chain(own).collect();
    let browsers = Browsers {
        origins: config.http_allowed_origins.clone(),
        hosts: (!config.auth_enabled).then_some(hosts),
        keys: ["http_allowed_origins", "http_allowed_hosts"],
        is_signed: |_| false,
    };
    let probes = Router::new()
        .route("/live", get_service(probes.clone()))
        .route("/ready", get_service(probes.clone()));
    let tls = config.has_https().then(|| tls.clone());
    let api = Api { routes, tls, browsers, max_connections: config.http_max_connections, memory };
    Ok(Site::new(probes, api)?)
}
