//! What a NATS client sends: operations, blocks of headers and the options of `CONNECT`.
#![no_main]

use bytes::BytesMut;
use felix_fila_fuzz::seed;
use felix_fila_wire::nats::op::{self, LINE_BYTES, Op, Parsed, SID_BYTES};
use felix_fila_wire::nats::{Connect, error_line, headers};

/// Small enough for inputs to fall on both sides of it.
const MAX_PAYLOAD: usize = 200;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |input: &[u8]| {
    operations(input);
    block(input);
    let text = String::from_utf8_lossy(input);
    let (name, value) = text.split_once('=').unwrap_or(("name", &text));
    header(name, value);
    let line = error_line(&text);
    assert_eq!((line.matches(['\r', '\n']).count(), line.matches('\'').count()), (2, 2));
});

/// Reads operations as a connection would, and gives how many bytes they took.
fn operations(input: &[u8]) -> usize {
    let mut rest = input;
    loop {
        match op::parse(rest, MAX_PAYLOAD) {
            Ok(Parsed::Whole(op, len)) => {
                whole(op, &rest[..len]);
                rest = &rest[len..];
                continue;
            }
            Ok(Parsed::Partial(0)) => assert!(rest.len() < LINE_BYTES && !rest.contains(&b'\n')),
            // What a connection is asked to buffer is more than it has, and bounded.
            Ok(Parsed::Partial(need)) => {
                assert!(rest.len() < need && need <= LINE_BYTES + MAX_PAYLOAD + 2);
            }
            // No later bytes make up for a fault.
            Err(error) => {
                assert_eq!(op::parse(&[rest, b"\r\nPING\r\n"].concat(), MAX_PAYLOAD), Err(error));
            }
        }
        return input.len() - rest.len();
    }
}

/// `op` depends on all of `bytes` and on nothing after them, wherever a read happens to end.
fn whole(op: Op<'_>, bytes: &[u8]) {
    assert_eq!(op::parse(bytes, MAX_PAYLOAD), Ok(Parsed::Whole(op, bytes.len())));
    for end in 0..bytes.len() {
        let parsed = op::parse(&bytes[..end], MAX_PAYLOAD);
        assert!([0, bytes.len()].map(|need| Ok(Parsed::Partial(need))).contains(&parsed));
    }
    match op {
        Op::Connect(json) => {
            if let Ok(connect) = Connect::parse(json) {
                assert_ne!(connect.secret(), Some(""));
            }
        }
        Op::Pub(message) => {
            let body = [message.headers, message.payload, b"\r\n"].concat();
            assert!(body.len() <= MAX_PAYLOAD + 2 && bytes.ends_with(&body));
            [message.subject].into_iter().chain(message.reply).for_each(word);
            block(message.headers);
        }
        Op::Sub { subject, group, sid } => {
            assert!(sid.len() <= SID_BYTES);
            [subject, sid].into_iter().chain(group).for_each(word);
        }
        Op::Unsub { sid, .. } => word(sid),
        Op::Ping | Op::Pong => {}
    }
}

/// The broker repeats these in the line of a `MSG`, where each must stay one field.
fn word(word: &[u8]) {
    assert!(!word.is_empty() && !word.iter().any(u8::is_ascii_whitespace));
}

fn block(bytes: &[u8]) {
    headers::parse(bytes).into_iter().flatten().for_each(|(name, value)| header(name, value));
}

/// Any name and value make one line, which reads back as one header, and unchanged if it is plain.
fn header(name: &str, value: &str) {
    let mut out = BytesMut::from(format!("{}\r\n", headers::VERSION).as_str());
    headers::put(&mut out, name, value);
    assert_eq!(out.iter().filter(|byte| b"\r\n".contains(byte)).count(), 4);
    let [(read_name, read_value)] = headers::parse(&out).unwrap()[..] else { panic!("{out:?}") };
    if name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
        assert_eq!(read_name, name);
    }
    if !value.contains(['\r', '\n']) {
        assert_eq!(read_value, value.trim_ascii());
    }
}

fn inputs() -> Vec<String> {
    let block = "NATS/1.0 408 Request Timeout\r\nA: 1\r\nA:x:y\r\n\r\n";
    let sessions = [
        "CONNECT {\"verbose\":false,\"echo\":null,\"protocol\":1,\"auth_token\":\"\",\"pass\":\"p\"}\r\n".into(),
        "SUB a.* 1\r\nsub a.> workers 2\r\nUNSUB 1 5\r\nUNSUB 2\r\nPING\r\nPONG\r\n".into(),
        "PUB a.b 2\r\nhi\r\nPUB a.b _INBOX.t.1 0\r\n\r\n".into(),
        format!("HPUB a r {} {}\r\n{block}hi\r\n", block.len(), block.len() + 2),
    ];
    assert!(sessions.iter().all(|session| operations(session.as_bytes()) == session.len()));
    sessions.into_iter().chain([block.into(), "a:\r\nb=é\r\nFelix-Gap: 1".into()]).collect()
}
