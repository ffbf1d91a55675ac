//! TLS, client certificates, rotation, and peers that never finish their handshake.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use felix_fila::fila::*;
use felix_fila_harness::{Broker, BrokerBuilder, PATIENCE};
use felix_fila_tls::testing::{Authority, Issued};

use crate::auth_keys::{ROOT, guarded};
use crate::sdk_support::*;

const HOSTS: &[&str] = &["127.0.0.1"];

fn plain() -> BrokerBuilder {
    Broker::fila(env!("CARGO_BIN_EXE_fila"))
}

fn serving(setup: BrokerBuilder, Issued { cert, key }: Issued) -> BrokerBuilder {
    setup.env("FILA_TLS_CERT_FILE", cert).env("FILA_TLS_KEY_FILE", key)
}

/// Gives a broker a certificate from a new CA, which is `ca.pem` in its directory.
fn secured(setup: BrokerBuilder) -> (BrokerBuilder, Authority) {
    let authority = Authority::new(setup.dir(), "ca");
    (serving(setup, authority.issue("server", HOSTS)), authority)
}

fn trusting(broker: &Broker, authority: &Authority) -> ClientBuilder {
    Client::builder().addr(broker.addr().to_string()).ca_file(&authority.ca)
}

#[track_caller]
fn assert_fails(broker: &Broker, flags: &str, why: &str) {
    let error = crate::cli_admin::fail(broker, &format!("queue list {flags}"));
    assert!(error.contains(why), "{error}");
}

#[tokio::test]
async fn small_and_large_messages_cross_tls() {
    let (setup, authority) = secured(plain());
    let broker = setup.start();
    let client = trusting(&broker, &authority).connect().await.unwrap();
    client.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    let mut consumer = client.consume(QUEUE).await.unwrap();
    for size in [0, 16 << 10, MAX_PAYLOAD_BYTES] {
        client.enqueue(QUEUE, vec![7; size]).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert!(delivery.payload()[..] == vec![7; size]);
        delivery.ack().await.unwrap();
    }
}

#[test]
fn a_server_with_unusable_files_says_which_and_why() {
    let (setup, authority) = secured(plain());
    let (other, expired) = (authority.issue("other", HOSTS), authority.issue_expired("old", HOSTS));
    let mixed = Issued { cert: setup.dir().join("server.crt"), key: other.key.clone() };
    let absent = Issued { cert: "absent.crt".into(), key: other.key.clone() };
    for (setup, why) in [
        (serving(plain(), mixed), "other.key"),
        (serving(plain(), expired), "expired"),
        (serving(plain(), absent), "absent.crt"),
        (plain().env("FILA_TLS_CERT_FILE", &other.cert), "needs tls.key_file"),
        (plain().env("FILA_TLS_KEY_FILE", &other.key), "needs tls.cert_file"),
        (plain().env("FILA_TLS_CLIENT_CA_FILE", &authority.ca), "needs tls.cert_file"),
    ] {
        for command in [setup.command(), setup.command().args(["--check"])] {
            let error = command.run().failure();
            assert!(error.contains(why), "{error}");
        }
    }
}

#[test]
fn a_client_is_told_what_is_wrong_with_the_handshake() {
    let (setup, authority) = secured(plain());
    Authority::new(setup.dir(), "stranger");
    let broker = setup.start();
    crate::cli_admin::run(&broker, "queue list --ca ca.pem");
    let by_system = broker.client(["queue", "list", "--tls"]).env("SSL_CERT_FILE", &authority.ca);
    by_system.run().success();
    assert_fails(&broker, "", "the client speaks plaintext, and this port TLS; check --tls, --ca");
    broker.wait_for_stderr("the client speaks plaintext");
    assert_fails(&broker, "--ca stranger.pem", "not signed by a trusted CA");
    assert_fails(&broker, "--ca absent.pem", "absent.pem");
    let by_name = format!("--ca ca.pem --addr localhost:{}", broker.addr().port());
    assert_fails(&broker, &by_name, "not valid for name \"localhost\"");
    let ca = format!("--ca {}", authority.ca.display());
    assert_fails(&plain().start(), &ca, "the peer speaks plaintext");
}

