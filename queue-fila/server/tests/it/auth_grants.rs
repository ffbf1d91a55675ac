//! Every operation, with every kind of wrong key and with the right one.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::BytesMut;
use felix_fila_auth::Kind;
use felix_fila_harness::{Broker, PATIENCE};
use felix_fila_wire::fila::keys::Secret;
use felix_fila_wire::fila::*;
use felix_fila_wire::frame;
use felix_fila_wire::records::Records;
use felix_fila_wire::topic::{self, Append, Publish};
use serde_json::{Value, json};

use crate::auth_keys::{ROOT, guarded};

/// A connection that sends its requests right behind its hello.
struct Peer {
    socket: TcpStream,
    input: BytesMut,
}

impl Peer {
    fn ask(broker: &Broker, key: Option<&str>, request: &Request) -> Self {
        let mut socket = TcpStream::connect(broker.addr()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut out, api_key) = (BytesMut::from(&MAGIC[..]), key.map(|key| Secret(key.into())));
        Request::Hello(Hello { version: VERSION, api_key, address: None, cancellations: false })
            .encode(1, &mut out);
        request.encode(2, &mut out);
        socket.write_all(&out).unwrap();
        Self { socket, input: BytesMut::new() }
    }

    fn frame(&mut self) -> Option<(u64, Response)> {
        loop {
            if let Some(frame) = frame::split(&mut self.input, limits::FRAME_BYTES).unwrap() {
                return Some(Response::decode(&frame).unwrap());
            }
            let mut bytes = [0; 4096];
            let read = Some(self.socket.read(&mut bytes).unwrap()).filter(|read| *read > 0)?;
            self.input.extend(&bytes[..read]);
        }
    }

    /// The answer to the request, or the fault that closed the connection.
    fn answer(&mut self) -> Response {
        let mut frames = std::iter::from_fn(|| self.frame());
        frames.find(|(id, response)| *id == 2 || matches!(response, Response::Error(_))).unwrap().1
    }
}

fn admin(call: Value) -> Request {
    Request::Admin(call.to_string().into())
}

#[track_caller]
fn as_root(broker: &Broker, call: Value) -> Value {
    match Peer::ask(broker, Some(ROOT), &admin(call)).answer() {
        Response::Answer(json) => serde_json::from_slice(&json).unwrap(),
        other => panic!("{other:?}"),
    }
}

/// The id and the secret of a new key.
fn mint(broker: &Broker, grants: &[impl AsRef<str>]) -> [String; 2] {
    let grants: Vec<&str> = grants.iter().map(AsRef::as_ref).collect();
    let key = as_root(broker, json!({ "op": "create_key", "name": "test", "grants": grants }));
    ["id", "secret"].map(|field| key[field].as_str().unwrap().into())
}

fn consume(queue: &str, throttles: Value) -> Request {
    Request::Consume(Consume {
        queue: queue.into(),
        consumer: 7,
        prefetch: 1,
        limit: None,
        lease_ms: Some(3_600_000),
        kind: LeaseKind::Attached,
        held: Vec::new(),
        throttles: serde_json::from_value(throttles).unwrap(),
    })
}

fn enqueue() -> Request {
    let messages = vec![NewMessage::default()];
    Request::Enqueue(Enqueue {
        queue: "jobs".into(),
        sequence: None,
        redriven: false,
        messages,
        owner: None,
    })
}

fn ack(queue: &str, id: MessageId, token: u64) -> Request {
    let settlements = vec![Settlement { id, token, action: Action::Ack }];
    Request::Settle { queue: queue.into(), settlements }
}

