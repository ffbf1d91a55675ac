//! Certificates and keys as openssl writes them, and as people then save them.

use std::fs;
use std::path::{Path, PathBuf};

use felix_fila_tls::ServerTls;
use felix_fila_tls::testing::{Authority, Issued};

use crate::{client, handshake, server};

/// A file that `make.sh` beside it has made.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn pair(name: &str) -> Issued {
    Issued { cert: fixture(&format!("{name}.crt")), key: fixture(&format!("{name}.key")) }
}

#[test]
fn every_kind_of_key_serves_a_chain() {
    for (kind, label) in [
        ("rsa-pkcs1", "BEGIN RSA PRIVATE KEY"),
        ("rsa-pkcs8", "BEGIN PRIVATE KEY"),
        ("p256-sec1", "BEGIN EC PRIVATE KEY"),
        ("p384-pkcs8", "BEGIN PRIVATE KEY"),
        ("ed25519-pkcs8", "BEGIN PRIVATE KEY"),
    ] {
        let (issued, root) = (pair(kind), fixture("root.crt"));
        assert!(fs::read_to_string(&issued.key).unwrap().contains(label), "{kind}");
        let seen = handshake(&client(&root, Some(issued.clone())), &server(&issued, Some(&root)));
        assert_eq!(seen.unwrap(), [["spiffe://a/b", "localhost", "leaf"]; 2], "{kind}");
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_itself_and_for_its_names() {
    let [good, other] = ["localhost", "other"].map(pair);
    let meet = |ca: &Issued, served| handshake(&client(&ca.cert, None), &server(served, None));
    assert!(meet(&good, &good).is_ok());
    assert!(meet(&other, &good).unwrap_err()[0].contains("not one signed by a trusted CA"));
    assert!(meet(&other, &other).unwrap_err()[0].contains("not valid for name"));
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::new(dir.path(), "ca");
    let issued = authority.issue("a", &["localhost"]);
    let both = [&issued.key, &issued.cert].map(|path| fs::read_to_string(path).unwrap()).concat();
    for saved in [
        format!("\u{feff}{}", both.replace('\n', "\r\n")).into_bytes(),
        format!("Bag Attributes\n  {}", both.replace('\n', " \n  ")).into_bytes(),
        [b"friendlyName: caf\xe9\n", both.as_bytes()].concat(),
        format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        fs::write(&issued.cert, saved).unwrap();
        let one_file = Issued { cert: issued.cert.clone(), key: issued.cert.clone() };
        assert!(handshake(&client(&authority.ca, None), &server(&one_file, None)).is_ok());
    }
}

#[test]
fn a_server_names_the_file_that_it_cannot_use() {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::new(dir.path(), "ca");
    let whole = fs::read_to_string(authority.issue("a", &[]).key).unwrap();
    authority.issue_expired("old", &[]);
    fs::write(dir.path().join("cut.key"), &whole[..100]).unwrap();
    for name in ["locked.key", "weak.key"] {
        fs::copy(fixture(name), dir.path().join(name)).unwrap();
    }
    for (cert, key, fault) in [
        ("a.crt", "old.key", "old.key does not match the first certificate in"),
        ("old.crt", "old.key", "old.crt holds a certificate that expired on Jan  1"),
        ("a.key", "a.crt", "a.key holds no PEM certificate"),
        ("a.crt", "a.crt", "a.crt holds no PEM private key"),
        ("a.crt", "cut.key", "cut.key is cut short"),
        ("a.crt", "locked.key", "locked.key is encrypted"),
        ("a.crt", "weak.key", "weak.key holds a key that is not RSA of 2048"),
        ("a.crt", "none.key", "none.key: No such file"),
    ] {
        let error = ServerTls::load(&dir.path().join(cert), &dir.path().join(key), None);
        let error = error.unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}
