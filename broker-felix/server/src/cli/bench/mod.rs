//! `felix bench`: one publisher and some subscribers, against a running broker.

mod latency;
mod report;
mod throughput;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use felix_fila::felix::{Client, Subscription};
use felix_fila_cli::{note, parse_duration, print, table};
use serde_json::Value;

#[derive(Debug, clap::Args)]
pub(super) struct Bench {
    /// What to measure
    #[arg(value_enum, default_value_t = Mode::Throughput)]
    mode: Mode,
    /// The bytes in each event
    #[arg(long, value_name = "BYTES", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1 << 30))]
    size: u32,
    /// How many subscribers get each event
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    subscribers: u16,
    /// How long to publish for
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// Events in each throughput call [default: as many as make 64 KiB]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    batch: Option<u32>,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Un-acked batches as fast as they go, counted at the subscribers
    Throughput,
    /// One event at a time, from publish to the last subscriber
    Latency,
}

impl Bench {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        ensure!(
            self.mode == Mode::Throughput || self.batch.is_none(),
            "--batch is for throughput only"
        );

        let stream = format!("bench.{}", std::process::id());
        let mut subscriptions = Vec::<Subscription>::new();
        for _ in 0..self.subscribers {
            subscriptions.push(client.subscribe(&stream).await?);
        }
        if std::io::stderr().is_terminal() {
            note(format_args!("publishing to {stream} for {:?}", self.duration));
        }
        let payload = vec![b'x'; self.size as usize].into();
        let (mode, figures) = match self.mode {
            Mode::Throughput => (
                "throughput",
                throughput::run(self.duration, self.batch, client, &stream, payload, subscriptions)
                    .await?,
            ),
            Mode::Latency => (
                "latency",
                latency::run(self.duration, client, &stream, payload, subscriptions).await?,
            ),
        };
        let setup = [
            ("mode", mode.into()),
            ("size", self.size.into()),
            ("subscribers", self.subscribers.into()),
        ];
        let report = setup.into_iter().chain(figures);
        if self.json {
            return Ok(print(format!("{}\n", report.collect::<Value>()))?);
        }
        let row = |(name, value): (&str, Value)| [name.into(), value.to_string().replace('"', "")];
        Ok(print(table(["FIGURE", "VALUE"], report.map(row)))?)
    }
}
