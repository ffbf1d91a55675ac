//! Reading a request's body within the broker's ingress budget.

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use felix_broker::publish::{Ingress, Reserved};
use felix_fila_wire::felix::error::{Code, RequestError};
use http_body_util::BodyExt;

use crate::limits::{HTTP_REQUEST_BYTES, frame_timeout};

/// The whole of `body`, and the budget that it holds. One that declares its length is admitted or
/// refused unread, and another as it arrives.
pub(super) async fn read(
    ingress: &Ingress,
    mut body: Body,
) -> Result<(Bytes, Reserved), RequestError> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    ingress.check_size("the body", declared)?;
    let least = HTTP_REQUEST_BYTES.min(ingress.limit());
    let mut reserved = ingress.reserve(declared.max(least)).await?;
    let mut whole = BytesMut::with_capacity(declared);
    let begun = tokio::time::Instant::now();
    loop {
        let deadline = begun + frame_timeout(declared.max(whole.len()));
        let late = |_| RequestError::refused(Code::Timeout, "the body took too long to arrive");
        let Some(frame) = tokio::time::timeout_at(deadline, body.frame()).await.map_err(late)?
        else {
            return Ok((whole.freeze(), reserved));
        };
        let broken =
            |why| RequestError::refused(Code::Invalid, format!("cannot read the body: {why}"));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        let len = whole.len() + data.len();
        ingress.check_size("the body", len)?;
        ingress.grow(&mut reserved, len).await?;
        whole.extend_from_slice(&data);
    }
}
