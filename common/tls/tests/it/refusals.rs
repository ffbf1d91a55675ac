//! Each failed handshake is explained on both sides.

use std::sync::Arc;

use felix_fila_tls::rustls::ServerConnection;
use felix_fila_tls::testing::Authority;
use felix_fila_tls::{ServerTls, explain, is_tls, provider};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;

use crate::{client, handshake, server};

#[test]
fn both_sides_learn_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, theirs] = ["ours", "theirs"].map(|name| Authority::new(dir.path(), name));
    let mutual = server(&ours.issue("server", &["localhost"]), Some(&ours.ca));
    let misnamed = server(&ours.issue("misnamed", &["elsewhere"]), None);
    let (stranger, lapsed) = (theirs.issue("a", &[]), ours.issue_expired("b", &[]));
    for (ca, identity, server, causes) in [
        (&ours.ca, None, &mutual, ["requires a client certificate", "gave no certificate"]),
        (&ours.ca, Some(stranger), &mutual, ["does not trust the CA", "not signed by a trusted"]),
        (&ours.ca, Some(lapsed), &mutual, ["our certificate has expired", "certificate expired"]),
        (&theirs.ca, None, &mutual, ["not signed by a trusted", "does not trust the CA"]),
        (&ours.ca, None, &misnamed, ["not valid for name \"localhost\"", "for the name"]),
    ] {
        let said = handshake(&client(ca, identity), server).unwrap_err();
        assert!(said[0].contains(causes[0]) && said[1].contains(causes[1]), "{said:?}");
    }

    let mut connection = ServerConnection::new(mutual).unwrap();
    connection.read_tls(&mut &b"GET / HTTP/1.1\r\n"[..]).unwrap();
    assert!(explain(&connection.process_new_packets().unwrap_err()).contains("plaintext"));
    assert!(!is_tls(b'G') && is_tls(0x16));
}

#[test]
fn a_listed_self_signed_certificate_still_expires() {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(2020, 1, 1);
    let pair = KeyPair::generate().unwrap();
    let (made, ca) = (params.self_signed(&pair).unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&ca, made.pem()).unwrap();
    let key = PrivatePkcs8KeyDer::from(pair.serialize_der()).into();
    let certified = CertifiedKey::from_der(vec![made.der().clone()], key, &provider()).unwrap();
    let server = Arc::new(ServerTls::fixed(certified, None).unwrap().config(None).unwrap());
    let said = handshake(&client(ca.path(), None), &server).unwrap_err();
    assert!(said.iter().all(|cause| cause.contains("expired")), "{said:?}");
}
