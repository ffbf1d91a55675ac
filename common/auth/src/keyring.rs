//! The keys in force, and the way from what a client presents to a session.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use felix_fila_config::Secret;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::key::{ANONYMOUS, BOOTSTRAP};
use crate::session::Held;
use crate::{
    Credential, Digest, Grant, Invalid, Key, MasterKey, Session, Token, Verifier, audit, secret,
};

/// The keys in force. Clones share them.
#[derive(Debug, Clone)]
pub struct Keyring(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    enabled: bool,
    /// What everyone has while auth is off.
    superadmin: watch::Sender<Held>,
    keys: RwLock<Keys>,
}

#[derive(Debug, Default)]
struct Keys {
    bootstrap: Option<(Digest, watch::Sender<Held>)>,
    by_id: HashMap<String, Live>,
    /// From a certificate's name to its key's id.
    by_subject: HashMap<String, String>,
    tokens: Option<Arc<dyn Verifier>>,
}

#[derive(Debug)]
struct Live {
    credential: Credential,
    held: watch::Sender<Held>,
}

/// Why a peer was not let in. It does not tell a key that never was from one that is revoked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    /// It presented nothing.
    #[error("this server needs an API key or a client certificate")]
    Missing,
    /// Its secret is that of no key in force.
    #[error("the API key is wrong, or has been revoked")]
    WrongKey,
    /// No key in force is for any of its certificate's names.
    #[error("the client certificate's names {0:?} have no grants, and no API key was given")]
    UnknownCertificate(Vec<String>),
    /// Its token is not in force.
    #[error("the token is refused: {0}")]
    WrongToken(Invalid),
    /// Its key is for signing, and this server cannot derive the secret.
    #[error("the key was not made with this node's auth.sqs_master_key_file")]
    WrongMasterKey,
}

impl Keyring {
    /// Auth is off: everyone is a superadmin, whatever they present.
    pub fn disabled() -> Self {
        Self::with(false)
    }

    /// Auth is on. Until [`replace`](Self::replace), only `bootstrap` gets in, as a superadmin.
    pub fn new(bootstrap: Option<&Secret>) -> Self {
        let keyring = Self::with(true);
        keyring.set_bootstrap(bootstrap);
        keyring
    }

    fn with(enabled: bool) -> Self {
        let superadmin = watch::Sender::new(Some(Grant::everything()));
        Self(Arc::new(Shared { enabled, superadmin, keys: RwLock::default() }))
    }

    /// Takes the bootstrap key as it has been `read` again. One that cannot be read is withdrawn,
    /// since deleting its file is how it is meant to go.
    pub fn reload_bootstrap(&self, read: Result<Option<Secret>, Invalid>) {
        match &read {
            Ok(_) => tracing::info!("reloading certificates and keys"),
            Err(error) => tracing::warn!(%error, "withdrawing the bootstrap key"),
        }
        self.set_bootstrap(read.ok().flatten().as_ref());
    }

    /// Makes `secret` the bootstrap key. If that was another, its sessions are revoked.
    fn set_bootstrap(&self, secret: Option<&Secret>) {
        let digest = secret.map(|secret| Digest::of(secret.expose().trim()));
        let bootstrap = &mut self.0.keys.write().bootstrap;
        if bootstrap.as_ref().map(|(old, _)| old) != digest.as_ref() {
            let new = digest.map(|digest| (digest, watch::Sender::new(Some(Grant::everything()))));
            std::mem::replace(bootstrap, new).inspect(|(_, held)| _ = held.send_replace(None));
        }
    }

    /// Lets in whoever has a token that `verifier` takes.
    pub fn accept_tokens(&self, verifier: Arc<dyn Verifier>) {
        self.0.keys.write().tokens = Some(verifier);
    }

    /// Whether auth is on.
    pub fn is_enabled(&self) -> bool {
        self.0.enabled
    }

    /// Whether anyone could get in, given whether the server asks for client `certificates`.
    pub fn has_way_in(&self, certificates: bool) -> bool {
        let keys = self.0.keys.read();
        let is_usable = |live: &Live| match live.credential {
            Credential::Sha256(_) => true,
            Credential::Certificate(_) => certificates,
            Credential::Sqs(_) => false,
        };
        !self.0.enabled
            || keys.bootstrap.is_some()
            || keys.tokens.is_some()
            || keys.by_id.values().any(is_usable)
    }

    /// Whether a key in force is for one of a client certificate's `names`.
    pub fn knows_certificate(&self, names: &[String]) -> bool {
        let keys = self.0.keys.read();
        names.iter().any(|name| keys.by_subject.contains_key(name))
    }

    /// Whether these credentials could be those of a key that is newer than this keyring.
    pub fn may_lack(&self, api_key: Option<&str>, certificate_names: &[String]) -> bool {
        self.0.enabled
            && match api_key.map(str::trim).filter(|secret| !secret.is_empty()) {
                Some(secret) => secret::id_of(secret)
                    .is_some_and(|id| !self.0.keys.read().by_id.contains_key(id)),
                None => !certificate_names.is_empty() && !self.knows_certificate(certificate_names),
            }
    }

