//! The JSON API, through real sockets.

mod admin;
mod jobs;
mod messages;
mod refusals;
mod topics;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use felix_fila_harness::{Broker, Kind, PATIENCE, wait_until};
use serde_json::{Value, json};

use crate::sdk_support::broker;

/// A client. A route is written as `POST /queues`, without the `/v1`.
#[derive(Clone)]
struct Api {
    addr: SocketAddr,
    /// Further lines of each request's head.
    head: String,
}

/// A broker with the queue `jobs`, in which no lease runs out and a retry comes at once.
fn start() -> (Broker, Api) {
    let broker = broker();
    let api = Api::of(&broker);
    let settings =
        json!({ "visibility_timeout_ms": 3_600_000, "backoff_ms": 0, "max_attempts": 2 });
    api.ok("POST /queues", json!({ "queue": "jobs", "settings": settings }));
    (broker, api)
}

impl Api {
    fn of(broker: &Broker) -> Self {
        Self { addr: broker.listener(Kind::FILA.http_key).unwrap(), head: String::new() }
    }

    fn with(&self, header: &str) -> Self {
        Self { addr: self.addr, head: format!("{header}\r\n") }
    }

    /// Sends a request, and does not wait for its answer.
    fn send(&self, route: &str, body: &str) -> TcpStream {
        let (mut socket, route) =
            (TcpStream::connect(self.addr).unwrap(), route.replace(" /", " /v1/"));
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let Self { addr, head } = self;
        let length = match head.contains("Content-Length") {
            true => String::new(),
            false => format!("Content-Length: {}\r\n", body.len()),
        };
        let request = format!("{route} HTTP/1.0\r\nHost: {addr}\r\n{length}{head}\r\n{body}");
        socket.write_all(request.as_bytes()).unwrap();
        socket
    }

    #[track_caller]
    fn ok(&self, route: &str, body: Value) -> Value {
        let (status, answer) = receive(self.send(route, &body.to_string()));
        assert_eq!(status, if answer.is_null() { 204 } else { 200 }, "{route}: {answer}");
        answer
    }

    #[track_caller]
    fn call(&self, route: &str) -> Value {
        self.ok(route, json!({}))
    }

    /// The error, as `STATUS code: message`.
    #[track_caller]
    fn refusal(&self, route: &str, body: impl ToString) -> String {
        let (status, answer) = receive(self.send(route, &body.to_string()));
        let text = |field: &str| answer["error"][field].as_str().unwrap_or_default();
        assert_eq!(text("outcome"), "refused", "{route}: {status} {answer}");
        format!("{status} {}: {}", text("code"), text("message"))
    }

    #[track_caller]
    fn enqueue(&self, payload: &str, key: &str) -> Value {
        self.ok("POST /queues/jobs/messages", json!({ "payload": payload, "fairness_key": key }))
    }

    /// Waits for one message.
    #[track_caller]
    fn lease(&self) -> Value {
        self.ok("POST /queues/jobs/lease", json!({ "wait_ms": 50_000 }))["messages"][0].take()
    }

    #[track_caller]
    fn wait_for_consumers(&self, count: u64) {
        wait_until("the consumers", || self.call("GET /queues/jobs")["consumers"] == count);
    }
}

fn receive(socket: TcpStream) -> (u16, Value) {
    let answer = std::io::read_to_string(socket).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let body = if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() };
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body)
}

/// One field of each entry of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}
