//! Reading a request's query and body, within limits.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{Refusal, limits};

/// The query string of `uri`, which may have none.
pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|why| Refusal::invalid(format!("bad query: {why}")))
}

/// The whole of `body`. One that declares more than `limit` bytes is refused unread.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || {
        let why = format!("the body is over the limit of {limit} bytes");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match timeout(limits::BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Refusal::invalid(format!("cannot read the body: {error}"))),
        Err(_) => {
            let why = format!("the body did not arrive within {:?}", limits::BODY_TIME);
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", why))
        }
    }
}

/// `body` as JSON, whatever its content type says. An empty one is `{}`, and a BOM is skipped.
pub async fn read_json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Refusal> {
    let body = read_body(body, limit).await?;
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    serde_json::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text })
        .map_err(|why| Refusal::invalid(format!("bad JSON: {why}")))
}
