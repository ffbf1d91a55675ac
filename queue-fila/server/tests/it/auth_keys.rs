//! A key's life, from the bootstrap key to revocation.

use std::fs;

use felix_fila::fila::*;
use felix_fila_harness::{Broker, BrokerBuilder, Finished};
use serde_json::{Value, json};

use crate::sdk_support::*;

pub(crate) const ROOT: &str = "correct-horse-battery-staple";

/// A broker with auth on, and [`ROOT`] as its bootstrap key.
pub(crate) fn guarded() -> BrokerBuilder {
    let broker = Broker::fila(env!("CARGO_BIN_EXE_fila"));
    broker.env("FILA_AUTH_ENABLED", "true").env("FILA_AUTH_BOOTSTRAP_APIKEY", ROOT)
}

fn run(broker: &Broker, key: &str, line: &str) -> Finished {
    broker.client(line.split_whitespace()).env("FILA_API_KEY", key).run()
}

fn mint(broker: &Broker, line: &str) -> [String; 2] {
    let key = run(broker, ROOT, &format!("auth create {line} --json")).success();
    let key: Value = serde_json::from_str(&key).unwrap();
    ["id", "secret"].map(|field| key[field].as_str().unwrap().into())
}

pub(crate) async fn with_key(broker: &Broker, key: &str) -> Client {
    Client::builder().addr(broker.addr().to_string()).api_key(key).connect().await.unwrap()
}

/// A broker with three messages, all leased to a client with a key for consuming.
async fn leased() -> (Broker, Client, NewKey, Client, Consumer, Vec<Delivery>) {
    let broker = guarded().start();
    let root = with_key(&broker, ROOT).await;
    root.admin().create_queue(QUEUE, QueueSettings::new().visibility_timeout(HOUR)).await.unwrap();
    fill(&root, 3).await;
    let key = root.admin().create_key("worker", ["consume:jobs", "produce:jobs"]).await.unwrap();
    let client = with_key(&broker, key.secret()).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let held =
        vec![next(&mut consumer).await, next(&mut consumer).await, next(&mut consumer).await];
    (broker, root, key, client, consumer, held)
}

#[tokio::test]
async fn revoking_a_key_ends_its_consumers_and_returns_their_messages() {
    let (_broker, root, key, client, mut consumer, mut held) = leased().await;
    assert!(
        !format!("{key:?} {:?}", Client::builder().api_key(key.secret())).contains(key.secret())
    );
    root.admin().revoke_key(&key.id).await.unwrap();

    let ended = patiently(consumer.next()).await.unwrap().unwrap_err();
    assert_eq!(ended, ConsumeError::Unauthenticated(format!("key {} has been revoked", key.id)));
    // Had they waited out the grace of a lost connection, this would be their second attempt.
    assert_eq!(drain(&root).await, first_attempts(0..3));
    let late = client.enqueue(QUEUE, "").await;
    assert!(matches!(late, Err(EnqueueError::Unauthenticated(_))), "{late:?}");
    assert!(held.remove(0).ack().await.is_err());
}

#[tokio::test]
async fn a_change_of_grants_reaches_open_connections() {
    let (_broker, root, key, client, mut consumer, _held) = leased().await;
    let denied = client.admin().get_config("a").await;
    let why = format!("key {} has no grant that covers config:a", key.id);
    assert_eq!(denied, Err(AdminError::Denied(why)));
    root.admin().grant(&key.id, ["config:*"]).await.unwrap();
    assert_eq!(client.admin().get_config("a").await, Ok(None));
    assert_eq!(summary(&root).await.in_flight, 3);

    root.admin().remove_grants(&key.id, ["consume:jobs"]).await.unwrap();
    assert!(matches!(patiently(consumer.next()).await, Some(Err(ConsumeError::Denied(_)))));
    client.enqueue(QUEUE, "3").await.unwrap();
    let mut returned = drain(&root).await;
    returned.sort_unstable();
    assert_eq!(returned, first_attempts(0..4));
}

#[tokio::test]
async fn a_key_can_revoke_itself_and_a_listing_has_every_page() {
    let broker = guarded().start();
    let root = with_key(&broker, ROOT).await.admin();
    let keys = (0..120).map(|_| root.create_key("many", ["admin:*"]));
    let keys = futures_util::future::try_join_all(keys).await.unwrap();
    with_key(&broker, keys[0].secret()).await.admin().revoke_key(&keys[0].id).await.unwrap();
    let mut ids: Vec<_> = keys.into_iter().skip(1).map(|key| key.id).collect();
    ids.sort();
    assert!(root.list_keys().await.unwrap().into_iter().map(|key| key.id).eq(ids));
}

