//! The routes that Felix brokers call.

use axum::{
    Router,
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::post,
};
use felix_fila_auth::Kind;
use felix_fila_http::{Refusal, json, read_json};
use felix_fila_wire::control_plane::{
    Change, Changed, MAX_NAME_BYTES, MAX_REQUEST_BYTES, Report, STORE_PATH, STORE_PREFIX, SYNC_PATH,
};

use super::{
    Current,
    caller::{Caller, refusal},
};
use crate::{admin, control_plane};

pub(super) fn routes() -> Router<Current> {
    Router::new().route(SYNC_PATH, post(sync)).route(STORE_PATH, post(store))
}

async fn sync(caller: Caller, body: Body) -> Result<Response, Refusal> {
    let report: Report = read_json(body, MAX_REQUEST_BYTES).await?;
    check(&caller, "broker_sync", &report.broker.id)?;
    let synced = control_plane::sync(&caller.node, &report).await.map_err(refusal)?;
    Ok(([(CONTENT_TYPE, "application/json")], synced).into_response())
}

async fn store(caller: Caller, body: Body) -> Result<Response, Refusal> {
    let Change { broker, key, value } = read_json(body, MAX_REQUEST_BYTES).await?;
    check(&caller, "broker_store", &broker)?;
    if !key.starts_with(STORE_PREFIX) {
        return Err(Refusal::invalid(format!(
            "a broker may only change keys under {STORE_PREFIX}"
        )));
    }
    let (node, subject) = (&caller.node, key.clone());
    let (operation, existed) = match value {
        Some(value) => {
            node.sync().await.map_err(refusal)?;
            let existed = node.runtime_store.get(&key).is_some();
            ("set_config", admin::config::set(node, key, value, None).await.map(|()| existed))
        }
        None => ("delete_config", admin::config::delete(node, key).await),
    };
    let existed = existed.map_err(refusal)?;
    caller.session.audit(operation, subject);
    Ok(json(&Changed { existed }))
}

fn check(caller: &Caller, operation: &str, broker: &str) -> Result<(), Refusal> {
    let id = &broker[..broker.floor_char_boundary(MAX_NAME_BYTES)];
    Ok(caller.session.check(operation, Kind::Broker, id)?)
}
