//! What a caller has asked to subscribe to, and the grants that it needs for that.

use std::sync::Arc;

use felix_fila_auth::{Denied, Kind, Session};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::name::{Pattern, check_stream, inbox_of};

use crate::caller::{Caller, denial};
use crate::cluster::Side;

/// A stream or a pattern that a caller may subscribe to.
#[derive(Clone)]
pub struct AllowedPattern {
    pub(super) pattern: Pattern,
    pub(super) group: Option<Arc<str>>,
    /// The key that an inbox would belong to.
    pub(super) owner: Option<Arc<str>>,
    pub(super) side: Side,
}

impl AllowedPattern {
    /// Requires a valid `pattern`, and a `subscribe` grant that covers all of it. An inbox needs none.
    pub fn new(caller: &Caller, pattern: &str) -> Result<Self, RequestError> {
        let (pattern, owner) = (Pattern::parse(pattern)?, caller.acting_for(None)?);
        Self { pattern, group: None, owner, side: caller.side() }.checked(caller)
    }

    /// The same as a member of `group`, if there is one. That needs a `group` grant too.
    pub fn in_group(self, caller: &Caller, group: Option<&str>) -> Result<Self, RequestError> {
        let Some(group) = group else { return Ok(self) };
        let invalid = |why| RequestError::refused(Code::Invalid, why);
        check_stream(group)
            .map_err(|why| invalid(format!("a group is named as a stream is, and {why}")))?;
        if self.inbox().is_some() {
            return Err(invalid("a reply address has no groups".into()));
        }
        Self { group: Some(group.into()), ..self }.checked(caller)
    }

    /// The same for the `client` of a broker, if there is one, whose key an inbox then belongs to.
    pub fn acting_for(self, caller: &Caller, client: Option<&str>) -> Result<Self, RequestError> {
        Ok(Self { owner: caller.acting_for(client)?, ..self })
    }

    /// The stream or pattern.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The group that it joins.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// The inbox that it lies within.
    pub fn inbox(&self) -> Option<&str> {
        inbox_of(self.pattern.as_str())
    }

    /// The id of the key that its inbox belongs to, if it has one and auth is on.
    pub fn inbox_owner(&self) -> Option<&str> {
        self.inbox().and(self.owner.as_deref())
    }

    /// Requires that the grants of `caller` still cover it.
    pub fn recheck(&self, caller: &Caller) -> Result<(), RequestError> {
        self.check(&caller.session).map_err(denial)
    }

    /// Returns once they do not. Cancel safe.
    pub async fn lost(&self, caller: &Caller) -> RequestError {
        let mut session = caller.session.clone();
        loop {
            match self.check(&session) {
                Ok(()) => session.changed().await,
                Err(denied) => return denial(denied),
            }
        }
    }

    fn checked(self, caller: &Caller) -> Result<Self, RequestError> {
        self.check(&caller.session).map(|()| self).map_err(|denied| caller.refuse(denied))
    }

    fn check(&self, session: &Session) -> Result<(), Denied> {
        if self.inbox().is_some() {
            return session.check_live("subscribe");
        }
        session.check("subscribe", Kind::Subscribe, self.pattern.as_str())?;
        self.group().map_or(Ok(()), |group| session.check("join", Kind::Group, group))
    }
}
