//! The key file, `felix auth`, and starting with auth on.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use felix_fila_harness::wait_until;

use crate::support::*;

#[test]
fn a_start_that_would_let_nobody_in_is_refused_and_so_is_its_check() {
    let certificate = r#"{"id":"a","name":"a","credential":{"certificate":"a"},"grants":[]}"#;
    let file = "auth_keys_file: keys.json";
    for (yaml, keys, words) in [
        ("", String::new(), "no key to get in with"),
        (file, r#"{"format":1,"keys":[]}"#.into(), "no key to get in with"),
        (file, format!(r#"{{"format":1,"keys":[{certificate}]}}"#), "no key to get in with"),
        (file, format!(r#"{{"format":1,"keys":[{certificate},{certificate}]}}"#), "two keys"),
        (file, r#"{"format":2,"rings":[]}"#.into(), "keys.json has format 2"),
        (file, "{\"format\":1,\n\"keys\":[\"hunter2\"]}".into(), "line 2"),
        (file, "\n".into(), "keys.json is empty"),
        ("auth_keys_file: missing.json", String::new(), "auth_keys_file: cannot use missing.json"),
        ("auth_bootstrap_apikey_file: keys.json", String::new(), "holds no secret"),
        (
            "auth_bootstrap_apikey_file: a\nauth_bootstrap_apikey: hunter2",
            String::new(),
            "not both",
        ),
    ] {
        let setup = setup(&format!("auth_enabled: true\n{yaml}"));
        fs::write(setup.dir().join("keys.json"), keys).unwrap();
        for command in [setup.command(), setup.command().args(["--check"])] {
            let error = command.run().failure();
            assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
        }
    }
}

#[test]
fn the_bootstrap_key_can_come_from_a_file() {
    let setup = setup("auth_enabled: true\nauth_bootstrap_apikey_file: secret");
    fs::write(setup.dir().join("secret"), "s3cret\n").unwrap();
    let broker = setup.start();
    broker.client(["stats", "--api-key", "s3cret"]).run().success();
    broker.client(["stats"]).run().failure();
}

#[test]
fn keys_without_auth_enabled_are_warned_of() {
    let check = setup("auth_keys_file: keys.json").command().args(["--check"]).run();
    assert!(check.stderr.contains("because auth_enabled is false"), "{}", check.stderr);
}

#[test]
fn the_first_key_is_minted_from_the_configuration_before_any_broker_runs() {
    let setup = setup("auth_enabled: true\nauth_keys_file: keys.json");
    let create = ["auth", "create", "ops", "--grant", "admin:*", "--config", "config"];
    let felix = felix_fila_harness::Command::new(env!("CARGO_BIN_EXE_felix")).dir(setup.dir());
    let secret = felix.args(create).run().success();
    setup.start().client(["stats", "--api-key", &secret]).run().success();
}

#[test]
fn a_bad_replacement_keeps_the_old_keys_and_a_resaved_one_is_taken() {
    let broker = Guarded::start("");
    let (key, path) = (broker.mint(&["admin:*"]), broker.setup().dir().join("keys.json"));
    let stats = || broker.client(["stats", "--api-key", key.secret()]).run();
    let good = fs::read_to_string(&path).unwrap();
    for (text, words) in [("", "is empty"), (&good.replace("admin", "admn"), "did you mean admin")]
    {
        fs::write(&path, text).unwrap();
        wait_until(words, || broker.has_logged(&["keeping the old API keys", words]));
        stats().success();
    }
    let list = broker.client(["auth", "revoke", &key.id, "--file", "keys.json"]).run();
    assert!(list.failure().contains("not a valid key file"));

    fs::write(&path, format!("\u{feff}{}", good.replace("admin", "cache").replace('\n', "\r\n")))
        .unwrap();
    broker.learns("change_key", &key);
    assert!(stats().failure().contains("admin:*"));
}

#[test]
fn edits_at_once_all_land_and_keep_the_mode_of_the_file() {
    let broker = Guarded::start("");
    let path = broker.setup().dir().join("keys.json");
    fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    let create = |_| broker.client(["auth", "create", "k", "--file", "keys.json"]).spawn();
    for process in (0..8).map(create).collect::<Vec<_>>() {
        process.finish().success();
    }
    assert_eq!(broker.auth("list").lines().count(), 1 + 8);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_works_as_soon_as_it_is_made() {
    let broker = Guarded::start("");
    for _ in 0..5 {
        broker.enter(broker.create("new --grant publish:a").secret()).await.unwrap();
    }
}

#[test]
fn a_file_that_stays_unusable_fails_closed_until_it_is_back() {
    let broker = Guarded::start("");
    let (key, path) = (broker.mint(&["admin:*"]), broker.setup().dir().join("keys.json"));
    let stats = |secret| broker.client(["stats", "--api-key", secret]).run();
    fs::rename(&path, path.with_extension("away")).unwrap();
    wait_until("the keys to be refused", || broker.has_logged(&["revoke_key", &key.id]));
    stats(key.secret()).failure();
    stats(ROOT).success();
    fs::rename(path.with_extension("away"), &path).unwrap();
    stats(key.secret()).success();
}

#[test]
fn sighup_replaces_the_bootstrap_key() {
    let setup = setup("auth_enabled: true\nauth_bootstrap_apikey_file: secret");
    let file = setup.dir().join("secret");
    fs::write(&file, "first").unwrap();
    let mut broker = setup.start();
    fs::write(&file, "second").unwrap();
    broker.signal(felix_fila_harness::Signal::HUP);
    let stats = |secret| broker.client(["stats", "--api-key", secret]).run();
    wait_until("the new key", || stats("second").status.success());
    stats("first").failure();
}
