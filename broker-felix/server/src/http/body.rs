//! Reading a request's body within the broker's ingress budget.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use felix_fila_admission::Permit;
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::{Code, RequestError};
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::broker::Broker;
use crate::limits::{HTTP_REQUEST_BYTES, frame_timeout};

/// The whole of `body`, and the budget that it holds. One that declares its length is admitted or
/// refused unread, and another as it arrives.
pub(super) async fn read(broker: &Broker, mut body: Body) -> Result<(Bytes, Permit), RequestError> {
    let limits = broker.publish_limits();
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    check_size("the body", declared, limits)?;
    let least = HTTP_REQUEST_BYTES.min(broker.budget.limit());
    let mut permit = admit(broker, declared.max(least)).await?;
    let mut whole = BytesMut::with_capacity(declared);
    let begun = tokio::time::Instant::now();
    loop {
        let deadline = begun + frame_timeout(declared.max(whole.len()));
        let late = |_| RequestError::refused(Code::Timeout, "the body took too long to arrive");
        let Some(frame) = tokio::time::timeout_at(deadline, body.frame()).await.map_err(late)?
        else {
            return Ok((whole.freeze(), permit));
        };
        let broken =
            |why| RequestError::refused(Code::Invalid, format!("cannot read the body: {why}"));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        let len = whole.len() + data.len();
        check_size("the body", len, limits)?;
        if len > permit.bytes() {
            permit.merge(admit(broker, len - permit.bytes()).await?);
        }
        whole.extend_from_slice(&data);
    }
}

async fn admit(broker: &Broker, bytes: usize) -> Result<Permit, RequestError> {
    let patience = Duration::from_millis(broker.config.publish_queue_wait_timeout_ms.into());
    let why =
        "the broker's pub_inflight_bytes was still used up after publish_queue_wait_timeout_ms";
    let permit = timeout(patience, broker.budget.acquire(bytes)).await.ok().and_then(Result::ok);
    permit.ok_or_else(|| RequestError::refused(Code::Overloaded, why))
}
