//! A NATS client that shows the protocol's own text. Its calls block.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use felix_fila_harness::{Broker, PATIENCE};
use serde_json::{Value, json};

/// The line of a broker's file that turns the port on.
pub(crate) const NATS: &str = "nats_bind: 127.0.0.1:0\n";

pub(crate) struct Nats {
    pub(crate) info: Value,
    reader: BufReader<TcpStream>,
}

impl Nats {
    /// One that has read `INFO`, and sent nothing.
    pub(crate) fn open(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.listener("nats_bind").unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).and(socket.set_nodelay(true)).unwrap();
        let mut client = Self { info: Value::Null, reader: BufReader::new(socket) };
        client.info = serde_json::from_str(client.next().strip_prefix("INFO ").unwrap()).unwrap();
        client
    }

    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::with(broker, json!({}))
    }

    pub(crate) fn with_key(broker: &Broker, secret: &str) -> Self {
        Self::with(broker, json!({ "auth_token": secret }))
    }

    /// With these `options` in place of a current client's.
    pub(crate) fn with(broker: &Broker, options: Value) -> Self {
        let mut all = json!({ "verbose": false, "headers": true, "no_responders": true });
        all.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap());
        let mut client = Self::open(broker);
        client.send(&format!("CONNECT {all}"));
        client
    }

    /// Sends `text`, in which `|` ends a line, and ends that too.
    pub(crate) fn send(&mut self, text: &str) {
        self.reader.get_ref().write_all((text.replace('|', "\r\n") + "\r\n").as_bytes()).unwrap();
    }

    /// The next operation in the same form, or `EOF`.
    pub(crate) fn next(&mut self) -> String {
        let mut text = String::new();
        if self.reader.read_line(&mut text).unwrap_or(0) == 0 {
            return "EOF".into();
        }
        if text.starts_with("MSG ") || text.starts_with("HMSG ") {
            let size: u64 = text.split_whitespace().last().unwrap().parse().unwrap();
            _ = (&mut self.reader).take(size + 2).read_to_string(&mut text);
        }
        text.strip_suffix("\r\n").unwrap_or("EOF").replace("\r\n", "|")
    }

    /// Sends `text` and a `PING`, and gives all that comes before the `PONG` or the end.
    pub(crate) fn ask(&mut self, text: &str) -> Vec<String> {
        self.send(&[text, "PING"][usize::from(text.is_empty())..].join("|"));
        let mut answers = Vec::new();
        while !matches!(answers.last().map(String::as_str), Some("PONG" | "EOF")) {
            answers.push(self.next());
        }
        answers.pop_if(|last| last == "PONG");
        answers
    }

    /// The same where nothing should come.
    #[track_caller]
    pub(crate) fn tell(&mut self, text: &str) {
        assert_eq!(self.ask(text), [""; 0]);
    }

    /// The same where one violation should.
    #[track_caller]
    pub(crate) fn is_refused(&mut self, text: &str, words: &str) {
        let answers = self.ask(text);
        let is_it =
            |it: &str| it.starts_with("-ERR 'Permissions Violation for ") && it.contains(words);
        assert!(matches!(&answers[..], [it] if is_it(it)), "{answers:?}");
    }
}
