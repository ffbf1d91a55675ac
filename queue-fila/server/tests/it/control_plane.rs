//! Fila as Felix's control plane, with this test as the brokers.

use felix_fila_harness::{Broker, http_post, wait_until};
use felix_fila_wire::control_plane::{STORE_PATH, SYNC_PATH};
use serde_json::{Value, json};

use crate::auth_keys::{ROOT, guarded};
use crate::sdk_support::broker;

pub(crate) const HOUR_MS: u64 = 3_600_000;

pub(crate) fn report(id: &str, incarnation: u64, interval_ms: u64) -> Value {
    json!({ "health": { "connections": 7 }, "broker": {
        "id": id, "incarnation": incarnation, "addr": id, "sync_interval_ms": interval_ms,
        "version": "1",
    }})
}

pub(crate) fn post(fila: &Broker, path: &str, key: Option<&str>, body: &Value) -> (u16, Value) {
    let http = fila.listener("http.listen_addr").unwrap();
    let (status, answer) = http_post(http, path, key, &body.to_string()).unwrap();
    (status, serde_json::from_str(&answer).unwrap())
}

/// The view that `report` is answered with, which is null if it has that.
fn view(fila: &Broker, report: &Value) -> Value {
    let (status, mut answer) = post(fila, SYNC_PATH, Some(ROOT), report);
    assert_eq!(status, 200, "{answer}");
    answer["view"].take()
}

pub(crate) fn members(view: &Value) -> (u64, Vec<&str>) {
    let ids = view["brokers"].as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap());
    (view["membership"].as_u64().unwrap(), ids.collect())
}

#[test]
fn brokers_join_leave_and_expire_and_the_list_outlasts_a_crash() {
    let (mut fila, a) = (broker(), report("a:1", 5, HOUR_MS));
    assert_eq!(members(&view(&fila, &a)), (1, vec!["a:1"]));
    let mut b = report("b:1", 5, HOUR_MS);
    assert_eq!(members(&view(&fila, &b)), (2, vec!["a:1", "b:1"]));
    let listed = fila.client(["cluster", "brokers", "--json"]).run().success();
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap()[1]["load"]["connections"], 7);

    // Once from the log, and once from the checkpoint of an orderly stop.
    fila.kill();
    fila.restart();
    fila.terminate();
    fila.restart();
    assert_eq!(members(&view(&fila, &a)), (2, vec!["a:1", "b:1"]));

    let mut earlier = report("b:1", 4, HOUR_MS);
    assert_eq!(post(&fila, SYNC_PATH, None, &earlier).0, 409);
    (earlier["leaving"], b["leaving"]) = (true.into(), true.into());
    assert_eq!(members(&view(&fila, &earlier)), (2, vec!["a:1", "b:1"]));
    assert_eq!(members(&view(&fila, &b)), (3, vec!["a:1"]));

    view(&fila, &report("c:1", 1, 50));
    wait_until("c to expire", || members(&view(&fila, &a)) == (5, vec!["a:1"]));
}

#[test]
fn a_view_lists_the_latest_changes_also_after_a_crash() {
    let (mut fila, a) = (broker(), report("a:1", 1, HOUR_MS));
    let mut b = report("b:1", 1, HOUR_MS);
    view(&fila, &a);
    view(&fila, &b);
    b["leaving"] = true.into();
    view(&fila, &b);
    view(&fila, &report("c:1", 1, 50));
    wait_until("c to expire", || members(&view(&fila, &a)).0 == 5);
    fila.restart();
    let changes = [("a:1", false), ("b:1", false), ("b:1", false), ("c:1", false), ("c:1", true)];
    let changes = changes.map(|(broker, expired)| json!({ "broker": broker, "expired": expired }));
    assert_eq!(view(&fila, &a)["changes"], json!(changes));
}

