use axum::Router;
use felix_fila_config::Value;
use felix_fila_http::{HostName, Origin};

use crate::{api, ask, expect, start};

const HOST: &str = "Host: localhost:5556";

#[tokio::test]
async fn a_page_of_another_site_is_refused_and_the_servers_own_is_not() {
    let addr = start(api(Router::new())).await;
    for origin in ["http://other.example", "http://localhost:3000", "null"] {
        let origin = format!("Origin: {origin}");
        expect(ask(addr, "POST /open", &[HOST, &origin]).await, 403, "not listed in origins");
    }
    let own = "Origin: http://localhost:5556";
    expect(ask(addr, "POST /open", &[HOST, own]).await, 200, "nosniff");
    expect(ask(addr, "POST /open", &[HOST]).await, 200, "open");
    // Behind a proxy that rewrites the host.
    let proxied = [HOST, "Origin: https://mq.example", "Sec-Fetch-Site: same-origin"];
    expect(ask(addr, "POST /open", &proxied).await, 200, "open");

    let from_afar = |dest| [HOST, "Sec-Fetch-Site: cross-site", dest];
    expect(ask(addr, "GET /open", &from_afar("Sec-Fetch-Dest: image")).await, 403, "embed");
    expect(ask(addr, "GET /open", &from_afar("Sec-Fetch-Dest: document")).await, 200, "open");
}

#[tokio::test]
async fn a_listed_origin_gets_through_its_preflight_and_may_read_refusals() {
    let mut api = api(Router::new());
    api.browsers.origins = Value::parse("https://App.example:443/").unwrap();
    let addr = start(api).await;
    let (origin, allowed) = ("Origin: https://app.example", "allow-origin: https://app.example");
    let wants = ["Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: a, b"];
    let answer = ask(addr, "OPTIONS /who", &[HOST, origin, wants[0], wants[1]]).await;
    for header in [allowed, "allow-methods: put", "allow-headers: a, b"] {
        expect(answer.clone(), 204, header);
    }
    expect(ask(addr, "GET /who", &[HOST, origin]).await, 401, allowed);
    expect(ask(addr, "GET /who", &[HOST, "Origin: http://app.example"]).await, 403, "cross_site");
}

#[tokio::test]
async fn a_public_name_must_be_listed() {
    let mut api = api(Router::new());
    api.browsers.hosts = Some(Value::parse("MQ.example.com").unwrap());
    let addr = start(api).await;
    for host in ["127.0.0.1:1", "[::1]:1", "fila", "fila.ns.svc.cluster.local.", "mq.example.com:1"]
    {
        expect(ask(addr, "GET /open", &[&format!("Host: {host}")]).await, 200, "open");
    }
    for host in ["rebound.example.com", "localhost.example.com", "127.0.0.1.example.com", "ai."] {
        let (host, origin) = (format!("Host: {host}"), format!("Origin: http://{host}"));
        expect(ask(addr, "POST /open", &[&host, &origin]).await, 403, "listed in hosts");
        expect(ask(addr, "GET /live", &[&host]).await, 200, "live");
    }
}

#[tokio::test]
async fn an_unlisted_name_is_taken_only_on_a_request_that_no_page_can_make() {
    let addr = start(api(Router::new())).await;
    let (host, of_a_browser) = ("Host: fila.jobs", "Accept-Language: en");
    expect(ask(addr, "POST /open", &[host]).await, 200, "open");
    expect(ask(addr, "GET /open", &[host, "Signature: x"]).await, 200, "open");
    expect(ask(addr, "GET /metrics", &[host]).await, 200, "metrics");
    for (line, headers) in [
        // A link or an image, then what a rebound page can send.
        ("GET /open", vec![host]),
        ("HEAD /open", vec![host]),
        ("GET /open", vec![host, "Signature: x", of_a_browser]),
        ("GET /metrics", vec![host, of_a_browser]),
        ("POST /open", vec![host, "Origin: http://fila.jobs"]),
        ("POST /open", vec![host, "Origin: null", "Signature: x"]),
        ("POST /open", vec![host, "Origin: http://fila.jobs", "X-Forwarded-Host: localhost"]),
    ] {
        expect(ask(addr, line, &headers).await, 403, "");
    }
}

#[tokio::test]
async fn behind_a_proxy_that_rewrites_the_host_a_page_is_known_for_its_own() {
    let addr = start(api(Router::new())).await;
    let post = async |origin: &str, more: &[&str]| {
        ask(addr, "POST /open", &[&[HOST, &format!("Origin: {origin}")], more].concat()).await
    };
    for own in [
        &["X-Forwarded-Host: mq.internal:8080, inner"][..],
        &["Forwarded: for=10.0.0.1; Host=\"mq.internal:8080\""],
        &["X-Requested-With: fetch"],
        &["Via: 1.1 proxy", "Content-Type: application/json; charset=utf-8"],
    ] {
        expect(post("http://mq.internal:8080", own).await, 200, "open");
    }
    // Another site's form, and a page that has pointed its own name at the proxy.
    let form = ["X-Forwarded-Host: mq.internal:8080", "Content-Type: text/plain"];
    expect(post("http://other.internal", &form).await, 403, "cross_site");
    let rebound = ["X-Forwarded-Host: rebound.example.com", "X-Requested-With: fetch"];
    expect(post("http://rebound.example.com", &rebound).await, 403, "cross_site");
    let asking = [
        HOST,
        "Origin: http://other.internal",
        "Via: 1.1 proxy",
        "Access-Control-Request-Method: PUT",
    ];
    expect(ask(addr, "OPTIONS /open", &asking).await, 403, "cross_site");
}

#[test]
fn a_setting_that_could_never_match_is_refused() {
    for origin in ["app.example", "https://app.example/path", "https://*.example", "ftp://a"] {
        assert!(Origin::parse(origin).is_err(), "{origin}");
    }
    for host in ["http://mq.example", "mq.example:5556", "*.example"] {
        assert!(HostName::parse(host).is_err(), "{host}");
    }
}
