//! With auth off, a listener serves other hosts only once its address is named.

use std::net::SocketAddr;

use felix_fila_harness::{
    Broker, BrokerBuilder, Finished, Kind, REMOTE_HOST, has_own_network, http_request,
};
use felix_fila_tls::testing::Authority;

use crate::BINARIES;

const LOCAL_HOST: &str = "127.0.0.1";
const KEY: &str = "correct-horse-battery-staple";

fn on_default_addresses(broker: BrokerBuilder, kind: &Kind) -> BrokerBuilder {
    broker.unset(kind.variable(kind.client_key)).unset(kind.variable(kind.http_key))
}

fn fila() -> BrokerBuilder {
    on_default_addresses(Broker::fila(BINARIES.join("fila")), Kind::FILA)
}

/// Its certificate names both hosts. `ca.pem`, `client.crt` and `client.key` are in its directory.
fn certified(broker: BrokerBuilder, prefix: &str) -> BrokerBuilder {
    let authority = Authority::new(broker.dir(), "ca");
    let server = authority.issue("server", &[LOCAL_HOST, REMOTE_HOST]);
    authority.issue("client", &[]);
    broker
        .env(format!("{prefix}_TLS_CERT_FILE"), server.cert)
        .env(format!("{prefix}_TLS_KEY_FILE"), server.key)
}

fn felix() -> BrokerBuilder {
    certified(on_default_addresses(Broker::felix(BINARIES.join("felix")), Kind::FELIX), "FELIX")
}

/// Changes a setting through `host`.
fn visit(broker: &Broker, host: &str, flags: &str) -> Finished {
    let addr = format!("{host}:{}", broker.addr().port());
    broker.client(["config", "set", "a", "1", "--addr", &addr]).args(flags.split_whitespace()).run()
}

fn get(host: &str, port: u16, path: &str, headers: &[&str]) -> (u16, String) {
    let addr = SocketAddr::new(host.parse().unwrap(), port);
    http_request(addr, &format!("GET {path}"), headers, "").unwrap()
}

#[track_caller]
fn assert_names(message: &str, ways_out: [&str; 2]) {
    assert!(ways_out.iter().all(|way| message.contains(way)), "{message}");
}

/// Checks that only the health checks of an HTTP listener are open to others.
#[track_caller]
fn assert_closed(port: u16, paths: &[&str], ways_out: [&str; 2]) {
    let strangers: [(_, &[&str]); 3] = [
        (REMOTE_HOST, &[]),
        (LOCAL_HOST, &["Forwarded: for=127.0.0.1"]),
        (LOCAL_HOST, &["X-Forwarded-For: 127.0.0.1"]),
    ];
    for (host, headers) in strangers {
        for path in paths {
            assert_eq!(get(LOCAL_HOST, port, path, &[]).0, 200, "{path}");
            let (status, body) = get(host, port, path, headers);
            assert_eq!(status, 403, "{path} from {host} with {headers:?}");
            assert_names(&body, ways_out);
        }
        for path in ["/live", "/ready"] {
            assert_eq!(get(host, port, path, headers).0, 200);
        }
    }
}

#[test]
fn fila_with_no_settings_serves_only_loopback() {
    if !has_own_network() {
        return;
    }
    let broker = fila().start();
    assert_eq!(broker.addr().to_string(), "0.0.0.0:5555");
    for host in [LOCAL_HOST, "127.8.8.8", "[::ffff:127.0.0.1]"] {
        visit(&broker, host, "").success();
    }
    let refusal = visit(&broker, REMOTE_HOST, "--api-key any").failure();
    assert_names(&refusal, ["FILA_AUTH_ENABLED", "FILA_SERVER_LISTEN_ADDR"]);
    let ways_out = ["FILA_AUTH_ENABLED", "FILA_HTTP_LISTEN_ADDR"];
    assert_closed(5556, &["/", "/metrics", "/v1/queues"], ways_out);

    let sqs = ["X-Amz-Target: AmazonSQS.ListQueues"];
    let remote = SocketAddr::new(REMOTE_HOST.parse().unwrap(), 5556);
    let (status, body) = http_request(remote, "POST /", &sqs, "").unwrap();
    assert!(status == 403 && body.contains("com.amazonaws.sqs#AccessDenied"), "{body}");
    assert_names(&body, ways_out);
    assert!(!broker.stderr().contains("anyone who"));
}

