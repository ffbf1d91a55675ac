//! The HTTP listener's routes. Each front end is an adapter over the broker's operations.

mod api;
mod caller;
mod control_plane;
mod current;
mod dashboard;
mod metrics;
mod sqs;

pub use self::sqs::fuzz_sqs_form;
use axum::Router;
use felix_fila_http::{Api, Browsers, HostName, Memory, Site};
use felix_fila_telemetry::{Readiness, health_checks};
use felix_fila_tls::ServerTls;

pub(crate) use self::current::Current;
use crate::{config::Config, telemetry::Metrics};

/// All that the HTTP listener serves. `port` is that of the binary protocol.
pub(crate) fn site(
    config: &Config,
    port: u16,
    tls: Option<ServerTls>,
    memory: Memory,
    current: &Current,
    readiness: &Readiness,
    metrics: &Metrics,
) -> Result<Site, felix_fila_tls::Error> {
    let probes = health_checks(readiness.clone()).merge(metrics::routes(config, current, metrics));
    let protection = sqs::Protection {
        has_auth: config.auth.enabled,
        is_disk_encrypted: config.storage.encrypted,
    };
    let site = Site::new(probes, api(config, port, tls, memory, current))?
        .divert(sqs::is_sqs, sqs::routes(protection).with_state(current.clone()))
        .track(current.requests());
    Ok(site.loopback_only(config.http_loopback_only()).refuse_with(sqs::refuse))
}

fn api(
    config: &Config,
    port: u16,
    tls: Option<ServerTls>,
    memory: Memory,
    current: &Current,
) -> Api {
    let routes = Router::new()
        .merge(control_plane::routes(port, tls.is_some()))
        .merge(api::routes())
        .merge(dashboard::routes());
    let server = &config.server;
    let own = server.advertise_addr.iter().chain(&server.external_addr).map(HostName::of);
    let browsers = Browsers {
        origins: config.http.allowed_origins.clone(),
        hosts: (!config.auth.enabled)
            .then(|| own.chain(config.http.allowed_hosts.clone()).collect()),
        keys: ["http.allowed_origins", "http.allowed_hosts"],
        is_signed: sqs::is_signed,
    };
    Api {
        routes: routes.with_state(current.clone()),
        tls,
        browsers,
        max_connections: config.http.max_connections,
        memory,
    }
}