#[test]
fn a_client_certificate_is_required_and_its_name_has_grants() {
    let (setup, authority) = secured(guarded());
    authority.issue("billing", &["billing.example"]);
    authority.issue_expired("old", &[]);
    Authority::new(setup.dir(), "stranger").issue("forged", &["billing.example"]);
    let broker = setup.env("FILA_TLS_CLIENT_CA_FILE", &authority.ca).start();
    let with = |name| format!("--ca ca.pem --cert {name}.crt --cert-key {name}.key");
    let (billing, run) = (with("billing"), |line: String| crate::cli_admin::run(&broker, &line));

    assert_fails(
        &broker,
        &format!("--ca ca.pem --api-key {ROOT}"),
        "requires a client certificate",
    );
    assert_fails(&broker, &with("old"), "expired");
    assert_fails(&broker, &with("forged"), "does not trust the CA");
    broker.wait_for_stderr("not signed by a trusted CA");
    assert_fails(&broker, &billing, "have no grants");

    let root = format!("{billing} --api-key {ROOT}");
    let create = format!("auth create billing.example --certificate --grant admin:bills {root}");
    let created = run(create.clone());
    assert!(crate::cli_admin::fail(&broker, &create).contains("has a key already"));
    run(format!("queue create bills {billing}"));
    assert_fails(&broker, &billing, "no grant that covers admin:*");
    run(format!("auth revoke {} {root}", created.split_whitespace().last().unwrap()));
    assert_fails(&broker, &billing, "have no grants");
}

#[tokio::test]
async fn certificates_rotate_under_load_and_a_bad_one_is_not_taken() {
    // As Kubernetes mounts a secret: the files are behind a link that is swapped.
    let setup = plain();
    let dir = setup.dir().to_owned();
    let authorities = ["0", "1", "2"].map(|name| Authority::new(&dir.join(name), name));
    let bundle: String =
        authorities.iter().map(|one| fs::read_to_string(&one.ca).unwrap()).collect();
    fs::write(dir.join("all.pem"), bundle).unwrap();
    authorities.iter().for_each(|authority| drop(authority.issue("tls", HOSTS)));
    Authority::new(&dir.join("bad"), "bad").issue_expired("tls", HOSTS);
    let mount = |name: &str| {
        symlink(name, dir.join("next"))
            .and_then(|()| fs::rename(dir.join("next"), dir.join("live")))
    };
    mount("0").unwrap();
    let files = Issued { cert: "live/tls.crt".into(), key: "live/tls.key".into() };
    let broker = serving(setup, files).start();

    // The first never could reconnect, since it trusts only the first certificate.
    let old = trusting(&broker, &authorities[0]).connect().await.unwrap();
    old.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    let mut consumer = old.consume(QUEUE).await.unwrap();
    old.enqueue(QUEUE, "").await.unwrap();
    let done = AtomicBool::new(false);
    let load = async {
        while !done.load(SeqCst) {
            let new = trusting(&broker, &authorities[0]).ca_file(dir.join("all.pem"));
            for client in [&new.connect().await.unwrap(), &old] {
                client.enqueue(QUEUE, "").await.unwrap();
                next(&mut consumer).await.ack().await.unwrap();
            }
        }
    };
    let rotate = async {
        for name in [1, 2] {
            mount(&name.to_string()).unwrap();
            eventually(async || trusting(&broker, &authorities[name]).connect().await.ok()).await;
        }
        mount("bad").unwrap();
        eventually(async || broker.stderr().contains("keeping the old").then_some(())).await;
        trusting(&broker, &authorities[2]).connect().await.unwrap();
        done.store(true, SeqCst);
    };
    tokio::join!(load, rotate);
    let stale = trusting(&broker, &authorities[0]).connect().await;
    assert!(matches!(stale, Err(ConnectError::Tls(_))), "{stale:?}");
    old.enqueue(QUEUE, "").await.unwrap();
}

#[test]
fn stalled_handshakes_do_not_keep_a_client_out() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    if !crate::alone::is_alone() {
        return;
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    let with_tls = (secured(guarded()).0, &b"\x16\x03\x01\x01\x00\x01"[..], "--ca ca.pem");
    for (setup, start, flags) in [with_tls, (guarded(), b"FILA\x40\0", "")] {
        let broker = setup.env("FILA_SERVER_MAX_CONNECTIONS", "8").start();
        let stall = |number: usize| {
            let mut socket = TcpStream::connect(broker.addr()).unwrap();
            socket.write_all(&start[..number % (start.len() + 1)]).unwrap();
            socket
        };
        let mut stalled: Vec<TcpStream> = (0..2000).map(stall).collect();
        for line in ["queue create jobs", "enqueue jobs hello", "consume jobs --count 1"] {
            crate::cli_admin::run(&broker, &format!("{line} --api-key {ROOT} {flags}"));
        }
        let open = fs::read_dir(format!("/proc/{}/fd", broker.pid())).map(Iterator::count);
        assert!(open.unwrap_or(0) < 1200, "at most 1,024 peers are pending");
        // The newest were not pushed out, and go when their time is up.
        if flags.is_empty() {
            let newest = stalled.last_mut().unwrap();
            newest.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut farewell = Vec::new();
            newest.read_to_end(&mut farewell).unwrap();
            assert!(String::from_utf8_lossy(&farewell).contains("no handshake within"));
        }
    }
}