#[test]
fn each_of_filas_listeners_opens_once_it_is_named() {
    if !has_own_network() {
        return;
    }
    let (clients, http) = ("FILA_SERVER_LISTEN_ADDR", "FILA_HTTP_LISTEN_ADDR");
    for (setup, expected) in [
        (fila().env(clients, "0.0.0.0:5555"), (true, true)),
        (fila().config("[server]\nlisten_addr = \"0.0.0.0:5555\""), (true, true)),
        (fila().env(http, "0.0.0.0:5556"), (false, true)),
        (fila().env(http, "auto"), (false, false)),
        (fila().env(clients, ""), (false, false)),
        (fila().env("FILA_AUTH_BOOTSTRAP_APIKEY", KEY), (false, false)),
    ] {
        let broker = setup.start();
        let proxied = get(REMOTE_HOST, 5556, "/v1/queues", &["X-Forwarded-For: 10.0.0.1"]);
        let found = (visit(&broker, REMOTE_HOST, "").status.success(), proxied.0 == 200);
        assert_eq!(found, expected, "{:?}", broker.setup());
    }
}

#[test]
fn felix_with_no_address_serves_only_loopback() {
    if !has_own_network() {
        return;
    }
    let broker = felix().start();
    assert_eq!(broker.addr().to_string(), "0.0.0.0:5000");
    visit(&broker, LOCAL_HOST, "--ca ca.pem").success();
    let refusal = visit(&broker, REMOTE_HOST, "--ca ca.pem").failure();
    assert_names(&refusal, ["FELIX_AUTH_ENABLED", "FELIX_QUIC_BIND"]);
    assert_closed(8080, &["/metrics"], ["FELIX_AUTH_ENABLED", "FELIX_METRICS_BIND"]);
    assert!(!broker.stderr().contains("anyone who"));
}

#[test]
fn each_of_felixs_listeners_opens_once_it_is_named() {
    if !has_own_network() {
        return;
    }
    for (setup, expected) in [
        (felix().env("FELIX_QUIC_BIND", "0.0.0.0:5000"), (true, false)),
        (felix().config("quic_bind: 0.0.0.0:5000\nmetrics_bind: 0.0.0.0:8080"), (true, true)),
        (felix().env("FELIX_BROKER_METRICS_BIND", ":8080"), (false, true)),
        (felix().env("FELIX_HTTP_BIND", ":8081"), (false, false)),
    ] {
        let broker = setup.start();
        let is_served = visit(&broker, REMOTE_HOST, "--ca ca.pem").status.success();
        let found = (is_served, get(REMOTE_HOST, 8080, "/metrics", &[]).0 == 200);
        assert_eq!(found, expected, "{:?}", broker.setup());
    }
}

#[test]
fn keys_or_client_certificates_open_every_listener() {
    if !has_own_network() {
        return;
    }
    let fila = || certified(fila(), "FILA");
    for (prefix, setup, port) in
        [("FILA", &fila as &dyn Fn() -> BrokerBuilder, 5556), ("FELIX", &felix, 8080)]
    {
        let with_keys = setup()
            .env(format!("{prefix}_AUTH_ENABLED"), "true")
            .env(format!("{prefix}_AUTH_BOOTSTRAP_APIKEY"), KEY);
        let with_certificates = setup().env(format!("{prefix}_TLS_CLIENT_CA_FILE"), "ca.pem");
        for (setup, credentials) in [
            (with_keys, format!("--api-key {KEY}")),
            (with_certificates, "--cert client.crt --cert-key client.key".into()),
        ] {
            let broker = setup.start();
            visit(&broker, REMOTE_HOST, &format!("--ca ca.pem {credentials}")).success();
            visit(&broker, REMOTE_HOST, "--ca ca.pem").failure();
            assert_eq!(get(REMOTE_HOST, port, "/metrics", &[]).0, 200);
        }
    }
}
