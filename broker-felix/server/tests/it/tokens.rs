//! Signed tokens in place of API keys.

use std::time::UNIX_EPOCH;

use felix_fila_harness::Command;
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode};
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A token for `user.42.>`, but for `changes`, in which null takes a claim away.
fn signed(algorithm: Algorithm, key: &EncodingKey, changes: Value) -> String {
    let mut claims =
        json!({ "aud": "felix", "exp": now() + 600, "grants": ["subscribe:user.42.>"] });
    claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    encode(&Header::new(algorithm), &claims, key).unwrap()
}

fn token(changes: Value) -> String {
    signed(Algorithm::HS256, &EncodingKey::from_secret(SECRET.as_bytes()).unwrap(), changes)
}

fn guarded() -> Guarded {
    Guarded::start(&format!("{HTTP}{NATS}auth_token_secret: {SECRET}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_gives_its_grants_by_every_front_end_and_is_never_logged() {
    let broker = guarded();
    let words =
        ["auth", "token", "--grant", "subscribe:user.42.>", "--grant", "publish:user.42.in"];
    let made = broker.client(words).env("FELIX_AUTH_TOKEN_SECRET", SECRET).run().success();
    let (made, web) = (made.trim(), Web::of(&broker));
    let mut page = web.subscribe(&format!("user.42.in?access_token={made}")).0;
    web.key(made).publish("user.42.in", "a");
    Nats::with_key(&broker, made).tell("PUB user.42.in 1|b");
    assert_eq!(page.read(2).0, "a b");
    web.send(&format!("GET /v1/streams/user.43.in?access_token={made}"), "").fails(403, "user.43");
    web.send(&format!("POST /v1/streams/user.42.in?access_token={made}"), "")
        .fails(401, "for subscribing");
    web.send(&format!("GET /v1/streams/a?access_token={ROOT}"), "")
        .fails(401, "API key does not go here");

    let greedy =
        token(json!({ "grants": ["admin:*", "group:*", "broker:*", "later:*", "subscribe:a"] }));
    let client = broker.enter(&greedy).await.unwrap();
    client.subscribe("a").await.unwrap();
    assert!(
        client.admin().stats().await.is_err() && client.subscribe("a").group("g").await.is_err()
    );
    broker.wait_for_stderr("group:g");
    assert!(!broker.stderr().contains("eyJ") && !broker.stderr().contains(ROOT));
}

#[test]
fn each_wrong_token_is_refused_with_its_reason() {
    let broker = guarded();
    let other = EncodingKey::from_secret(&[7; 32]).unwrap();
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", token(json!({})).split('.').nth(1).unwrap());
    for (token, words) in [
        (token(json!({ "aud": "fila" })), "auth_token_audience"),
        (token(json!({ "aud": null })), "no aud"),
        (token(json!({ "exp": null })), "no exp"),
        (token(json!({ "exp": now() - 1 })), "expired"),
        (token(json!({ "exp": now() + 3700 })), "auth_token_max_ttl"),
        (token(json!({ "iat": now() - 3600 })), "auth_token_max_ttl"),
        (token(json!({ "nbf": now() + 300 })), "nbf"),
        (token(json!({ "grants": "subscribe:a" })), "list of strings"),
        (token(json!({ "grants": ["subscribe:a..b"] })), "empty part"),
        (token(json!({ "sub": "x".repeat(9000) })), "limit"),
        (signed(Algorithm::HS256, &other, json!({})), "signature"),
        (unsigned, "no algorithm that signs"),
    ] {
        Web::of(&broker).key(&token).send("GET /v1/streams/user.42.a", "").fails(401, words);
    }
    Web::of(&broker)
        .key(&token(json!({ "exp": now() as f64 + 3600.5, "aud": ["x", "felix"] })))
        .subscribe("user.42.a");
    let short = setup("auth_enabled: true\nauth_token_secret: short").command().run().failure();
    assert!(short.contains("at least 32 bytes"), "{short}");
}

#[test]
fn a_public_key_verifies_only_its_own_algorithm() {
    let setup = setup(&format!("{HTTP}auth_enabled: true\nauth_token_keys_file: public.pem"));
    let openssl = |words: &str| {
        Command::new("openssl").args(words.split(' ')).dir(setup.dir()).run().success()
    };
    type Reader = fn(&[u8]) -> jsonwebtoken::errors::Result<EncodingKey>;
    let kinds: [(_, _, Reader); 3] = [
        (Algorithm::RS256, "RSA", EncodingKey::from_rsa_pem),
        (Algorithm::ES256, "EC -pkeyopt ec_paramgen_curve:P-256", EncodingKey::from_ec_pem),
        (Algorithm::EdDSA, "ED25519", EncodingKey::from_ed_pem),
    ];
    let (mut public, mut tokens) = (String::new(), Vec::new());
    for (algorithm, kind, read) in kinds {
        openssl(&format!("genpkey -out key.pem -algorithm {kind}"));
        public += &openssl("pkey -in key.pem -pubout").replace('\n', "\r\n");
        tokens.push(signed(
            algorithm,
            &read(&std::fs::read(setup.dir().join("key.pem")).unwrap()).unwrap(),
            json!({}),
        ));
    }
    std::fs::copy(setup.dir().join("key.pem"), setup.dir().join("public.pem")).unwrap();
    assert!(setup.command().run().failure().contains("PRIVATE KEY"));
    std::fs::write(setup.dir().join("public.pem"), &public).unwrap();
    let broker = setup.start();
    tokens.iter().for_each(|token| drop(Web::of(&broker).key(token).subscribe("user.42.a")));
    let confused =
        signed(Algorithm::HS256, &EncodingKey::from_secret(public.as_bytes()).unwrap(), json!({}));
    Web::of(&broker).key(&confused).send("GET /v1/streams/user.42.a", "").fails(401, "algorithm");
}

#[test]
fn a_connection_ends_with_its_token_and_a_fresh_one_resumes() {
    let broker = guarded();
    let (web, brief) = (Web::of(&broker), token(json!({ "exp": now() + 4 })));
    let (mut page, id) = web.subscribe(&format!("user.42.a?access_token={brief}"));
    let mut nats = Nats::with_key(&broker, &brief);
    assert_eq!([nats.next(), nats.next()], ["-ERR 'User Authentication Expired'", "EOF"]);
    assert_eq!(page.event().unwrap().data["message"], "the token has expired");

    web.key(ROOT).publish("user.42.a", "meanwhile");
    let again =
        format!("user.42.a?access_token={}&last_event_id={}", token(json!({})), id.unwrap());
    assert_eq!(web.subscribe(&again).0.read(1).0, "meanwhile");
}
