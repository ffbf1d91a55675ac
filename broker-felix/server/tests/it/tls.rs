//! Configured certificates, on both sides, and their renewal.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use felix_fila::felix::{Client, ClientConfig};
use felix_fila_harness::{BrokerBuilder, wait_until};
use felix_fila_tls::testing::Authority;

use crate::support::*;

const MUTUAL: &str =
    "tls_cert_file: server.crt\ntls_key_file: server.key\ntls_client_ca_file: ca.pem";

fn mutual() -> (BrokerBuilder, Authority) {
    let setup = setup(MUTUAL);
    let authority = Authority::new(setup.dir(), "ca");
    authority.issue("server", &["127.0.0.1"]);
    (setup, authority)
}

#[test]
fn a_certificate_that_cannot_be_served_stops_the_start_and_the_check() {
    for (yaml, words) in [
        ("tls_cert_file: a.crt", "config:1: tls_cert_file: needs tls_key_file"),
        ("tls_key_file: a.key", "needs tls_cert_file"),
        ("tls_cert_file: a.crt\ntls_key_file: old.key", "old.key does not match"),
        (
            "tls_cert_file: old.crt\ntls_key_file: old.key",
            "old.crt holds a certificate that expired",
        ),
        ("tls_client_ca_file: a.key", "a.key holds no PEM certificate"),
    ] {
        let setup = setup(yaml);
        let authority = Authority::new(setup.dir(), "ca");
        authority.issue("a", &[]);
        authority.issue_expired("old", &[]);
        for command in [setup.command(), setup.command().args(["--check"])] {
            let error = command.run().failure();
            assert!(error.contains(words), "{error}");
        }
    }
}

#[test]
fn a_failed_handshake_is_explained_to_the_client_and_in_the_log() {
    let (setup, authority) = mutual();
    Authority::new(setup.dir(), "other").issue("stranger", &[]);
    authority.issue("good", &[]);
    authority.issue_expired("lapsed", &[]);
    let broker = setup.start();
    let stats = |flags: &str| broker.client(["stats"]).args(flags.split(' ')).run();
    let good = "--cert good.crt --cert-key good.key";
    stats(&format!("--ca ca.pem {good}")).success();
    let by_name = format!("--ca ca.pem {good} --addr localhost:{}", broker.addr().port());
    for (flags, told, logged) in [
        ("--ca ca.pem", "requires a client certificate", "gave no certificate"),
        (
            "--ca ca.pem --cert stranger.crt --cert-key stranger.key",
            "does not trust the CA",
            "not signed by a trusted CA",
        ),
        (
            "--ca ca.pem --cert lapsed.crt --cert-key lapsed.key",
            "has expired",
            "certificate expired",
        ),
        ("--ca ca.pem --cert good.crt --cert-key lapsed.key", "lapsed.key does not match", ""),
        ("--ca other.pem", "not signed by a trusted CA", "does not trust the CA"),
        (&by_name, "not valid for name \"localhost\"", "for the name that the peer dialled"),
    ] {
        let error = stats(flags).failure();
        assert!(error.contains(told) && error.lines().count() == 1, "{flags}: {error}");
        broker.wait_for_stderr(logged);
    }
    assert_eq!(broker.metric("felix_refusals_total{reason=\"tls\"}"), Some(5.0));
}

