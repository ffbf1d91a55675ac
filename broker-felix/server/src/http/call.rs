//! Who makes a request, and what it is about.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use felix_broker::{Caller, Shutdown};
use felix_fila_http::{Peer, Refusal};
use felix_fila_wire::felix::error::{Code, RequestError};
use tokio_util::sync::CancellationToken;

use super::errors::refusal;
use crate::access::{Sessions, access_token};

/// An authenticated request. As over QUIC, the key is checked before anything else is looked at.
pub(super) struct Call {
    pub(super) caller: Caller,
    pub(super) peer: Peer,
    /// The stream, pattern or cache key in its path.
    pub(super) name: String,
}

/// The state of some routes: how their calls are let in, and what their `handlers` use.
pub(super) struct Routes<T> {
    sessions: Sessions,
    stopping: CancellationToken,
    takes_query_token: bool,
    pub(super) handlers: T,
}

impl<T> Routes<T> {
    pub(super) fn new(sessions: &Sessions, stopping: &CancellationToken, handlers: T) -> Self {
        Self {
            sessions: sessions.clone(),
            stopping: stopping.clone(),
            takes_query_token: false,
            handlers,
        }
    }

    /// Lets a token come as `?access_token=`.
    pub(super) fn with_query_token(self) -> Self {
        Self { takes_query_token: true, ..self }
    }
}

impl<T: Send + Sync> FromRequestParts<Arc<Routes<T>>> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        routes: &Arc<Routes<T>>,
    ) -> Result<Self, Refusal> {
        if routes.stopping.is_cancelled() {
            return Err(refusal(RequestError::refused(Code::Unavailable, Shutdown::REASON)));
        }
        let peer = Peer::from_request_parts(parts, routes).await?;
        let token = access_token(&parts.uri)?;
        if token.is_some() && !routes.takes_query_token {
            return Err(Refusal::unauthenticated(
                "access_token is for subscribing; use `Authorization: Bearer`",
            ));
        }
        let caller = routes
            .sessions
            .of_request(&peer, &parts.headers, token.as_deref())
            .await
            .map_err(refusal)??;
        let name = Path::<String>::from_request_parts(parts, routes).await;
        let Path(name) = name.map_err(|_| Refusal::invalid("the name in the path is not UTF-8"))?;
        Ok(Self { caller, peer, name })
    }
}

/// How a handler takes that state.
pub(super) type Shared<T> = State<Arc<Routes<T>>>;
