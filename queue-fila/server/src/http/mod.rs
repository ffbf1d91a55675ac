//! The HTTP listener's routes. Each front end is an adapter over the operations of the binary
//! protocol.

mod api;
mod caller;
mod control_plane;
mod current;
mod dashboard;
mod sqs;

use axum::{Router, middleware::from_fn_with_state};
use felix_fila_http::{Api, Browsers, HostName};
use felix_fila_tls::ServerTls;

pub(crate) use self::current::Current;
use crate::Config;

pub(crate) fn api(config: &Config, tls: Option<ServerTls>, current: &Current) -> Api {
    let routes = Router::new()
        .merge(sqs::routes())
        .merge(control_plane::routes())
        .merge(api::routes())
        .merge(dashboard::routes());
    let server = &config.server;
    let own = server.advertise_addr.iter().chain(&server.external_addr).map(HostName::of);
    let browsers = Browsers {
        origins: config.http.allowed_origins.clone(),
        hosts: (!config.auth.enabled)
            .then(|| own.chain(config.http.allowed_hosts.clone()).collect()),
        keys: ["http.allowed_origins", "http.allowed_hosts"],
    };
    Api {
        routes: routes
            .layer(from_fn_with_state(current.clone(), Current::track))
            .with_state(current.clone()),
        tls,
        browsers,
        max_connections: config.http.max_connections,
    }
}
