//! `fila enqueue`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use felix_fila::Bytes;
use felix_fila::fila::{Client, EnqueueError, Enqueued, PendingEnqueue};
use felix_fila_cli::{note, parse_duration, parse_header, print};

use super::stdin::{self, Sent};
use super::{Connection, job, show};

/// For how long `--wait` has an outcome kept, since the job may end before the wait begins.
const KEEP_FOR_WAIT: Duration = Duration::from_secs(600);

const EXAMPLES: &str = "\
Prints the id of each message once it is on disk, in the order of the input, and stops at the first
failure.

Examples:
  fila enqueue emails 'Welcome!' --key acme -H to=ada@example.com
  fila enqueue reminders 'Call back' --delay 10m
  fila enqueue reindex doc-7 --replace doc-7 --delay 30s
  fila enqueue exports invoices --wait > invoices.csv
  fila enqueue imports --key acme < rows.jsonl";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The queue
    queue: String,
    /// The message. Without it, each line of stdin is one
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// The fairness key: the tenant whose share the message uses
    #[arg(long)]
    key: Option<String>,
    /// The size of that key's share, from 1 to 1000
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    weight: Option<u16>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Hold the message back for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Expire the message this long after now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// A repeat of this key within the dedup window adds nothing and prints the first id
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Hold the message back until this time, in RFC 3339
    #[arg(long, value_name = "TIME", value_parser = show::parse_time, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// What the message counts for, where shares or throttles are of costs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cost: Option<u32>,
    /// Its rank among its key's messages, the highest first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i16,
    /// Take the place of the waiting message that has this key
    #[arg(long, value_name = "KEY")]
    replace: Option<String>,
    /// Keep the job's outcome for this long, even if the queue keeps none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_result: Option<Duration>,
    /// Wait for the job and print its result, not its id; fail unless it succeeds
    #[arg(long, requires = "payload")]
    wait: bool,
}

impl Sent for Enqueued {
    type Error = EnqueueError;
    const DONE: &str = "enqueued";

    fn receipt(&self) -> String {
        self.id.to_string()
    }

    fn is_unknown(error: &EnqueueError) -> bool {
        matches!(error, EnqueueError::OutcomeUnknown(_))
    }
}

impl Args {
    pub(super) async fn run(mut self, connection: &Connection) -> Result<()> {
        stdin::check_flags(&self.payload, &self.idempotency_key)?;
        let client = connection.client().await?;
        let Some(payload) = self.payload.take() else {
            return stdin::send_lines(|line| self.send(&client, line)).await;
        };
        let message = self.send(&client, payload.into_vec().into()).await?;
        if message.duplicate {
            note(show::DUPLICATE);
        }
        if self.wait {
            return job::print_result(&client.job(&self.queue, message.id).wait().await?);
        }
        Ok(print(format!("{}\n", message.id))?)
    }

    fn send(&self, client: &Client, payload: Bytes) -> PendingEnqueue {
        let headers = self.headers.iter().map(|(name, value)| (name, value));
        let mut message = client.enqueue(&self.queue, payload).headers(headers);
        if let Some(key) = &self.key {
            message = message.fairness_key(key);
        }
        if let Some(weight) = self.weight {
            message = message.weight(weight);
        }
        if let Some(delay) = self.delay {
            message = message.delay(delay);
        }
        if let Some(ttl) = self.ttl {
            message = message.ttl(ttl);
        }
        if let Some(key) = &self.idempotency_key {
            message = message.idempotency_key(key);
        }
        if let Some(time) = self.at {
            message = message.at(time);
        }
        if let Some(cost) = self.cost {
            message = message.cost(cost);
        }
        if self.priority != 0 {
            message = message.priority(self.priority);
        }
        if let Some(key) = &self.replace {
            message = message.replace(key);
        }
        if let Some(time) = self.keep_result.max(self.wait.then_some(KEEP_FOR_WAIT)) {
            message = message.keep_result(time);
        }
        message.send()
    }
}
