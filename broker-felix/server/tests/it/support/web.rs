//! A client of a broker's HTTP API. Its calls block.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use felix_fila_harness::{Broker, PATIENCE};
use serde_json::Value;

/// The line of a broker's file that turns the API on.
pub(crate) const HTTP: &str = "http_bind: 127.0.0.1:0\n";

#[derive(Clone)]
pub(crate) struct Web {
    pub(crate) addr: SocketAddr,
    headers: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    reader: BufReader<TcpStream>,
}

/// One Server-Sent Event.
#[derive(Debug, Default)]
pub(crate) struct Sent {
    pub(crate) kind: String,
    pub(crate) id: Option<String>,
    pub(crate) data: Value,
}

impl Web {
    pub(crate) fn of(broker: &Broker) -> Self {
        Self { addr: broker.listener("http_bind").unwrap(), headers: String::new() }
    }

    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        Self { addr: self.addr, headers: format!("{}{name}: {value}\r\n", self.headers) }
    }

    pub(crate) fn key(&self, secret: &str) -> Self {
        self.with("Authorization", &format!("Bearer {secret}"))
    }

    /// HTTP/1.0, so that the answer is not chunked. `line` is a method and a path.
    pub(crate) fn send(&self, line: &str, body: impl AsRef<[u8]>) -> Answer {
        let (body, headers) = (body.as_ref(), &self.headers);
        let head = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        self.raw(&[head.as_bytes(), body].concat())
    }

    pub(crate) fn raw(&self, request: &[u8]) -> Answer {
        let mut socket = TcpStream::connect(self.addr).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request).unwrap();
        let mut reader = BufReader::new(socket);
        let lines = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(lines).join("\n");
        Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, reader }
    }

    pub(crate) fn publish(&self, stream: &str, payload: &str) -> Value {
        self.send(&format!("POST /v1/streams/{stream}"), payload).json(200)
    }

    /// A live subscription, and the id of its start.
    pub(crate) fn subscribe(&self, pattern: &str) -> (Answer, Option<String>) {
        let mut answer = self.send(&format!("GET /v1/streams/{pattern}"), "");
        assert!(answer.status == 200, "{:?}", String::from_utf8(answer.bytes()));
        let first = answer.event().unwrap();
        assert_eq!(first.kind, "subscribed");
        (answer, first.id)
    }

    pub(crate) fn resume(&self, pattern: &str, id: &Option<String>) -> Answer {
        self.with("Last-Event-ID", id.as_ref().unwrap()).subscribe(pattern).0
    }
}

impl Answer {
    pub(crate) fn bytes(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        self.reader.read_to_end(&mut body).unwrap();
        body
    }

    #[track_caller]
    pub(crate) fn json(mut self, status: u16) -> Value {
        let body = String::from_utf8(self.bytes()).unwrap();
        assert_eq!(self.status, status, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Checks that it is an error with this status, whose message has `words`.
    #[track_caller]
    pub(crate) fn fails(self, status: u16, words: &str) -> Value {
        let error = self.json(status)["error"].take();
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
        error
    }

    /// The next event, unless the answer has ended.
    pub(crate) fn event(&mut self) -> Option<Sent> {
        let mut sent = Sent { kind: "message".into(), ..Sent::default() };
        for line in (&mut self.reader).lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some(("event", kind)) => sent.kind = kind.into(),
                Some(("id", id)) => sent.id = Some(id.into()),
                Some(("data", data)) => sent.data = serde_json::from_str(data).unwrap(),
                None if line.is_empty() && !sent.data.is_null() => return Some(sent),
                _ => {}
            }
        }
        None
    }

    /// The next events: each one's payload, or `(N)` for a gap.
    pub(crate) fn read(&mut self, count: usize) -> (String, Option<String>) {
        let events = Vec::from_iter((0..count).map(|_| self.event().unwrap()));
        let spell = |Sent { kind, data, .. }: &Sent| match kind.as_str() {
            "gap" => format!("({})", data["gap"]),
            _ => data["payload"].as_str().unwrap().into(),
        };
        (Vec::from_iter(events.iter().map(spell)).join(" "), events.last().unwrap().id.clone())
    }
}