    /// Puts `keys` in force in place of those that were. When this returns, every session
    /// answers by them, and those of a key that is gone or has a new credential are revoked.
    pub fn replace(&self, keys: impl IntoIterator<Item = Key>) {
        let mut current = self.0.keys.write();
        let mut old = std::mem::take(&mut current.by_id);
        current.by_subject.clear();
        for Key { id, credential, grants, .. } in keys {
            if current.by_id.contains_key(&id) {
                continue;
            }
            if let Credential::Certificate(subject) = &credential {
                current.by_subject.insert(subject.clone(), id.clone());
            }
            let same = old.get(&id).is_some_and(|live| live.credential == credential);
            let live = same.then(|| old.remove(&id)).flatten();
            let live = live.unwrap_or_else(|| Live { credential, held: watch::Sender::new(None) });
            let grants = Some(grants);
            if *live.held.borrow() != grants {
                live.held.send_replace(grants);
            }
            current.by_id.insert(id, live);
        }
        for revoked in old.into_values() {
            revoked.held.send_replace(None);
        }
    }

    /// The secret of the signing key `id`, and the session of a `peer` whose signature proves to
    /// be made with it. A refusal is logged.
    pub fn signer(
        &self,
        id: &str,
        master: Option<&MasterKey>,
        peer: SocketAddr,
    ) -> Result<(Secret, Session), Unauthenticated> {
        let (id, why) = match self.0.keys.read().by_id.get(id) {
            Some(Live { credential: Credential::Sqs(digest), held }) => {
                let secret = master.map(|master| master.derive(id));
                match secret.filter(|secret| Digest::of(secret.expose()) == *digest) {
                    Some(secret) => return Ok((secret, Session::new(id, peer, held.subscribe()))),
                    None => (Some(id), Unauthenticated::WrongMasterKey),
                }
            }
            other => (other.and(Some(id)), Unauthenticated::WrongKey),
        };
        audit::refused(id, peer, "authenticate", &why);
        Err(why)
    }

    /// Lets `peer` in by a `token` alone, for a place where an API key must not work. A refusal is logged.
    pub fn authenticate_token(
        &self,
        token: &str,
        peer: SocketAddr,
    ) -> Result<Session, Unauthenticated> {
        if !self.0.enabled {
            return self.authenticate(None, &[], peer);
        }
        let verifier = self.0.keys.read().tokens.clone();
        let token = match verifier {
            _ if !Token::is_one(token) => {
                Err(Invalid("it is not a JWT; an API key does not go here".into()))
            }
            Some(verifier) => verifier.verify(token),
            None => Err(Invalid("this server has no key to check tokens with".into())),
        };
        let session =
            token.map(|it| Session::of_token(it, peer)).map_err(Unauthenticated::WrongToken);
        session.inspect_err(|why| audit::refused(None, peer, "authenticate", why))
    }

    /// Lets `peer` in by its `api_key`, which may be a token, or, if it gave none, by the first name of its verified
    /// client certificate that has a key. A refusal is logged.
    pub fn authenticate(
        &self,
        api_key: Option<&str>,
        certificate_names: &[String],
        peer: SocketAddr,
    ) -> Result<Session, Unauthenticated> {
        if !self.0.enabled {
            return Ok(Session::new(ANONYMOUS, peer, self.0.superadmin.subscribe()));
        }
        let keys = self.0.keys.read();
        let refuse = |id: Option<&str>, why| {
            audit::refused(id, peer, "authenticate", &why);
            Err(why)
        };
        if let Some(secret) = api_key.map(str::trim).filter(|secret| !secret.is_empty()) {
            let digest = Digest::of(secret);
            if let Some((_, held)) = keys.bootstrap.as_ref().filter(|(own, _)| *own == digest) {
                return Ok(Session::new(BOOTSTRAP, peer, held.subscribe()));
            }
            if Token::is_one(secret) {
                drop(keys);
                return self.authenticate_token(secret, peer);
            }
            // Only the id of a real key is logged: anything else may be someone's secret.
            return match secret::id_of(secret).and_then(|id| keys.by_id.get_key_value(id)) {
                Some((id, live)) if live.credential == Credential::Sha256(digest) => {
                    Ok(Session::new(id, peer, live.held.subscribe()))
                }
                other => refuse(other.map(|(id, _)| id.as_str()), Unauthenticated::WrongKey),
            };
        }
        match certificate_names.iter().find_map(|name| keys.by_subject.get(name)) {
            Some(id) => Ok(Session::new(id, peer, keys.by_id[id].held.subscribe())),
            None if certificate_names.is_empty() => refuse(None, Unauthenticated::Missing),
            None => refuse(None, Unauthenticated::UnknownCertificate(certificate_names.into())),
        }
    }
}
