//! `fila enqueue`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use felix_fila::Bytes;
use felix_fila::fila::{Client, EnqueueError, Enqueued, MAX_PAYLOAD_BYTES, PendingEnqueue};
use felix_fila_cli::{Lines, LinesError, Output, note, parse_duration, parse_header, print};

use super::{Connection, job, show};

/// Reading pauses while this much is unconfirmed.
const WINDOW_LINES: usize = 8192;
const WINDOW_BYTES: usize = 8 << 20;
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

enum Step {
    Answered(Result<Enqueued, EnqueueError>),
    Read(Result<Option<Vec<Bytes>>, LinesError>),
    Finished,
}

impl Args {
    pub(super) async fn run(mut self, connection: &Connection) -> Result<()> {
        if self.payload.is_none() && self.idempotency_key.is_some() {
            bail!(
                "--idempotency-key needs a PAYLOAD: lines of stdin would all be repeats of the first"
            );
        }
        let client = connection.client().await?;
        let Some(payload) = self.payload.take() else {
            let mut output = Output::stdout()?;
            let outcome = self.send_lines(&client, &mut output).await;
            let flushed = output.flush().await;
            return outcome.and(flushed.map_err(Into::into));
        };
        let message = self.send(&client, payload.into_vec().into()).await?;
        if message.duplicate {
            note("the idempotency key was seen before, so nothing was added");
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

    async fn send_lines(&self, client: &Client, output: &mut Output) -> Result<()> {
        let mut lines = Lines::stdin(MAX_PAYLOAD_BYTES);
        let mut window = VecDeque::<(PendingEnqueue, usize)>::new();
        let (mut bytes, mut confirmed, mut input_end) = (0, 0, None);
        loop {
            let may_read =
                input_end.is_none() && window.len() < WINDOW_LINES && bytes < WINDOW_BYTES;
            let oldest = window.front_mut().map(|(message, _)| message);
            let step = output.flush_while_idle(async {
                tokio::select! {
                    biased;
                    Some(answer) = async { Some(oldest?.await) } => Step::Answered(answer),
                    read = lines.next_batch(), if may_read => Step::Read(read),
                    else => Step::Finished,
                }
            });
            match step.await? {
                Step::Answered(answer) => {
                    bytes -= window.pop_front().expect("it was just answered").1;
                    match answer {
                        Ok(message) => output.line(message.id.to_string()).await?,
                        Err(error) => {
                            output.flush().await?;
                            bail!(failure(confirmed + 1, error, window).await);
                        }
                    }
                    confirmed += 1;
                }
                Step::Read(Ok(Some(batch))) => {
                    for line in batch {
                        let size = line.len();
                        bytes += size;
                        window.push_back((self.send(client, line), size));
                    }
                }
                Step::Read(end) => input_end = Some(end.map(drop)),
                Step::Finished => return Ok(input_end.unwrap_or(Ok(()))?),
            }
        }
    }
}

/// Says what became of line `first`, and of the lines that were already on their way behind it.
async fn failure(
    first: u64,
    error: EnqueueError,
    behind: VecDeque<(PendingEnqueue, usize)>,
) -> String {
    let (mut enqueued, mut unknown) = (Vec::new(), Vec::new());
    for (line, (message, _)) in (first + 1..).zip(behind) {
        match message.await {
            Ok(_) => enqueued.push(line),
            Err(EnqueueError::OutcomeUnknown(_)) => unknown.push(line),
            Err(_) => {}
        }
    }
    let mut text = format!("line {first}: {error}");
    for (lines, fate) in [(enqueued, "enqueued all the same"), (unknown, "perhaps enqueued")] {
        if !lines.is_empty() {
            text += &format!("; later lines {fate}: {}", ranges(&lines));
        }
    }
    text
}

/// Ascending numbers as `2-5, 9`.
fn ranges(numbers: &[u64]) -> String {
    show::joined(numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}
