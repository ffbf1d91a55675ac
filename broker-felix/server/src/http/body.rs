//! Reading a request's body, and admitting it to the broker's ingress budget.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use felix_broker::publish::{Ingress, Reserved};
use felix_fila_http::{Peer, Refusal};

use super::errors::refusal;
use crate::limits::HTTP_REQUEST_BYTES;

/// The whole of `body`, and the budget that it holds. One that declares too great a length is
/// refused unread.
pub(super) async fn read(
    ingress: &Ingress,
    peer: &Peer,
    body: Body,
) -> Result<(Bytes, Reserved), Refusal> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    ingress.check_size("the body", declared).map_err(refusal)?;
    let (setting, limit) = ingress.size_limit();
    let (whole, _room) = peer.read_body(body, limit).await.map_err(|mut refusal| {
        if refusal.status == StatusCode::PAYLOAD_TOO_LARGE {
            refusal.message += &format!(", which is {setting}");
        }
        refusal
    })?;
    let reserved = ingress.reserve(whole.len().max(HTTP_REQUEST_BYTES.min(limit))).await;
    Ok((whole, reserved.map_err(refusal)?))
}