#[test]
fn keys_outlive_the_bootstrap_key_a_crash_and_a_restore_and_no_secret_is_kept() {
    let mut broker = guarded().start();
    let [id, secret] = mint(&broker, "ops --grant admin:* --grant consume:jobs");
    let [gone_id, gone] = mint(&broker, "temp --grant admin:*");
    run(&broker, ROOT, &format!("auth grant {id} produce:jobs --remove consume:jobs")).success();
    run(&broker, &secret, &format!("auth revoke {gone_id}")).success();
    run(&broker, &secret, "queue create jobs").success();
    assert!(run(&broker, &secret, "config set a b").failure().contains("covers config:a"));
    assert!(run(&broker, &secret, &format!("auth revoke {gone}")).failure().contains("no key has"));
    assert!(run(&broker, &gone, "queue list").failure().contains("wrong, or has been revoked"));
    run(&broker, &secret, "backup fila.bak").success();

    let log = broker.stderr();
    for words in [
        ["changed", "bootstrap", "create_key", &format!("{id} (ops) admin:* consume:jobs")],
        ["changed", "bootstrap", "grant_key", "admin:* produce:jobs"],
        ["changed", &id, "revoke_key", &gone_id],
        ["changed", &id, "create_queue", "jobs"],
        ["refused", &id, "set_config", "config:a"],
        ["refused", "127.0.0.1", "authenticate", "revoked"],
    ] {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(log.lines().any(has_all), "{words:?} is not in {log}");
    }
    let printed = broker.setup().command().args(["--print-config"]).run().success();
    let mut kept = vec![log.into_bytes(), printed.into_bytes()];
    kept.push(run(&broker, ROOT, "enqueue --help").success().into_bytes());
    let mut paths = vec![broker.setup().dir().to_owned()];
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => kept.extend(fs::read(path)),
        }
    }
    let anywhere =
        |text: &str| kept.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text));
    assert_eq!([&id, &secret, &gone, ROOT].map(anywhere), [true, false, false, false]);

    broker.set_env("FILA_AUTH_BOOTSTRAP_APIKEY", "");
    let restored = broker.setup().dir().join("restored");
    broker.client(["restore", "fila.bak"]).env("FILA_DATA_DIR", &restored).run().success();
    for dir in [broker.setup().data_dir(), restored] {
        broker.set_env("FILA_DATA_DIR", dir);
        broker.restart();
        let listed = run(&broker, &secret, "auth list --json").success();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        assert_eq!((&listed[0]["id"], &listed[1]), (&json!(id), &Value::Null));
        assert_eq!(listed[0]["grants"], json!(["admin:*", "produce:jobs"]));
        run(&broker, &secret, "enqueue jobs hello").success();
        for key in [ROOT, &gone, ""] {
            assert!(run(&broker, key, "queue list").failure().contains("check --api-key"));
        }
    }
}

#[test]
fn secrets_come_from_files_as_editors_save_them() {
    let setup = guarded().env("FILA_AUTH_BOOTSTRAP_APIKEY_FILE", "root.txt");
    assert!(setup.command().run().failure().contains("together with auth.bootstrap_apikey"));
    let setup = setup.env("FILA_AUTH_BOOTSTRAP_APIKEY", "");
    assert!(setup.command().args(["--check"]).run().failure().contains("cannot read root.txt"));
    fs::write(setup.dir().join("root.txt"), format!("\u{feff}{ROOT}\r\n")).unwrap();
    let broker = setup.start();
    let secret = run(&broker, ROOT, "auth create ci --grant admin:*").success();
    fs::write(broker.setup().dir().join("ci.txt"), secret).unwrap();
    let list = broker.client(["auth", "list", "--api-key-file", "ci.txt"]);
    let unset = ["FILA_API_KEY", "FILA_TLS", "FILA_CA", "FILA_CERT", "FILA_CERT_KEY"];
    let table = unset.into_iter().fold(list, |list, name| list.env(name, "")).run().success();
    assert!(table.starts_with("ID") && table.contains("admin:*"), "{table}");
}

#[test]
fn auth_with_no_way_in_does_not_start_and_keys_can_be_made_beforehand() {
    let setup = guarded().env("FILA_AUTH_BOOTSTRAP_APIKEY", "");
    assert!(setup.command().run().failure().contains("no key to get in with"));
    let mut broker = setup.env("FILA_AUTH_ENABLED", "false").start();
    let [_, secret] = mint(&broker, "ops --grant admin:*");
    broker.set_env("FILA_AUTH_ENABLED", "true");
    broker.restart();
    run(&broker, &secret, "queue list").success();
}

#[test]
fn a_bad_grant_is_told_why() {
    let broker = guarded().start();
    for (grant, why) in
        [("jobs", "KIND:PATTERN"), ("consum:a", "did you mean consume"), ("admin:", "1 to")]
    {
        let error = run(&broker, ROOT, &format!("auth create x --grant {grant}")).failure();
        assert!(error.contains(why), "{error}");
    }
    assert_eq!(run(&broker, ROOT, "auth list --json").success(), "[]\n");
}
