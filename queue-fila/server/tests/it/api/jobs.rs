//! Jobs and schedules.

use super::*;

#[test]
fn a_job_is_followed_to_its_result() {
    let (_broker, api) = start();
    let message = json!({ "payload": "x", "cost": 3, "keep_result_ms": 60_000, "at": 1 });
    let id = api.ok("POST /queues/jobs/messages", message)["id"].take();
    let route = format!("/queues/jobs/jobs/{}", id.as_str().unwrap());
    let waiting = api.send(&format!("GET {route}/wait?wait_ms=50000"), "");
    let token = api.lease()["token"].take();
    let progress = |done| json!({ "token": token, "lease_ms": 60_000, "progress": done });
    assert!(api.refusal("POST /queues/jobs/extend", progress(50.0)).contains("from 0 to 1"));
    api.ok("POST /queues/jobs/extend", progress(0.5));
    assert_eq!(api.call(&format!("GET {route}"))["progress"], 0.5);
    let ack = json!({ "action": "ack", "token": token, "result": "done" });
    assert_eq!(api.ok("POST /queues/jobs/settle", json!({ "settlements": [ack] }))["failed"], 0);
    let (_, job) = receive(waiting);
    assert_eq!((&job["state"], &job["result"]), (&json!("succeeded"), &json!("done")));
    assert!(api.refusal(&format!("POST {route}/cancel"), "{}").starts_with("409 wrong_state"));
    assert_eq!(
        column(&api.call("GET /queues/jobs/jobs?state=succeeded&count=5")["items"], "id"),
        json!([id])
    );
}

#[test]
fn a_worker_backs_off_gives_up_and_is_told_of_a_cancel() {
    let (_broker, api) = start();
    let route = format!("/queues/jobs/jobs/{}", api.enqueue("x", "a")["id"].as_str().unwrap());
    api.ok("POST /queues/jobs/back-off", json!({ "token": api.lease()["token"], "hold_ms": 1 }));
    let again = api.lease();
    assert_eq!(again["attempt"], 1);
    api.ok("POST /queues/jobs/dead-letter", json!({ "token": again["token"], "error": "gone" }));
    assert_eq!(api.call(&format!("GET {route}"))["state"], "dead");
    api.call(&format!("POST {route}/redrive"));
    let ack = json!({ "token": api.lease()["token"] });
    api.call(&format!("POST {route}/cancel"));
    assert!(api.refusal("POST /queues/jobs/ack", ack).starts_with("409 cancelled"));
}

#[test]
fn a_schedule_with_a_wrong_term_is_refused_by_its_name() {
    let (_broker, api) = start();
    for (terms, cause) in [
        (json!({ "every_ms": "1s" }), "terms.every_ms"),
        (json!({ "every_ms": 1 }), "100"),
        (json!({ "cron": "0 0 30 2 *" }), "no time to come"),
        (json!({ "every_ms": 1000, "tz": "UTC" }), "tz"),
        (json!({}), "cron"),
    ] {
        let why =
            api.refusal("POST /queues/jobs/schedules", json!({ "name": "a", "terms": terms }));
        assert!(why.starts_with("400") && why.contains(cause), "{why}");
    }
}