/// Each operation and the grants that it needs, in an order in which all succeed.
fn table(other_key: &str) -> Vec<(Request, &'static str)> {
    let throttle =
        |name| json!([{ "name": name, "limits": [{ "count": 9, "window_ms": 60_000 }] }]);
    let on = |op, queue| admin(json!({ "op": op, "queue": queue }));
    let throttled = |op, queue| {
        admin(json!({ "op": op, "queue": queue, "settings": { "throttles": throttle("set") } }))
    };
    let script = "function on_enqueue(msg) return {} end";
    let (call, id) = (admin, other_key);
    let redriven = Enqueue { queue: "jobs".into(), redriven: true, ..Enqueue::default() };
    let job =
        |op| admin(json!({ "op": op, "queue": "jobs", "id": MessageId { queue: 99, seq: 1 } }));
    let schedule = |op| admin(json!({ "op": op, "queue": "jobs", "name": "a" }));
    let terms = |op| {
        admin(json!({ "op": op, "queue": "jobs", "name": "a", "terms": { "cron": "@yearly" } }))
    };
    let settle = |action| {
        let settlement = Settlement { id: MessageId { queue: 99, seq: 1 }, token: 1, action };
        Request::Settle { queue: "dear".into(), settlements: vec![settlement] }
    };
    let topic = |op| admin(json!({ "op": op, "topic": "log" }));
    let binding = |op| admin(json!({ "op": op, "topic": "log", "queue": "jobs" }));
    let publish = |stream: &str| {
        let records = Records::of(&Default::default(), b"");
        let appends = vec![Append { stream: Some(stream.into()), records, ..Append::default() }];
        Request::Publish(Publish { topic: "log".into(), appends, ..Publish::default() })
    };
    let read = || Request::Read(topic::Read { topic: "log".into(), ..Default::default() }.into());
    let mut tokens = throttle("tokens");
    tokens[0]["cost"] = true.into();
    vec![
        (Request::Ping, ""),
        (on("create_queue", "jobs"), "admin:jobs"),
        (throttled("create_queue", "slow"), "admin:slow throttle:set"),
        (enqueue(), "produce:jobs"),
        (consume("jobs", json!([])), "consume:jobs"),
        (consume("jobs.dlq", json!([])), "consume:jobs"),
        (consume("jobs.dlq", json!([])), "consume:jobs.dlq"),
        (consume("slow", throttle("smtp")), "consume:slow throttle:smtp"),
        (Request::Cancel { queue: "jobs".into(), consumer: 7, keep: vec![] }, "consume:jobs"),
        (ack("jobs", MessageId { queue: 1, seq: 1 }, 1), "consume:jobs"),
        (Request::Backup, "admin:*"),
        (job("get_job"), "produce:jobs"),
        (job("wait_job"), "produce:jobs"),
        (job("cancel_job"), "produce:jobs"),
        (job("redrive_job"), "produce:jobs"),
        (job("reschedule_job"), "produce:jobs"),
        (on("list_jobs", "jobs"), "admin:jobs"),
        (terms("create_schedule"), "admin:jobs produce:jobs"),
        (terms("update_schedule"), "admin:jobs produce:jobs"),
        (schedule("pause_schedule"), "admin:jobs"),
        (schedule("resume_schedule"), "admin:jobs produce:jobs"),
        (schedule("run_schedule"), "admin:jobs produce:jobs"),
        (schedule("get_schedule"), "admin:jobs"),
        (on("list_schedules", "jobs"), "admin:jobs"),
        (schedule("delete_schedule"), "admin:jobs"),
        (on("history", "jobs"), "admin:jobs"),
        (call(json!({ "op": "history" })), "admin:*"),
        (
            call(
                json!({ "op": "create_queue", "queue": "dear", "settings": { "throttles": tokens } }),
            ),
            "admin:dear throttle:tokens",
        ),
        (settle(Action::BackOff { hold_ms: 1, throttle: None }), "consume:dear"),
        (
            settle(Action::BackOff { hold_ms: 1, throttle: Some("tokens".into()) }),
            "consume:dear throttle:tokens",
        ),
        (settle(Action::Complete { result: None, cost: Some(2) }), "consume:dear throttle:tokens"),
        (
            Request::Enqueue(Enqueue {
                queue: "jobs".into(),
                owner: Some("x".into()),
                ..Enqueue::default()
            }),
            "produce:jobs",
        ),
        (on("update_queue", "jobs"), "admin:jobs"),
        (throttled("update_queue", "jobs"), "admin:jobs throttle:set"),
        (on("inspect_queue", "jobs"), "admin:jobs"),
        (on("pause", "jobs"), "admin:jobs"),
        (on("resume", "jobs"), "admin:jobs"),
        (call(json!({ "op": "peek", "queue": "jobs", "count": 1 })), "admin:jobs"),
        (on("purge", "jobs"), "admin:jobs"),
        (on("purge_all", "jobs"), "admin:jobs"),
        (on("redrive", "jobs.dlq"), "admin:jobs"),
        (Request::Enqueue(redriven), "admin:jobs"),
        (
            call(
                json!({ "op": "update_queue", "queue": "jobs", "settings": { "throttles": throttle("own") } }),
            ),
            "admin:jobs throttle:own throttle:set",
        ),
        (
            call(json!({ "op": "update_queue", "queue": "jobs", "unset": ["throttles"] })),
            "admin:jobs throttle:own",
        ),
        (topic("create_topic"), "admin:log"),
        (topic("inspect_topic"), "admin:log"),
        (publish("a.b"), "produce:log"),
        (read(), "consume:log"),
        (
            call(
                json!({ "op": "update_topic", "topic": "log", "settings": { "streams": ["a.b"] } }),
            ),
            "admin:log publish:a.b subscribe:a.b",
        ),
        (binding("bind"), "admin:log admin:jobs subscribe:a.b"),
        (binding("unbind"), "admin:log admin:jobs"),
        (call(json!({ "op": "list_topics" })), "admin:*"),
        (topic("delete_topic"), "admin:log"),
        (on("delete_queue", "jobs"), "admin:jobs"),
        (call(json!({ "op": "list_queues" })), "admin:*"),
        (call(json!({ "op": "inspect_throttle", "name": "set" })), "admin:*"),
        (call(json!({ "op": "list_throttles" })), "admin:*"),
        (on("delete_queue", "slow"), "admin:slow throttle:set"),
        (call(json!({ "op": "try_script", "source": script, "sample": {} })), "admin:*"),
        (call(json!({ "op": "set_config", "key": "a.b", "value": "1" })), "config:a.b"),
        (call(json!({ "op": "get_config", "key": "a.b" })), "config:a.b"),
        (call(json!({ "op": "list_config", "prefix": "a." })), "config:a.*"),
        (call(json!({ "op": "delete_config", "key": "a.b" })), "config:a.b"),
        (call(json!({ "op": "cluster_status" })), "admin:*"),
        (call(json!({ "op": "list_brokers" })), "admin:*"),
        (call(json!({ "op": "add_node", "id": 2, "addr": "localhost:1" })), "admin:*"),
        (call(json!({ "op": "remove_node", "id": 1 })), "admin:*"),
        (call(json!({ "op": "list_keys" })), "admin:*"),
        (
            call(json!({ "op": "create_key", "name": "x", "grants": ["cache:a"] })),
            "admin:* cache:a",
        ),
        (call(json!({ "op": "grant_key", "id": id, "add": ["produce:a*"] })), "admin:* produce:a*"),
        (call(json!({ "op": "revoke_key", "id": id })), "admin:*"),
    ]
}