#[test]
fn a_client_certificate_is_an_identity_with_the_grants_of_its_name() {
    let (setup, authority) = mutual();
    authority.issue("web", &["web.example"]);
    authority.issue("nobody", &[]);
    let broker = Guarded::over(setup);
    let key = broker.create("web.example --certificate --grant publish:clicks");
    broker.learns("create_key", &key);
    let run = |name: &str, words: &str| {
        let command = broker.client(words.split(' ')).env("FELIX_CA", "ca.pem");
        let command = command.env("FELIX_CERT", format!("{name}.crt"));
        command.env("FELIX_CERT_KEY", format!("{name}.key")).run()
    };
    run("web", "pub clicks 1").success();
    assert!(run("web", "pub orders 1").failure().contains(&key.id));
    assert!(run("nobody", "pub clicks 1").failure().contains("[\"nobody\"] have no grants"));
    run("nobody", &format!("pub orders 1 --api-key {ROOT}")).success();
    broker.revoke(&key);
    assert!(run("web", "pub clicks 1").failure().contains("have no grants"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_entry_point_passes_its_credentials_to_felix() {
    let (setup, authority) = mutual();
    let (issued, file) = (authority.issue("web", &[]), setup.dir().join("secret"));
    fs::write(&file, ROOT).unwrap();
    let broker = Guarded::over(setup);
    let builder = felix_fila::Client::builder().felix(broker.addr().to_string());
    let builder = builder.felix_config(ClientConfig::default().api_key("wrong"));
    let builder = builder.ca_file(&authority.ca).client_cert(issued.cert, issued.key);
    assert!(builder.clone().connect().await.unwrap_err().to_string().contains("key is wrong"));
    for builder in [builder.clone().api_key(ROOT), builder.api_key_file(file)] {
        assert!(!format!("{builder:?}").contains(ROOT));
        builder.connect().await.unwrap().publish("s", "x").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_rotate_under_load_with_no_failed_request() {
    let setup = setup(&MUTUAL.replace(": ", ": ..data/"));
    let dir = setup.dir().to_owned();
    // Each generation has a CA of its own, so a client can tell which is served. As in a real
    // rotation, both sides trust the old and the new CA for a while.
    let names = ["0", "1", "2"];
    let authorities = names.map(|name| Authority::new(&dir.join(name), &format!("ca-{name}")));
    let bundle = |count: usize| -> String {
        authorities[..count].iter().map(|one| fs::read_to_string(&one.ca).unwrap()).collect()
    };
    let identities = authorities.each_ref().map(|one| one.issue("client", &[]));
    for (at, name) in names.iter().enumerate() {
        authorities[at].issue("server", &["127.0.0.1"]);
        fs::write(dir.join(name).join("ca.pem"), bundle(at + 1)).unwrap();
    }
    fs::write(dir.join("all.pem"), bundle(3)).unwrap();
    let swap = |name: &str| {
        symlink(name, dir.join("..next")).unwrap();
        fs::rename(dir.join("..next"), dir.join("..data")).unwrap();
    };
    swap("0");
    let broker = setup.start();
    let connect = async |ca: &std::path::Path, at: usize| {
        let config = ClientConfig::default().ca_file(ca);
        let config = config.client_cert(&identities[at].cert, &identities[at].key);
        Client::connect(broker.addr().to_string(), config).await
    };

    let (all, done) = (dir.join("all.pem"), AtomicBool::new(false));
    let steady = connect(&all, 0).await.unwrap();
    let mut subscription = steady.subscribe("s").await.unwrap();
    let load = async {
        while !done.load(Relaxed) {
            let fresh = connect(&all, 0).await.unwrap();
            for client in [&steady, &fresh] {
                client.publish("s", "x").await.unwrap();
                next_event(&mut subscription).await;
            }
            fresh.close().await;
        }
    };
    let rotate = async {
        for at in [1, 2] {
            assert!(connect(&all, at).await.is_err(), "its CA is not trusted yet");
            swap(names[at]);
            until(async || connect(&authorities[at].ca, at).await.is_ok()).await;
        }
        fs::copy(dir.join("0/server.key"), dir.join("2/server.key")).unwrap();
        until(async || broker.stderr().contains("keeping the old TLS certificate")).await;
        connect(&authorities[2].ca, 2).await.unwrap();
        done.store(true, Relaxed);
    };
    tokio::join!(load, rotate);
    wait_until("the cause", || broker.stderr().contains("server.key does not match"));
}
