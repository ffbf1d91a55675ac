//! Who makes a request, what it is about, and how it is refused.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use felix_fila_auth::Session;
use felix_fila_http::{Refusal, Visitor};
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};

use super::Front;
use crate::access::Operation;
use crate::broker::Broker;
use crate::connection::SHUTTING_DOWN;
use crate::meters::Refused;

/// An authenticated request. As over QUIC, the key is checked before anything else is looked at.
pub(super) struct Call {
    pub(super) front: Arc<Front>,
    pub(super) session: Session,
    /// The stream, pattern or cache key in its path.
    pub(super) name: String,
}

impl Call {
    pub(super) fn broker(&self) -> &Arc<Broker> {
        &self.front.broker
    }

    pub(super) fn permit(&self, operation: Operation) -> Result<(), Refusal> {
        let denied = |_: &_| self.broker().meters.refused(Refused::Denied);
        operation.permit(&self.session).inspect_err(denied).map(drop).map_err(refusal)
    }
}

impl FromRequestParts<Arc<Front>> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, front: &Arc<Front>) -> Result<Self, Refusal> {
        let broker = &front.broker;
        if broker.stopping.is_cancelled() {
            return Err(refusal(RequestError::refused(Code::Unavailable, SHUTTING_DOWN)));
        }
        broker.check_admitting().map_err(refusal)?;
        let visitor = Visitor::from_request_parts(parts, front).await?;
        let session =
            visitor.authenticate(&broker.keys.ring, &parts.headers).inspect_err(|why| {
                if why.status == StatusCode::UNAUTHORIZED {
                    broker.meters.refused(Refused::Unauthenticated);
                }
            })?;
        let name = Path::<String>::from_request_parts(parts, front).await;
        let Path(name) = name.map_err(|_| Refusal::invalid("the name in the path is not UTF-8"))?;
        Ok(Self { front: front.clone(), session, name })
    }
}

/// A failure of the binary protocol, under the same code.
pub(super) fn refusal(failure: impl Into<RequestError>) -> Refusal {
    let RequestError { code, outcome, message, .. } = failure.into();
    let outcome_unknown = outcome == Outcome::Unknown;
    let (status, code) = match code {
        Code::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::Denied => (StatusCode::FORBIDDEN, "denied"),
        Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Code::LimitReached => (StatusCode::SERVICE_UNAVAILABLE, "limit_reached"),
        Code::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        Code::Moved | Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Code::Timeout if outcome_unknown => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
        Code::Timeout => (StatusCode::REQUEST_TIMEOUT, "timeout"),
        Code::Internal | Code::UnsupportedVersion | Code::Other => {
            (StatusCode::INTERNAL_SERVER_ERROR, "internal")
        }
    };
    Refusal { status, code, message, outcome_unknown }
}
