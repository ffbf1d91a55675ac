//! Making, listing, changing and revoking keys.
//!
//! The caller's standing is checked again when a change is decided, so a key that was revoked
//! while its call waited leaves no successor behind.

use std::ops::Bound;

use felix_fila_auth::{Credential, Grant, Invalid, Key, Kind, MasterKey, Session, limits::KEYS};
use felix_fila_wire::fila::{
    Code, WireError,
    admin::Page,
    keys::{KeySummary, NewKey, Secret},
};

use crate::{
    access::refusal,
    limits::within,
    meta::Meta,
    registry::{Change, Registry},
};

/// Even with the most and the longest grants, this many fit a frame.
const PAGE: usize = 100;

pub(super) async fn create(
    meta: &Meta,
    master: Option<&MasterKey>,
    caller: &Session,
    name: &str,
    grants: &[String],
    certificate: bool,
    sqs: bool,
) -> Result<NewKey, WireError> {
    let (grants, now) = (parse(grants)?, meta.clock.now().wall);
    let with_secret = |(key, secret)| (key, Some(secret));
    let (key, secret) = match (certificate, sqs) {
        (false, false) => Key::mint(name, grants, now).map(with_secret),
        (true, false) => Key::for_certificate(name, name, grants, now).map(|key| (key, None)),
        (false, true) => {
            let why = "an SQS key is derived from auth.sqs_master_key_file, which is not set";
            let master = master.ok_or_else(|| WireError::invalid(why))?;
            Key::for_sqs(name, master, grants, now).map(with_secret)
        }
        (true, true) => {
            return Err(WireError::invalid("a key is for certificates or for SQS, not both"));
        }
    }
    .map_err(invalid)?;
    let (id, subject, maker) = (key.id.clone(), describe(&key), caller.clone());
    meta.change(move |registry| {
        maker.check_covers("create_key", &key.grants).map_err(refusal)?;
        check_readable(registry, &key.grants)?;
        within("the number of keys", registry.keys().len() + 1, KEYS)?;
        match registry.keys().values().find(|other| other.credential == key.credential) {
            None => Ok((Some(Change::PutKey(key)), ())),
            Some(Key { id, name, .. }) => Err(WireError::refused(
                Code::EXISTS,
                format!(
                    "the certificate name {name:?} has a key already; see `fila auth grant {id}`"
                ),
            )),
        }
    })
    .await?;
    caller.audit("create_key", subject);
    Ok(NewKey { id, secret: secret.map(|secret| Secret(secret.expose().into())) })
}

pub(super) async fn grant(
    meta: &Meta,
    caller: &Session,
    id: String,
    add: &[String],
    remove: &[String],
    request: Option<u64>,
) -> Result<(), WireError> {
    let (add, remove, giver) = (parse(add)?, parse(remove)?, caller.clone());
    let subject = meta.change_once(request, move |registry| {
        giver.check_covers("grant_key", &add).map_err(refusal)?;
        check_readable(registry, &add)?;
        let old = find(registry, &id)?;
        let mut key = old.clone();
        key.regrant(&add, &remove).map_err(invalid)?;
        let subject = (key != *old).then(|| describe(&key));
        Ok((subject.is_some().then_some(Change::PutKey(key)), subject))
    });
    subject.await?.into_iter().for_each(|subject| caller.audit("grant_key", subject));
    Ok(())
}

pub(super) async fn revoke(meta: &Meta, caller: &Session, id: String) -> Result<(), WireError> {
    let revoker = caller.clone();
    let subject = meta.change(move |registry| {
        revoker.check_live("revoke_key").map_err(refusal)?;
        let subject = describe(find(registry, &id)?);
        Ok((Some(Change::DeleteKey(id)), subject))
    });
    subject.await.map(|subject| caller.audit("revoke_key", subject))
}

pub(super) fn list(meta: &Meta, after: Option<String>) -> Page<KeySummary> {
    let keys = meta.read(|registry| registry.keys().clone());
    let after = after.map_or(Bound::Unbounded, Bound::Excluded);
    let mut keys = keys.range((after, Bound::Unbounded)).map(|(_, key)| KeySummary {
        id: key.id.clone(),
        name: key.name.clone(),
        certificate: matches!(key.credential, Credential::Certificate(_)),
        sqs: matches!(key.credential, Credential::Sqs(_)),
        grants: key.grants.iter().map(Grant::to_string).collect(),
        created_at: key.created_at_ms,
    });
    let items = keys.by_ref().take(PAGE).collect();
    super::page(items, keys.next().is_some(), |key| key.id.clone())
}

/// The id is not repeated, since a secret is easily given in its place.
fn find<'a>(registry: &'a Registry, id: &str) -> Result<&'a Key, WireError> {
    let message = "no key has that id; `fila auth list` shows them";
    registry.keys().get(id).ok_or_else(|| WireError::refused(Code::NOT_FOUND, message))
}

/// A node of level 1 would stop at a grant that it does not know.
fn check_readable(registry: &Registry, grants: &[Grant]) -> Result<(), WireError> {
    let new =
        grants.iter().map(Grant::kind).find(|kind| registry.level() < 2 && !kind.is_original());
    let why = |kind: Kind| format!("a {kind} grant needs every node to be up and upgraded");
    new.map_or(Ok(()), |kind| Err(WireError::invalid(why(kind))))
}

fn parse(grants: &[String]) -> Result<Vec<Grant>, WireError> {
    grants.iter().map(|grant| grant.parse().map_err(invalid)).collect()
}

fn describe(key: &Key) -> String {
    let grants: String = key.grants.iter().map(|grant| format!(" {grant}")).collect();
    format!("{} ({}){grants}", key.id, key.name)
}

fn invalid(why: Invalid) -> WireError {
    WireError::invalid(why.to_string())
}
