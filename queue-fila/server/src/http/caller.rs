//! Who is calling over HTTP, and faults as HTTP's errors.

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use felix_fila_auth::Session;
use felix_fila_http::{Peer, Refusal};
use felix_fila_wire::fila::{Code, Outcome, WireError};
use fila_broker::Operations;

use super::current::Current;

/// A request with a valid key or client certificate, and the node that takes it. Its grants are
/// still to be checked.
pub(super) struct Caller {
    pub(super) operations: Operations,
    pub(super) session: Session,
    pub(super) peer: Peer,
}

impl FromRequestParts<Current> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, current: &Current) -> Result<Self, Refusal> {
        let operations = current.operations().map_err(refusal)?;
        operations.check_fresh().map_err(refusal)?;
        let peer = Peer::from_request_parts(parts, current).await?;
        let session = peer.authenticate(operations.keyring(), &parts.headers)?;
        Ok(Self { operations, session, peer })
    }
}

pub(super) fn refusal(fault: WireError) -> Refusal {
    let (status, code) = match fault.code {
        Code::MALFORMED | Code::INVALID => (StatusCode::BAD_REQUEST, "invalid"),
        Code::UNAUTHENTICATED => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::DENIED => (StatusCode::FORBIDDEN, "denied"),
        Code::NOT_FOUND => (StatusCode::NOT_FOUND, "not_found"),
        Code::EXISTS => (StatusCode::CONFLICT, "exists"),
        Code::CONFLICT => (StatusCode::CONFLICT, "conflict"),
        Code::WRONG_STATE => (StatusCode::CONFLICT, "wrong_state"),
        Code::SCRIPT => (StatusCode::UNPROCESSABLE_ENTITY, "script"),
        Code::LIMIT => (StatusCode::TOO_MANY_REQUESTS, "limit"),
        Code::BACKLOG_FULL => (StatusCode::TOO_MANY_REQUESTS, "backlog_full"),
        Code::DISK_FULL => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
        Code::STORAGE => (StatusCode::INTERNAL_SERVER_ERROR, "storage"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
    };
    let outcome_unknown = fault.outcome == Outcome::Unknown;
    Refusal { outcome_unknown, ..Refusal::new(status, code, fault.message) }
}
