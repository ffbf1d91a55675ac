//! Raw sockets: what a client that is not the SDK may send, right or wrong.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use bytes::BytesMut;
use felix_fila_harness::{Broker, PATIENCE};
use felix_fila_wire::{
    fila::{
        Code, Consume, Enqueue, LeaseKind, NewMessage, Request, Response, Sequence, WireError,
        limits,
    },
    frame::Frame,
};
use serde_json::{Value, json};

use crate::cli_admin::{counts, run, start};

const HELLO: &[u8] = b"FILA\x0f\0\0\0\x01\x01{\"version\":1}";

struct Raw(TcpStream);

impl Raw {
    fn open(broker: &Broker, bytes: &[u8]) -> Self {
        let mut socket = TcpStream::connect(broker.addr()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        Self(socket)
    }

    fn greeted(broker: &Broker) -> Self {
        let mut raw = Self::open(broker, HELLO);
        assert!(matches!(raw.read(), (1, Response::Welcome(_))));
        raw
    }

    /// The next frame that is not a heartbeat.
    fn read(&mut self) -> (u64, Response) {
        let mut head = [0; 5];
        self.0.read_exact(&mut head).unwrap();
        let [length @ .., kind] = head;
        let mut body = vec![0; u32::from_le_bytes(length) as usize - 1];
        self.0.read_exact(&mut body).unwrap();
        match Response::decode(&Frame { kind, body: body.into() }).unwrap() {
            (0, Response::Done) => self.read(),
            other => other,
        }
    }

    fn ask(&mut self, request: Request) -> Response {
        let mut frame = BytesMut::new();
        request.encode(2, &mut frame);
        self.0.write_all(&frame).unwrap();
        let (id, response) = self.read();
        assert_eq!(id, 2, "{response:?}");
        response
    }

    fn admin(&mut self, call: Value) -> Response {
        self.ask(Request::Admin(call.to_string().into()))
    }

    /// The fault that the server closes the connection with.
    #[track_caller]
    fn farewell(mut self, code: Code, cause: &str) {
        let (id, response) = self.read();
        assert_fault(response, code, cause);
        assert_eq!((id, self.0.read(&mut [0]).unwrap_or(0)), (0, 0));
    }
}

#[track_caller]
fn assert_fault(response: Response, expected: Code, cause: &str) {
    let fault = match response {
        Response::Error(fault) => fault,
        Response::Enqueued(mut results) => results.remove(0).unwrap_err(),
        other => panic!("{other:?} instead of {cause:?}"),
    };
    let WireError { code, message, .. } = &fault;
    assert!(*code == expected && message.contains(cause), "{fault:?} lacks {cause:?}");
    assert!(!message.contains(char::is_control), "{fault:?}");
}

fn enqueue(queue: &str, sequence: Option<Sequence>, message: NewMessage) -> Request {
    Request::Enqueue(Enqueue {
        queue: queue.into(),
        sequence,
        redriven: false,
        messages: vec![message],
        owner: None,
    })
}

#[test]
fn a_bad_start_or_frame_is_named_and_closes_only_its_connection() {
    let broker = start("");
    let mut bystander = Raw::greeted(&broker);
    for (bytes, cause) in [
        (&b"\x93garbage"[..], "not the Fila protocol"),
        (b"GET / HTTP/1.1\r\n\r\n", "http.listen_addr"),
        (b"FILA\xff\xff\xff\xff", "over the limit of 4096"),
        (b"FILA\x02\0\0\0\x02\x01", "must be a hello"),
        (b"FILA\x03\0\0\0\x01\x01{", "bad JSON"),
    ] {
        Raw::open(&broker, bytes).farewell(Code::MALFORMED, cause);
    }
    let future = Raw::open(&broker, b"FILA\x0f\0\0\0\x01\x01{\"version\":9}");
    future.farewell(Code::UNSUPPORTED_VERSION, "version 9");

    for (bytes, cause) in [
        (&b"\xff\xff\xff\x7f"[..], "over the limit of 16777216"),
        (b"\0\0\0\0", "length 0"),
        (b"\x02\0\0\0\x77\x01", "unknown frame kind 0x77"),
        (b"\x04\0\0\0\x03\x01\x09j", "in the middle of a field"),
        (b"\x40\0\0\0\x03\x01\x04jobs", "in the middle of a frame"),
    ] {
        let mut raw = Raw::greeted(&broker);
        raw.0.write_all(bytes).unwrap();
        raw.0.shutdown(Shutdown::Write).unwrap();
        raw.farewell(Code::MALFORMED, cause);
    }
    let answer = bystander.ask(enqueue("jobs", None, NewMessage::default()));
    assert!(matches!(&answer, Response::Enqueued(results) if results[0].is_ok()), "{answer:?}");
}

#[test]
fn a_value_past_its_limit_is_refused_and_the_connection_goes_on() {
    let broker = start("");
    let mut raw = Raw::greeted(&broker);
    let plain = NewMessage::default;
    assert_fault(raw.ask(enqueue("nope", None, plain())), Code::NOT_FOUND, "\"nope\"");
    assert_fault(raw.ask(enqueue("jobs.dlq", None, plain())), Code::INVALID, "only failures");
    for (message, cause) in [
        (NewMessage { fairness_key: Some("k".repeat(257)), ..plain() }, "fairness key"),
        (NewMessage { idempotency_key: Some(String::new()), ..plain() }, "idempotency key"),
        (NewMessage { weight: Some(0), ..plain() }, "weight"),
        (NewMessage { delay_ms: Some(u64::MAX), ..plain() }, "delay"),
        (NewMessage { ttl_ms: Some(u64::MAX), ..plain() }, "TTL"),
        (NewMessage { payload: vec![0; limits::PAYLOAD_BYTES + 1].into(), ..plain() }, "payload"),
    ] {
        assert_fault(raw.ask(enqueue("jobs", None, message)), Code::INVALID, cause);
    }
    let consume = Consume {
        queue: "jobs".into(),
        consumer: 1,
        prefetch: 1,
        limit: Some(u64::MAX),
        lease_ms: None,
        kind: LeaseKind::Attached,
        held: vec![0, u64::MAX],
        throttles: Vec::new(),
    };
    for (consume, cause) in [
        (Consume { prefetch: u32::MAX, ..consume.clone() }, "prefetch"),
        (Consume { lease_ms: Some(u64::MAX), ..consume.clone() }, "lease"),
    ] {
        assert_fault(raw.ask(Request::Consume(consume)), Code::INVALID, cause);
    }
    assert_eq!(raw.ask(Request::Consume(consume)), Response::Consuming { lost: vec![0, u64::MAX] });
    let misspelt = json!({"op": "create_queue", "queue": "q", "settings": {"quantun": 1}});
    assert_fault(raw.admin(misspelt), Code::INVALID, "quantun");
    assert_fault(raw.admin(json!({"op": "explode"})), Code::INVALID, "explode");
    assert_eq!(counts(&broker), (0, 0));
}

#[test]
fn names_and_keys_stay_text() {
    let mut broker = start("");
    let mut raw = Raw::greeted(&broker);
    for name in
        ["../x", "..", "/x", "a/b", "a\\b", "a\0", "a\n", "\x1b[2J", "", ".dlq", &"n".repeat(129)]
    {
        let answer = raw.admin(json!({"op": "create_queue", "queue": name}));
        assert_fault(answer, Code::INVALID, "queue name");
    }
    let key = "../\0\x1b[2J\n";
    raw.ask(enqueue(
        "jobs",
        None,
        NewMessage { fairness_key: Some(key.into()), ..Default::default() },
    ));
    broker.restart();

    for command in ["queue inspect jobs", "queue peek jobs"] {
        let shown = run(&broker, command);
        assert!(shown.contains("../") && !shown.contains(['\0', '\x1b']), "{shown:?}");
    }
    let peeked: Value = serde_json::from_str(&run(&broker, "queue peek jobs --json")).unwrap();
    assert_eq!(peeked["fairness_key"], key);
    assert_eq!(broker.setup().dir().read_dir().unwrap().count(), 1);
}

#[test]
fn a_resent_request_gets_its_first_answer_across_a_sigkill_and_a_gap_is_refused() {
    let mut broker = start("");
    let numbered = |number| {
        enqueue("jobs", Some(Sequence { producer: 7, number, oldest: 1 }), NewMessage::default())
    };
    let first = Raw::greeted(&broker).ask(numbered(1));
    broker.restart();
    let mut raw = Raw::greeted(&broker);
    assert_eq!(raw.ask(numbered(1)), first);
    assert_fault(raw.ask(numbered(3)), Code::OUT_OF_SEQUENCE, "earlier enqueue");
    assert_fault(raw.ask(numbered(u64::MAX)), Code::INVALID, "sequence number");
    assert_eq!(counts(&broker), (1, 0));
}

#[test]
fn large_frames_that_never_arrive_hold_up_no_enqueue() {
    let broker = start("");
    let stall = |_| {
        let mut raw = Raw::greeted(&broker);
        raw.0.write_all(b"\0\0\0\x01\x03").unwrap();
        raw
    };
    let stalled: Vec<Raw> = (0..16).map(stall).collect();
    let message = NewMessage { payload: vec![0; 200_000].into(), ..NewMessage::default() };
    Raw::greeted(&broker).ask(enqueue("jobs", None, message));
    assert_eq!(counts(&broker), (1, 0));
    // Had the enqueue waited for one of them to be given up on, that one would have heard why.
    for mut raw in stalled {
        let mut heard = Vec::new();
        raw.0.set_nonblocking(true).unwrap();
        assert!(raw.0.read_to_end(&mut heard).is_err(), "{}", heard.escape_ascii());
    }
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let setup = Broker::fila(env!("CARGO_BIN_EXE_fila")).env("FILA_SERVER_MAX_CONNECTIONS", "1");
    let broker = setup.start();
    let mut first = Raw::greeted(&broker);
    Raw::open(&broker, HELLO).farewell(Code::LIMIT, "server.max_connections");
    assert_eq!(first.ask(Request::Ping), Response::Done);
}
