//! `fila queue peek`.

use std::time::SystemTime;

use anyhow::Result;
use felix_fila::fila::{Admin, Peeked};
use felix_fila_cli::{json, print, table};
use serde::Serialize;
use serde_json::Value;

use crate::cli::show;

/// The table shows the start of a payload; `--json` has all of it.
const PAYLOAD_CHARS: usize = 60;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Args {
    /// The queue, or NAME.dlq for its dead letters
    name: String,
    /// Show at most this many
    #[arg(long, value_name = "N", default_value_t = 10)]
    count: usize,
    /// Only this fairness key
    #[arg(long)]
    key: Option<String>,
    /// Print one JSON object per message, with its headers and its whole payload
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) async fn run(self, admin: &Admin) -> Result<()> {
        let peek = admin.peek(self.name).count(self.count);
        let messages = self.key.into_iter().fold(peek, |peek, key| peek.key(key)).await?;
        if !self.json {
            let header = ["ID", "KEY", "AGE", "ATTEMPTS", "STATE", "PAYLOAD"];
            return Ok(print(table(header, messages.iter().map(row)))?);
        }
        for message in &messages {
            print(serde_json::to_string(&Line::of(message))? + "\n")?;
        }
        Ok(())
    }
}

fn row(message: &Peeked) -> [String; 6] {
    let due_in = message.due_at.and_then(|due| due.duration_since(SystemTime::now()).ok());
    let state = match (&message.cause, due_in) {
        _ if message.in_flight => "in flight".into(),
        (Some(cause), _) => match &cause.error {
            Some(error) => format!("{}: {error}", cause.reason),
            None => cause.reason.to_string(),
        },
        (None, Some(wait)) => format!("due in {}", show::age(wait)),
        (None, None) => "waiting".into(),
    };
    let payload = match str::from_utf8(&message.payload) {
        Ok(text) => match text.char_indices().nth(PAYLOAD_CHARS) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into(),
        },
        Err(_) => format!("({} bytes, not text)", message.payload.len()),
    };
    [
        message.id.to_string(),
        message.fairness_key.clone().unwrap_or_else(|| "-".into()),
        show::age(message.enqueued_at.elapsed().unwrap_or_default()),
        message.cause.as_ref().map_or(message.attempts, |cause| cause.attempts).to_string(),
        state,
        payload,
    ]
}

#[derive(Serialize)]
struct Line<'a> {
    id: String,
    fairness_key: Option<&'a str>,
    in_flight: bool,
    attempts: u32,
    enqueued_at: u64,
    due_at: Option<u64>,
    expires_at: Option<u64>,
    cause: Option<Value>,
    headers: Value,
    attributes: Value,
    #[serde(flatten)]
    payload: json::Payload<'a>,
}

impl<'a> Line<'a> {
    fn of(message: &'a Peeked) -> Self {
        Self {
            id: message.id.to_string(),
            fairness_key: message.fairness_key.as_deref(),
            in_flight: message.in_flight,
            attempts: message.attempts,
            enqueued_at: show::unix_millis(message.enqueued_at),
            due_at: message.due_at.map(show::unix_millis),
            expires_at: message.expires_at.map(show::unix_millis),
            cause: message.cause.clone().map(show::cause_json),
            headers: json::object(message.headers.iter()),
            attributes: json::object(&message.attributes),
            payload: json::Payload(&message.payload),
        }
    }
}
