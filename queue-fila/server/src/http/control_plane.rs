//! The routes that Felix brokers call.

use axum::{
    Router,
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::post,
};
use felix_fila_http::{Refusal, json, parse_json};
use felix_fila_wire::control_plane::{
    ACCESS_PATH, Access, Changed, MAX_REQUEST_BYTES, STORE_PATH, SYNC_PATH,
};

use super::{
    caller::{Caller, refusal},
    current::Current,
};

/// `port` and `tls` are those of the binary protocol.
pub(super) fn routes(port: u16, tls: bool) -> Router<Current> {
    let access = async move |caller: Caller, body: Body| {
        let (broker, _room) = caller.peer.read_body(body, MAX_REQUEST_BYTES).await?;
        let client = caller.operations.client(caller.session);
        let addrs = client.node_addresses(&parse_json::<String>(&broker)?).map_err(refusal)?;
        Ok::<_, Refusal>(json(&Access { port, tls, addrs }))
    };
    let routes = Router::new().route(SYNC_PATH, post(sync)).route(STORE_PATH, post(store));
    routes.route(ACCESS_PATH, post(access))
}

async fn sync(caller: Caller, body: Body) -> Result<Response, Refusal> {
    let (report, _room) = caller.peer.read_body(body, MAX_REQUEST_BYTES).await?;
    let client = caller.operations.client(caller.session);
    let synced = client.report_broker(&parse_json(&report)?).await.map_err(refusal)?;
    Ok(([(CONTENT_TYPE, "application/json")], synced).into_response())
}

async fn store(caller: Caller, body: Body) -> Result<Response, Refusal> {
    let (change, _room) = caller.peer.read_body(body, MAX_REQUEST_BYTES).await?;
    let client = caller.operations.client(caller.session);
    let existed = client.change_broker_store(parse_json(&change)?).await.map_err(refusal)?;
    Ok(json(&Changed { existed }))
}
