//! The grant that each operation needs.
//!
//! No request can be answered with success without a [`Permitted`], which only this module makes,
//! from a match that has no catch-all. So a new operation does not compile until it is listed here.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use felix_fila_auth::{Denied, Kind, Session};
use felix_fila_wire::felix::cache;
use felix_fila_wire::felix::control::Request;
use felix_fila_wire::felix::error::{Code, RequestError};

use crate::store::qualify;

/// Anything that a client can ask for.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Control(&'a Request),
    Credit,
    Publish { stream: &'a str },
    Subscribe { pattern: &'a str },
    Flush,
    Cache { key: &'a [u8], operation: &'a cache::Operation },
}

/// Proof that an operation was allowed.
#[derive(Clone, Copy)]
pub(crate) struct Permitted(());

impl Operation<'_> {
    /// Checks it against the session's grants as they are now. A refusal is logged.
    pub(crate) fn permit(self, session: &Session) -> Result<Permitted, RequestError> {
        let config = |name, key: &str| session.check(name, Kind::Config, &*qualify(key));
        let verdict = match self {
            Self::Publish { stream } => session.check("publish", Kind::Publish, stream),
            Self::Cache { key, operation } => match operation {
                cache::Operation::Put { .. } => session.check("cache_put", Kind::Cache, key),
                cache::Operation::Get => session.check("cache_get", Kind::Cache, key),
                cache::Operation::Delete => session.check("cache_delete", Kind::Cache, key),
            },
            Self::Control(Request::Subscribe { pattern, .. }) => {
                return Operation::Subscribe { pattern }.permit(session);
            }
            Self::Subscribe { pattern } => session.check("subscribe", Kind::Subscribe, pattern),
            Self::Control(Request::Stats) => session.check("stats", Kind::Admin, "*"),
            Self::Control(Request::SetConfig { key, .. }) => config("set_config", key),
            Self::Control(Request::GetConfig { key }) => config("get_config", key),
            Self::Control(Request::DeleteConfig { key }) => config("delete_config", key),
            Self::Control(Request::ListConfig { prefix }) => {
                config("list_config", &format!("{prefix}*"))
            }
            // These touch only what the connection has been allowed already.
            Self::Control(Request::Hello { .. }) => session.check_live("hello"),
            Self::Control(Request::Unsubscribe { .. }) => session.check_live("unsubscribe"),
            Self::Control(Request::View) => session.check_live("view"),
            Self::Credit => session.check_live("credit"),
            Self::Flush => session.check_live("flush"),
        };
        verdict.map(|()| Permitted(())).map_err(refusal)
    }
}

/// What the client is told.
pub(crate) fn refusal(denied: Denied) -> RequestError {
    let code = match denied {
        Denied::Revoked { .. } => Code::Unauthenticated,
        Denied::Lacks { .. } => Code::Denied,
    };
    RequestError::refused(code, denied.to_string())
}
