//! `fila topic read`.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use felix_fila::fila::{Gap, Origin, Read, Reader, Received, Record, Topic};
use felix_fila_cli::{Output, json, note, parse_duration};
use felix_fila_wire::name::Pattern;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cli::{Connection, show};

pub(super) const ORIGIN: &str = "earliest|latest|POSITION|TIME";

const EXAMPLES: &str = "\
Prints one payload per line, and deletes nothing. It waits for new records until --count or --idle
ends it. Where records have been trimmed or lost it reports a gap.

Examples:
  fila topic read orders --idle 1s --json
  fila topic read orders --stream orders.acme --last 100
  fila topic read orders --from 2030-01-31T09:00:00Z --count 10";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The topic
    name: String,
    /// Where to start; a time is in RFC 3339
    #[arg(long, value_name = ORIGIN, value_parser = parse_origin, default_value = "earliest")]
    from: Origin,
    /// Start with the newest N records instead
    #[arg(long, value_name = "N", conflicts_with = "from")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,
    /// Only this stream, or those that this pattern matches
    #[arg(long, value_name = "PATTERN")]
    stream: Option<String>,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long without a record, once all that are stored have been read
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// Print records and gaps as JSON lines; otherwise gaps go to stderr
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        // The SDK warns there when it loses the broker, which would otherwise look like no records.
        felix_fila_telemetry::init_logs();
        let client = connection.client().await?;
        let topic = client.topic(&self.name);
        let pattern = self.stream.as_deref().and_then(|text| Pattern::parse(text).ok());
        let read = match self.last {
            None => self.read(&topic).from(self.from),
            Some(count) if pattern.is_some_and(|it| it.stream().is_some()) => {
                self.read(&topic).last(count)
            }
            Some(count) => self.read(&topic).from(self.search_back(&topic, count).await?),
        };
        let mut output = Output::stdout()?;
        let outcome = self.print_all(read.await?, &mut output).await;
        let flushed = output.flush().await;
        outcome.and(flushed.map_err(Into::into))
    }

    fn read(&self, topic: &Topic) -> Read {
        self.stream.iter().fold(topic.read(), Read::stream)
    }

    /// Where the newest `count` matching records begin. The broker counts back only within one
    /// stream, so this reads ever earlier and longer stretches until they hold that many.
    async fn search_back(&self, topic: &Topic, count: u64) -> Result<Origin> {
        let mut end = self.read(topic).from(Origin::Latest).await?.position();
        let first = self.read(topic).await?.position();
        let (mut wanted, mut span) = (count, count);
        while end > first {
            let start = end.saturating_sub(span).max(first);
            let mut reader = self.read(topic).from(Origin::Position(start)).await?;
            let mut newest = VecDeque::new();
            while let Some(received) = reader.next_stored().await? {
                match received {
                    Received::Record(record) if record.position() >= end => break,
                    Received::Record(record) => newest.push_back(record.position()),
                    Received::Gap(_) => {}
                }
                if newest.len() as u64 > wanted {
                    newest.pop_front();
                }
            }
            wanted -= newest.len() as u64;
            if wanted == 0 {
                return Ok(Origin::Position(newest[0]));
            }
            (end, span) = (start, span.saturating_mul(8));
        }
        Ok(Origin::Earliest)
    }

    async fn print_all(&self, mut reader: Reader, output: &mut Output) -> Result<()> {
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 {
            match output.flush_while_idle(self.next(&mut reader)).await?? {
                Some(Received::Record(record)) => {
                    left -= 1;
                    match self.json {
                        true => output.json(&Line::of(&record)).await?,
                        false => output.line(record.payload()).await?,
                    }
                }
                Some(Received::Gap(gap)) if self.json => {
                    output.json(&json!({ "gap": gap.missed() })).await?
                }
                Some(Received::Gap(gap)) => {
                    output.flush().await?;
                    note(self.describe(gap));
                }
                None => break,
            }
        }
        Ok(())
    }

    /// `None` once the topic is idle. A long scan for a rare stream is not idleness.
    async fn next(&self, reader: &mut Reader) -> Result<Option<Received>> {
        if let Some(received) = reader.next_stored().await? {
            return Ok(Some(received));
        }
        Ok(timeout(self.idle.unwrap_or(Duration::MAX), reader.next()).await.ok().transpose()?)
    }

    fn describe(&self, gap: Gap) -> String {
        let missed = match gap.missed() {
            Some(count) => show::counted(count, "record"),
            None => "an unknown number of records".into(),
        };
        format!("gap: missed {missed} of {}", self.name)
    }
}

pub(super) fn parse_origin(text: &str) -> Result<Origin, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "earliest" => Ok(Origin::Earliest),
        "latest" => Ok(Origin::Latest),
        other => other.parse().map(Origin::Position).or_else(|_| {
            show::parse_time(text).map(Origin::Time).or(Err(
                "expected earliest, latest, a position, or a time such as 2030-01-31T09:00:00Z",
            ))
        }),
    }
}

#[derive(Serialize)]
struct Line<'a> {
    position: u64,
    stream: &'a str,
    seq: u64,
    time: u64,
    key: Option<&'a str>,
    headers: Value,
    #[serde(flatten)]
    payload: json::Payload<'a>,
}

impl<'a> Line<'a> {
    fn of(record: &'a Record) -> Self {
        Self {
            position: record.position(),
            stream: record.stream(),
            seq: record.seq(),
            time: show::unix_millis(record.time()),
            key: record.key(),
            headers: json::object(record.headers().iter()),
            payload: json::Payload(record.payload()),
        }
    }
}
