//! What one authenticated peer may do, as of now.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use crate::token::ID_PREFIX;
use crate::{Grant, Kind, Token, audit};

/// A key's grants, or `None` once it is revoked.
pub(crate) type Held = Option<Vec<Grant>>;

/// A peer's standing, which follows its key. Clones are cheap, and a check allocates nothing
/// unless it fails.
#[derive(Debug, Clone)]
pub struct Session {
    key_id: Arc<str>,
    peer: SocketAddr,
    held: watch::Receiver<Held>,
}

/// Why a session may not do something.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// Its key is no longer in force, or its token has expired.
    #[error("{}", why_ended(key_id))]
    Revoked {
        /// The key.
        key_id: Arc<str>,
    },
    /// Its key lacks a grant.
    #[error("key {key_id} has no grant that covers {needed}")]
    Lacks {
        /// The key.
        key_id: Arc<str>,
        /// The grant that would do, with any control character escaped.
        needed: String,
    },
}

fn why_ended(key_id: &str) -> String {
    match key_id.starts_with(ID_PREFIX) {
        true => "the token has expired".into(),
        false => format!("key {key_id} has been revoked"),
    }
}

impl Session {
    pub(crate) fn new(key_id: &str, peer: SocketAddr, held: watch::Receiver<Held>) -> Self {
        Self { key_id: key_id.into(), peer, held }
    }

    /// One that is revoked when `token` expires.
    pub(crate) fn of_token(Token { subject, grants, life }: Token, peer: SocketAddr) -> Self {
        let (expire, held) = watch::channel(Some(grants));
        tokio::spawn(async move {
            if tokio::time::timeout(life, expire.closed()).await.is_err() {
                expire.send_replace(None);
            }
        });
        Self::new(&format!("{ID_PREFIX}{}", subject.escape_debug()), peer, held)
    }

    /// Whether it rests on a token.
    pub fn is_token(&self) -> bool {
        self.key_id.starts_with(ID_PREFIX)
    }

    /// The id of its key: `bootstrap` for the bootstrap key, and `anonymous` with auth off.
    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// The id of its key, unless auth is off.
    pub fn key(&self) -> Option<&str> {
        Some(self.key_id()).filter(|id| *id != crate::key::ANONYMOUS)
    }

    /// Where it is connected from.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Whether it has `kind` of access to `name`. This logs nothing: it is for filtering a list.
    pub fn allows(&self, kind: Kind, name: impl AsRef<[u8]>) -> bool {
        self.holds(|grant| grant.allows(kind, &name))
    }

    /// Whether it has `kind` of access to anything.
    pub fn has_any(&self, kind: Kind) -> bool {
        self.holds(|grant| grant.kind() == kind)
    }

    /// Requires `kind` of access to `name` for `operation`, and logs a refusal. A pattern must
    /// lie within one grant, so a server-wide call checks [`Kind::Admin`] for `*`.
    pub fn check(&self, operation: &str, kind: Kind, name: impl AsRef<[u8]>) -> Result<(), Denied> {
        if self.allows(kind, &name) {
            return Ok(());
        }
        let name = String::from_utf8_lossy(name.as_ref());
        Err(self.deny(operation, format!("{kind}:{}", name.escape_debug())))
    }

    /// Requires only that the key is still in force.
    pub fn check_live(&self, operation: &str) -> Result<(), Denied> {
        let live = self.held.borrow().is_some();
        if live { Ok(()) } else { Err(self.deny(operation, String::new())) }
    }

    /// Requires that it holds all that `grants` would give, since nobody grants more than that.
    pub fn check_covers(&self, operation: &str, grants: &[Grant]) -> Result<(), Denied> {
        match grants.iter().find(|wanted| !self.holds(|grant| grant.covers(wanted))) {
            Some(beyond) => Err(self.deny(operation, beyond.to_string())),
            None => self.check_live(operation),
        }
    }

    /// Returns once the key's grants differ from what this handle last saw here, or the key is
    /// revoked. The caller then checks again what it has running. Cancel safe.
    pub async fn changed(&mut self) {
        if self.held.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns once the key is revoked. Cancel safe.
    pub async fn revoked(&self) -> Denied {
        if self.held.clone().wait_for(Option::is_none).await.is_err() {
            std::future::pending::<()>().await;
        }
        Denied::Revoked { key_id: self.key_id.clone() }
    }

    /// Returns, and logs, once [`check`](Self::check) would fail. Cancel safe.
    pub async fn lost(&self, operation: &str, kind: Kind, name: &str) -> Denied {
        let mut session = self.clone();
        loop {
            match session.check(operation, kind, name) {
                Ok(()) => session.changed().await,
                Err(denied) => return denied,
            }
        }
    }

    /// Logs that this session changed `subject` by an admin `operation`.
    pub fn audit(&self, operation: &str, subject: impl Debug) {
        audit::changed(&self.key_id, self.peer, operation, &subject);
    }

    fn holds(&self, wanted: impl Fn(&Grant) -> bool) -> bool {
        self.held.borrow().as_ref().is_some_and(|grants| grants.iter().any(wanted))
    }

    fn deny(&self, operation: &str, needed: String) -> Denied {
        let key_id = self.key_id.clone();
        let denied = match *self.held.borrow() {
            Some(_) => Denied::Lacks { key_id, needed },
            None => Denied::Revoked { key_id },
        };
        audit::refused(Some(&self.key_id), self.peer, operation, &denied);
        denied
    }
}
