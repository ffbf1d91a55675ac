//! Any broker of a cluster takes any request.

use felix_fila_auth::Key;
use felix_fila_harness::wait_until;
use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn requests_are_passed_on_to_their_owners() {
    let fleet = Fleet::start(3, &format!("{HTTP}ack_on_commit: true")).await;
    let webs = Vec::from_iter(fleet.iter().map(Web::of));
    let (mut all, start) = webs[0].subscribe("s.*");
    for owner in 0..3 {
        let name = fleet.name(owner, "s");
        let (_, start) = webs[0].subscribe(&name);
        assert_eq!(webs[1].publish(&name, "a")["seq"], 1);
        let events = json!([{ "payload": "b", "headers": { "k": "v" } }, { "payload": "c" }]);
        let batch = json!({ "events": events }).to_string();
        assert_eq!(
            webs[2].send(&format!("POST /v1/streams/{name}/batch"), batch).json(200)["seq"],
            2
        );
        assert_eq!(all.read(3).0, "a b c");
        let (_, id) = webs[1].resume(&name, &start).read(1);
        assert_eq!(webs[2].resume(&name, &id).event().unwrap().data["headers"]["k"], "v");

        assert_eq!(webs[0].send(&format!("PUT /v1/cache/{name}"), "v").status, 204);
        assert_eq!(webs[1].send(&format!("GET /v1/cache/{name}"), "").bytes(), b"v");
        assert_eq!(webs[2].send(&format!("DELETE /v1/cache/{name}"), "").status, 204);
        assert_eq!(webs[0].send(&format!("PUT /v1/cache/{name}?ttl=1ms"), "v").status, 204);
        until(async || webs[1].send(&format!("GET /v1/cache/{name}"), "").status == 404).await;
        assert_eq!(fleet[owner].metric("felix_events_published_total"), Some(3.0));
    }
    assert_eq!(webs[1].resume("s.*", &start).read(1).0, "(null)");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscription_outlives_its_streams_owner() {
    let mut fleet = Fleet::start(2, HTTP).await;
    let (web, name) = (Web::of(&fleet[0]), fleet.name(1, "s"));
    let (mut events, _) = web.subscribe(&name);
    assert_eq!(web.publish(&name, "a"), json!({ "count": 1, "epoch": null, "seq": null }));
    assert_eq!(events.read(1).0, "a");
    fleet[1].kill();
    fleet.plane.expire(&fleet.id(1));
    fleet.wait_for_view([0]);
    web.publish(&name, "b");
    assert_eq!(events.read(2).0, "(null) b");
    assert!(fleet[0].terminate().success());
    assert!(events.event().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn relaying_needs_the_callers_grants_and_the_brokers_own() {
    let fleet = Fleet::start(2, &format!("{HTTP}auth_enabled: true")).await;
    let (key, secret) = Key::mint("app", vec!["publish:s.*".parse().unwrap()], 0).unwrap();
    fleet.plane.edit(|view| view.keys.push(key));
    let web = Web::of(&fleet[0]).key(secret.expose());
    let post = |prefix| web.send(&format!("POST /v1/streams/{}", fleet.name(1, prefix)), "x");
    wait_until("the caller's key", || post("s").status != 401);
    post("s").fails(500, "controlplane_api_key");

    fleet.plane.edit(|view| view.keys.push(Plane::key("publish:*")));
    wait_until("the broker's key", || post("s").status == 200);
    post("other").fails(403, "publish:other");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_brokers_certificate_is_checked_against_peer_ca_file() {
    let mut fleet = Fleet::start(1, HTTP).await;
    let stranger = fleet.setup();
    std::fs::remove_file(stranger.data_dir().join("dev-identity.pem")).unwrap();
    fleet.push(stranger.start());
    let trusted = [0, 1].map(|n| std::fs::read_to_string(certificate(&fleet[n])).unwrap()).concat();
    std::fs::write(fleet[0].setup().dir().join("peers.pem"), trusted).unwrap();
    let line = format!("PUT /v1/cache/{}", fleet.name(1, "k"));
    fleet.wait_for_view([0]);
    Web::of(&fleet[0]).send(&line, "v").fails(503, "peer_ca_file");
    fleet[0].set_env("FELIX_PEER_CA_FILE", "peers.pem");
    fleet[0].restart();
    assert_eq!(Web::of(&fleet[0]).send(&line, "v").status, 204);
}
