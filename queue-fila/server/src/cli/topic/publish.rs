//! `fila topic publish`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use felix_fila::Bytes;
use felix_fila::fila::{PendingPublish, PublishError, Published, Topic};
use felix_fila_cli::{note, parse_header, print};

use crate::cli::stdin::{self, Sent};
use crate::cli::{Connection, show};

const EXAMPLES: &str = "\
Prints the position of each record once it is on disk, in the order of the input, and stops at the
first failure.

Examples:
  fila topic publish orders 'order 17 is paid' --stream orders.acme --key acme
  fila topic publish audit < events.jsonl";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The topic
    name: String,
    /// The record. Without it, each line of stdin is one
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Its stream [default: the topic's name]
    #[arg(long)]
    stream: Option<String>,
    /// Its key, which is its fairness key in a bound queue
    #[arg(long)]
    key: Option<String>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// A repeat of this key in the stream, within ten minutes, adds nothing and prints the first
    /// position
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Sent for Published {
    type Error = PublishError;
    const DONE: &str = "published";

    fn receipt(&self) -> String {
        self.position.to_string()
    }

    fn is_unknown(error: &PublishError) -> bool {
        matches!(error, PublishError::OutcomeUnknown(_))
    }
}

impl Args {
    pub(super) async fn run(mut self, connection: &Connection) -> Result<()> {
        stdin::check_flags(&self.payload, &self.idempotency_key)?;
        let client = connection.client().await?;
        let topic = client.topic(&self.name);
        let Some(payload) = self.payload.take() else {
            return stdin::send_lines(|line| self.send(&topic, line)).await;
        };
        let record = self.send(&topic, payload.into_vec().into()).await?;
        if record.duplicate {
            note(show::DUPLICATE);
        }
        Ok(print(record.receipt() + "\n")?)
    }

    fn send(&self, topic: &Topic, payload: Bytes) -> PendingPublish {
        let headers = self.headers.iter().map(|(name, value)| (name, value));
        let mut record = topic.publish(payload).headers(headers);
        if let Some(stream) = &self.stream {
            record = record.stream(stream);
        }
        if let Some(key) = &self.key {
            record = record.key(key);
        }
        if let Some(key) = &self.idempotency_key {
            record = record.idempotency_key(key);
        }
        record.send()
    }
}