#[test]
fn a_membership_is_settled_once_every_broker_with_a_lease_has_released() {
    let fila = broker();
    let cluster = view(&fila, &report("leaseless:1", 1, HOUR_MS))["id"]["cluster"].take();
    let id = |membership: u64| json!({ "cluster": cluster, "membership": membership });
    let renew = |broker: &str, released: Value| {
        let mut renewal = report(broker, 1, HOUR_MS);
        renewal["lease"] = json!({ "renewal": true, "released": released });
        let (status, answer) = post(&fila, SYNC_PATH, None, &renewal);
        assert_eq!((status, &answer["view"]), (200, &Value::Null), "{answer}");
        (answer["renewed"]["current"].clone(), answer["renewed"]["settled"] == true)
    };
    assert_eq!(renew("a:1", Value::Null), (id(1), true), "a renewal joins nobody");
    for broker in ["a:1", "b:1"] {
        let mut joining = report(broker, 1, HOUR_MS);
        joining["lease"] = json!({});
        view(&fila, &joining);
    }
    assert_eq!(renew("b:1", id(3)), (id(3), false));
    assert_eq!(renew("a:1", id(2)), (id(3), false));
    assert_eq!(renew("a:1", json!({ "cluster": "other", "membership": 3 })), (id(3), false));
    assert_eq!(renew("a:1", id(3)), (id(3), true));
}

#[test]
fn a_view_is_sent_again_only_when_something_in_it_changes() {
    let (fila, mut report) = (guarded().start(), report("a:1", 1, HOUR_MS));
    let mut after = |line: &str| {
        fila.client(line.split(' ')).env("FILA_API_KEY", ROOT).run().success();
        let new = view(&fila, &report);
        if !new.is_null() {
            assert!(new["id"]["version"].as_u64() > report["has"]["version"].as_u64());
            report["has"] = new["id"].clone();
        }
        new
    };
    assert_eq!(after("config set felix.a 1")["store"], json!({ "felix.a": "1" }));
    assert_eq!(after("config set other 1"), Value::Null);
    assert_eq!(after("queue create jobs"), Value::Null);
    assert_eq!(after("auth create app --grant publish:a")["keys"][0]["name"], "app");
    assert_eq!(after("config delete felix.a")["store"], json!({}));
}

#[test]
fn a_broker_needs_its_grant_and_changes_only_felixs_keys() {
    let fila = guarded().start();
    let run = |line: &str| fila.client(line.split(' ')).env("FILA_API_KEY", ROOT).run().success();
    let key: Value = serde_json::from_str(&run("auth create a --grant broker:a* --json")).unwrap();
    let key = key["secret"].as_str();
    let change = |broker, key| json!({ "broker": broker, "key": key, "value": "1" });
    for (path, key, body, status) in [
        (SYNC_PATH, None, report("a:1", 1, HOUR_MS), 401),
        (SYNC_PATH, key, report("b:1", 1, HOUR_MS), 403),
        (SYNC_PATH, key, report("a\n", 1, HOUR_MS), 400),
        (SYNC_PATH, key, report("a:1", 1, 1), 400),
        (SYNC_PATH, key, report("a:1", 1, HOUR_MS), 200),
        (STORE_PATH, None, change("a:1", "felix.x"), 401),
        (STORE_PATH, key, change("b:1", "felix.x"), 403),
        (STORE_PATH, key, change("a:1", "x"), 400),
        (STORE_PATH, key, change("a:1", "felix.x"), 200),
    ] {
        assert_eq!(post(&fila, path, key, &body).0, status, "{body}");
    }
    assert_eq!(run("config get felix.x").trim(), "1");
    let delete = json!({ "broker": "a:1", "key": "felix.x", "value": null });
    for existed in [true, false] {
        assert_eq!(post(&fila, STORE_PATH, key, &delete).1, json!({ "existed": existed }));
    }
}

#[test]
fn streams_are_not_claimed_while_a_broker_is_too_old_for_that() {
    let (fila, mut old) = (broker(), report("old:1", 1, HOUR_MS));
    let create = || fila.client(["topic", "create", "orders", "--streams", "orders.*"]).run();
    view(&fila, &old);
    let refusal = create().failure();
    assert!(refusal.contains("old:1 is too old"), "{refusal}");

    old["leaving"] = true.into();
    view(&fila, &old);
    create().success();
    let (status, answer) = post(&fila, SYNC_PATH, None, &report("old:1", 2, HOUR_MS));
    assert!(status == 400 && answer.to_string().contains("too old"), "{answer}");
}
