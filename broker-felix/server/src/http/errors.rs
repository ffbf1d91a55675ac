//! The broker's errors as HTTP answers.

use axum::http::StatusCode;
use felix_fila_http::Refusal;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};

/// An error of an operation, under the code that the binary protocol gives it.
pub(super) fn refusal(error: impl Into<RequestError>) -> Refusal {
    let RequestError { code, outcome, message, .. } = error.into();
    let outcome_unknown = outcome == Outcome::Unknown;
    let (status, code) = match code {
        Code::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::Denied => (StatusCode::FORBIDDEN, "denied"),
        Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Code::LimitReached => (StatusCode::SERVICE_UNAVAILABLE, "limit_reached"),
        Code::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        Code::NoResponders => (StatusCode::SERVICE_UNAVAILABLE, "no_responders"),
        Code::Moved | Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Code::Timeout if outcome_unknown => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
        Code::Timeout => (StatusCode::REQUEST_TIMEOUT, "timeout"),
        Code::Internal | Code::Drained | Code::UnsupportedVersion | Code::Other => {
            (StatusCode::INTERNAL_SERVER_ERROR, "internal")
        }
    };
    Refusal { outcome_unknown, ..Refusal::new(status, code, message) }
}
