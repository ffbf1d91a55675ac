//! Every operation, with every kind of key.

use bytes::BytesMut;
use felix_fila_auth::Kind;
use felix_fila_wire::felix::cache::Operation;
use felix_fila_wire::felix::control::{ApiKey, Origin, Request, Role};
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::{VERSION, from_json, kind, publish, put, put_json};
use felix_fila_wire::headers::Headers;
use futures_util::StreamExt;

use crate::support::*;

/// A request with id 2, and the kind of grant that it needs, if any key will not do.
struct Case {
    name: &'static str,
    role: Role,
    frame: BytesMut,
    needs: Option<Kind>,
}

/// All but `stats`, which is server-wide, are about the name `ours.x`.
fn cases() -> Vec<Case> {
    let case = |name, role, needs, write: &dyn Fn(&mut BytesMut)| {
        let mut frame = BytesMut::new();
        write(&mut frame);
        Case { name, role, frame, needs }
    };
    let control = |request: Request| {
        let (name, needs) = match request {
            Request::Hello { .. } => unreachable!("every case begins with it"),
            Request::Subscribe { .. } => ("subscribe", Some(Kind::Subscribe)),
            Request::Join { .. } => unreachable!("it needs two grants, and has a test of its own"),
            Request::Drain { .. } => ("drain", None),
            Request::ReplyKey { .. } => {
                unreachable!("it needs an inbox, and has a test of its own")
            }
            Request::Unsubscribe { .. } => ("unsubscribe", None),
            Request::View => ("view", None),
            Request::Stats => ("stats", Some(Kind::Admin)),
            Request::SetConfig { .. } => ("set_config", Some(Kind::Config)),
            Request::GetConfig { .. } => ("get_config", Some(Kind::Config)),
            Request::ListConfig { .. } => ("list_config", Some(Kind::Config)),
            Request::DeleteConfig { .. } => ("delete_config", Some(Kind::Config)),
        };
        case(name, Role::Event, needs, &|out| put_json(out, kind::CONTROL, 2, &request))
    };
    let cache = |operation: Operation| {
        let name = match operation {
            Operation::Put { .. } => "cache_put",
            Operation::Get => "cache_get",
            Operation::Delete => "cache_delete",
        };
        case(name, Role::Cache, Some(Kind::Cache), &|out| operation.put(out, 2, b"ours.x"))
    };
    let name = || String::from("ours.x");
    let subscribe = |pattern: &str| {
        let (pattern, from) = (pattern.into(), Origin::Earliest);
        control(Request::Subscribe {
            subscription: 1,
            pattern,
            from,
            credit: 0,
            part: None,
            owner: None,
        })
    };
    vec![
        subscribe("ours.x"),
        subscribe("ours.*"),
        control(Request::Unsubscribe { subscription: 1, taken: None }),
        control(Request::Drain { subscription: 1 }),
        control(Request::View),
        control(Request::Stats),
        control(Request::SetConfig { key: name(), value: "v".into() }),
        control(Request::GetConfig { key: name() }),
        control(Request::ListConfig { prefix: name() }),
        control(Request::DeleteConfig { key: name() }),
        cache(Operation::Put { value: "v".into(), ttl_ms: 0 }),
        cache(Operation::Get),
        cache(Operation::Delete),
        case("publish", Role::Publish, Some(Kind::Publish), &|out| {
            *out = publish_frame(2, "ours.x", b"v");
        }),
        case("publish", Role::Publish, Some(Kind::Publish), &|out| {
            publish::open_json(out, "ours.x", Records::encode([(&Headers::default(), &b"v"[..])]));
            publish::seal(out, 2, 1);
        }),
        case("flush", Role::Publish, None, &|out| put(out, kind::FLUSH, 2, |_| ())),
        case("credit", Role::Event, None, &|out| {
            Credit { subscription: 1, bytes: 1 }.put(out);
            out[5] = 2;
        }),
    ]
}

/// Says hello with `secret`, makes the request, and gives the code of the first refusal.
async fn attempt(broker: &Guarded, case: &Case, secret: Option<&str>) -> Option<Code> {
    let mut raw = Raw::silent(broker).await;
    let (mut frame, api_key) = (BytesMut::new(), secret.map(ApiKey::new));
    let hello = Request::Hello { version: VERSION, role: case.role, api_key, via: None };
    put_json(&mut frame, kind::CONTROL, 1, &hello);
    if case.role == Role::Event {
        // In one write with the hello, as a client that does not wait to be welcomed would.
        frame.extend_from_slice(&case.frame);
    }
    raw.control.write(&frame).await;
    let mut reply = raw.control.reply().await.unwrap();
    if reply.0 != kind::ERROR && case.role == Role::Event {
        reply = raw.control.reply().await.unwrap();
    } else if reply.0 != kind::ERROR {
        let mut stream = raw.open().await;
        stream.write(&case.frame).await;
        reply = stream.reply().await.unwrap();
    }
    raw.quic.close(0u8.into(), b"");
    (reply.0 == kind::ERROR).then(|| from_json::<RequestError>(&reply.2).unwrap().code)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_operation_needs_its_own_grant_and_no_other() {
    let broker = Guarded::start("");
    let revoked = broker.mint(&["publish:*", "subscribe:*", "cache:*", "config:*", "admin:*"]);
    broker.revoke(&revoked);
    let key = |grant: String| broker.create(&format!("test --grant {grant}"));
    let ours = |kind| if kind == Kind::Admin { "*" } else { "ours.*" };
    let fitting = Kind::ALL.map(|kind| (kind, key(format!("{kind}:{}", ours(kind)))));
    let elsewhere = Kind::ALL.map(|kind| key(format!("{kind}:theirs.*")));
    let grantless = broker.mint(&[]);
    let wrong = format!("ffk_{}_{}", grantless.id, "0".repeat(64));

    let (broker, cases) = (&broker, cases());
    let mut refused = Vec::new();
    let mut allowed = Vec::new();
    for case in &cases {
        for secret in [None, Some("nonsense"), Some(&wrong), Some(revoked.secret())] {
            refused.push((case, secret, Some(Code::Unauthenticated)));
        }
        allowed.push((case, Some(ROOT), None));
        let others = elsewhere.iter().chain([&grantless]).map(|key| (None, key));
        for (kind, key) in fitting.iter().map(|(kind, key)| (Some(*kind), key)).chain(others) {
            match case.needs.is_none() || case.needs == kind {
                true => allowed.push((case, Some(key.secret()), None)),
                false => refused.push((case, Some(key.secret()), Some(Code::Denied))),
            }
        }
    }
    let check = async |(case, secret, expected): (&Case, Option<&str>, Option<Code>)| {
        assert_eq!(attempt(broker, case, secret).await, expected, "{} {secret:?}", case.name);
    };
    futures_util::stream::iter(refused).for_each_concurrent(8, check).await;

    let root = broker.enter(ROOT).await.unwrap();
    let stats = root.admin().stats().await.unwrap();
    assert_eq!((stats.stream_count, stats.cache.entries, stats.cache.misses), (0, 0, 0));
    assert!(!broker.has_logged(&["changed", "_config"]));

    futures_util::stream::iter(allowed).for_each_concurrent(8, check).await;
    assert_eq!(stats_when(&root, |stats| stats.published >= 4).await.published, 4);
}
