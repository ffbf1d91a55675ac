use std::pin::pin;

use felix_fila_auth::{
    Credential, Denied, Digest, Grant, Key, Keyring, Kind, Secret, Session, Unauthenticated,
    configured_secret,
};
use futures_util::FutureExt;

use crate::grant;

fn enter(ring: &Keyring, key: Option<&str>, names: &[&str]) -> Result<Session, Unauthenticated> {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    ring.authenticate(key, &names, ([127, 0, 0, 1], 1).into())
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = concat!(
        r#"[{"id":"01","name":"a","credential":{"sha256":"#,
        r#""ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},"#,
        r#""grants":["produce:a*"],"created_at_ms":7},"#,
        r#"{"id":"02","name":"b","credential":{"certificate":"b.example"},"#,
        r#""grants":[],"created_at_ms":8}]"#
    );
    let keys: Vec<Key> = serde_json::from_str(stored).unwrap();
    assert_eq!(keys[0].credential, Credential::Sha256(Digest::of("abc")));
    assert_eq!(serde_json::to_string(&keys).unwrap(), stored);
    assert_eq!(Key::check_all(&keys), Ok(()));
    assert!(Key::check_all([&keys[0], &keys[0]]).is_err());
    assert!(Key::check_all([&keys[1], &Key { id: "03".into(), ..keys[1].clone() }]).is_err());
    assert!(Key::check_all([&Key { id: "bootstrap".into(), ..keys[1].clone() }]).is_err());
}

#[test]
fn only_the_right_secret_or_certificate_gets_in() {
    let (key, secret) = Key::mint("a", vec![], 0).unwrap();
    let named = Key::for_certificate("b", "b.example", vec![], 0).unwrap();
    let ring = Keyring::new(Some(&Secret::new("root")));
    ring.replace([key.clone(), named.clone()]);
    let id = |key, names| enter(&ring, key, names).map(|session| session.key_id().to_owned());

    assert_eq!(id(Some(secret.expose()), &["b.example"]), Ok(key.id.clone()));
    assert_eq!(id(Some("root\n"), &[]), Ok("bootstrap".into()));
    assert_eq!(id(None, &["other", "b.example"]), Ok(named.id.clone()));
    assert_eq!(id(Some(""), &[]), Err(Unauthenticated::Missing));
    assert!(matches!(id(None, &["other"]), Err(Unauthenticated::UnknownCertificate(_))));
    for wrong in [format!("{}0", secret.expose()), format!("ffk_{}_", named.id), key.id.clone()] {
        let refused = enter(&ring, Some(&wrong), &["b.example"]).unwrap_err();
        assert_eq!(refused, Unauthenticated::WrongKey);
    }
    let shown = format!("{ring:?} {secret:?} {}", serde_json::to_string(&key).unwrap());
    assert!(!shown.contains(&secret.expose()[21..]) && !shown.contains("root"), "{shown}");

    let anyone = enter(&Keyring::disabled(), Some("wrong"), &[]).unwrap();
    assert_eq!(anyone.check_covers("mint", &Grant::everything()), Ok(()));
}

#[test]
fn a_certificate_key_is_a_way_in_only_where_certificates_are_asked_for() {
    let ring = Keyring::new(None);
    assert!(!ring.has_way_in(true));
    ring.replace([Key::for_certificate("b", "b.example", vec![], 0).unwrap()]);
    assert!(ring.has_way_in(true) && !ring.has_way_in(false));
}

#[test]
fn a_session_follows_its_key_as_it_is_narrowed_and_replaced() {
    let (mut key, secret) = Key::mint("a", vec![grant("consume:a*"), grant("cache:*")], 0).unwrap();
    let ring = Keyring::new(None);
    ring.replace([key.clone()]);
    let session = enter(&ring, Some(secret.expose()), &[]).unwrap();
    let mut lost = pin!(session.lost("consume", Kind::Consume, "ab"));
    assert_eq!(session.check_covers("mint", &[grant("consume:ab*")]), Ok(()));
    assert!(session.check_covers("mint", &[grant("consume:*")]).is_err());
    ring.replace([key.clone()]);
    assert_eq!(lost.as_mut().now_or_never(), None);

    key.regrant(&[], &[grant("consume:a*")]).unwrap();
    ring.replace([key.clone()]);
    assert!(lost.now_or_never().unwrap().to_string().ends_with("covers consume:ab"));
    assert!(session.allows(Kind::Cache, "x") && session.revoked().now_or_never().is_none());

    ring.replace([Key { credential: Credential::Sha256(Digest::of("new")), ..key.clone() }]);
    assert!(session.revoked().now_or_never().is_some());
    ring.replace([key]);
    assert!(matches!(session.check("get", Kind::Cache, "x"), Err(Denied::Revoked { .. })));
}

#[test]
fn a_secret_file_is_read_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        configured_secret("key", None, Some(file.path())).map_err(|error| error.to_string())
    };
    for saved in [&b"abc"[..], b"abc\n", b"\xef\xbb\xbfabc \r\n\r\n", b"\xff\xfea\0b\0c\0\n\0"] {
        assert_eq!(read(saved).unwrap().unwrap().expose(), "abc");
    }
    assert!(read(b"\n").unwrap_err().contains("holds no secret"));
    let error = read(b"hunter\xe8").unwrap_err();
    assert!(
        error.contains(file.path().to_str().unwrap()) && error.contains("not UTF-8"),
        "{error}"
    );
    assert!(read(b"a\0b\0c\0").unwrap_err().contains("byte-order mark"));
    let error = read(b"hunter2\nhunter3").unwrap_err();
    assert!(error.contains("one line") && !error.contains("hunter"), "{error}");
    assert!(configured_secret("key", Some(&Secret::new("a")), Some(file.path())).is_err());
}