/// Everything but `needed`, and in its place grants that just miss it.
fn all_but(needed: &str) -> Vec<String> {
    let (kind, pattern) = needed.split_once(':').unwrap();
    let others = Kind::ALL.iter().filter(|other| other.as_str() != kind);
    let misses =
        [format!("{pattern}x"), format!("x{pattern}"), pattern.replace('*', "jobs") + ".d"];
    others
        .map(|other| format!("{other}:*"))
        .chain(misses.map(|miss| format!("{kind}:{miss}")))
        .collect()
}

#[test]
fn every_operation_needs_its_grants_and_no_others() {
    let broker = guarded().env("FILA_LUA_DEFAULT_TIMEOUT", "5s").start();
    let everything = Kind::ALL.map(|kind| format!("{kind}:*"));
    let [revoked_id, revoked] = mint(&broker, &everything);
    as_root(&broker, json!({ "op": "revoke_key", "id": revoked_id }));
    let [other_id, other] = mint(&broker, &everything);
    let forged = format!("{}x", &other[..other.len() - 1]);

    for (request, needs) in table(&other_id) {
        let needs: Vec<&str> = needs.split_whitespace().collect();
        let code = |peer: &mut Peer| match peer.answer() {
            Response::Error(fault) => Some(fault.code),
            Response::Published(mut results) => results.remove(0).err().map(|fault| fault.code),
            _ => None,
        };
        for key in [None, Some("wrong"), Some(&forged), Some(&revoked)] {
            let mut peer = Peer::ask(&broker, key, &request);
            assert_eq!(code(&mut peer), Some(Code::UNAUTHENTICATED), "{request:?} with {key:?}");
            assert_eq!(peer.frame(), None, "{request:?} with {key:?}");
        }
        let without = |needed: &&str| {
            let others =
                needs.iter().filter(|other| *other != needed).map(|other| other.to_string());
            all_but(needed).into_iter().chain(others).collect::<Vec<_>>()
        };
        let is_on_job = format!("{request:?}").contains("_job\\\"");
        for mut grants in needs.iter().map(without) {
            // That reaches every job.
            grants.retain(|grant| !(is_on_job && grant == "admin:*"));
            let mut peer = Peer::ask(&broker, Some(&mint(&broker, &grants)[1]), &request);
            assert_eq!(code(&mut peer), Some(Code::DENIED), "{request:?} with {grants:?}");
        }
        let mut peer = Peer::ask(&broker, Some(&mint(&broker, &needs)[1]), &request);
        // A node that is alone gets as far as saying that it can neither grow nor shrink.
        let alone = format!("{request:?}").contains("_node").then_some(Code::INVALID);
        assert_eq!(
            code(&mut peer),
            alone.or(is_on_job.then_some(Code::NOT_FOUND)),
            "{request:?} with {needs:?}"
        );
    }
}

