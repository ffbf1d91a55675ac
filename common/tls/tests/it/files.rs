//! Certificates and keys as openssl writes them, and as people then save them.

use std::fs;
use std::path::Path;
use std::process::Command;

use felix_fila_tls::ServerTls;
use felix_fila_tls::testing::{Authority, Issued};

use crate::{client, handshake, server};

fn openssl(dir: &Path, arguments: &str) {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(dir).output();
    let output = output.expect("these tests need openssl");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_kind_of_key_serves_a_chain() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, new) = (dir.path(), "req -x509 -nodes -newkey ed25519");
    openssl(dir, &format!("{new} -subj /CN=root -keyout root.key -out root.crt"));
    openssl(
        dir,
        &format!("{new} -subj /CN=mid -keyout mid.key -out mid.crt -CA root.crt -CAkey root.key"),
    );
    for (make, label) in [
        ("genrsa -traditional -out key 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm rsa -out key", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-384 -out key", "BEGIN PRIVATE KEY"),
        ("genpkey -algorithm ed25519 -out key", "BEGIN PRIVATE KEY"),
    ] {
        openssl(dir, make);
        openssl(
            dir,
            "req -x509 -key key -subj /CN=leaf -out leaf -CA mid.crt -CAkey mid.key -addext \
             basicConstraints=CA:FALSE -addext subjectAltName=URI:spiffe://a/b,DNS:localhost",
        );
        let read = |name| fs::read_to_string(dir.join(name)).unwrap();
        assert!(read("key").contains(label), "{make}");
        fs::write(dir.join("chain"), read("leaf") + &read("mid.crt")).unwrap();
        let (issued, root) =
            (Issued { cert: dir.join("chain"), key: dir.join("key") }, dir.join("root.crt"));
        let seen = handshake(&client(&root, Some(issued.clone())), &server(&issued, Some(&root)));
        assert_eq!(seen.unwrap(), [["spiffe://a/b", "localhost", "leaf"]; 2], "{make}");
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_itself_and_for_its_names() {
    let dir = tempfile::tempdir().unwrap();
    let [good, other] = ["localhost", "other"].map(|name| {
        let names = format!("-subj /CN={name} -addext subjectAltName=DNS:{name}");
        let files = format!("-keyout {name}.key -out {name}.crt");
        openssl(dir.path(), &format!("req -x509 -nodes -newkey ed25519 {names} {files}"));
        let path = dir.path().join(name);
        Issued { cert: path.with_extension("crt"), key: path.with_extension("key") }
    });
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
    openssl(dir.path(), "pkey -in a.key -aes128 -passout pass:x -out locked.key");
    openssl(dir.path(), "genrsa -out weak.key 1024");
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