#[test]
fn the_table_leaves_out_no_operation() {
    let (mut kinds, mut calls) = (BTreeSet::from([1]), BTreeSet::new());
    for (request, _) in table("") {
        let mut bytes = BytesMut::new();
        request.encode(1, &mut bytes);
        kinds.insert(bytes[frame::PREFIX]);
        if let Request::Admin(json) = request {
            let call: Value = serde_json::from_slice(&json).unwrap();
            calls.insert(call["op"].as_str().unwrap().to_owned());
        }
    }
    let is_request = |kind: &u8| {
        let decoded = Request::decode(&frame::Frame { kind: *kind, body: Default::default() });
        decoded != Err(felix_fila_wire::codec::DecodeError::UnknownKind(*kind))
    };
    assert_eq!(kinds, (0..=u8::MAX).filter(is_request).collect());
    // The error lists every call that there is, each in backticks.
    let error = serde_json::from_str::<admin::Call>(r#"{"op":"?"}"#).unwrap_err().to_string();
    assert_eq!(calls, error.split('`').skip(3).step_by(2).map(String::from).collect());
}

#[test]
fn a_grant_for_the_dead_letters_does_not_reach_their_queue() {
    let broker = guarded().start();
    as_root(&broker, json!({ "op": "create_queue", "queue": "jobs" }));
    Peer::ask(&broker, Some(ROOT), &enqueue()).answer();
    let mut worker = Peer::ask(&broker, Some(ROOT), &consume("jobs", json!([])));
    let delivery = loop {
        if let (_, Response::Deliver { mut deliveries, .. }) = worker.frame().unwrap() {
            break deliveries.remove(0);
        }
    };
    let [_, key] = mint(&broker, &["consume:*.dlq"]);
    let settle = |queue| Peer::ask(&broker, Some(&key), &ack(queue, delivery.id, delivery.token));
    assert!(
        matches!(settle("jobs").answer(), Response::Error(fault) if fault.code == Code::DENIED)
    );
    assert_eq!(settle("jobs.dlq").answer(), Response::Settled(vec![Settled::LeaseLost]));
    assert_eq!(as_root(&broker, json!({ "op": "inspect_queue", "queue": "jobs" }))["in_flight"], 1);
}
