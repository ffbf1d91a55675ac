//! `felix pub`.

use std::ffi::OsString;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use felix_fila::felix::{Client, PendingPublish, Publish, PublishError};
use felix_fila_cli::{Lines, note, parse_header};
use tokio::sync::mpsc;

/// The longest line read. The frame and budget settings usually refuse a far shorter one.
const MAX_LINE_BYTES: usize = 1 << 30;
/// Reads of stdin whose acks may be outstanding.
const READS_IN_FLIGHT: usize = 64;

#[derive(Debug, clap::Args)]
pub(super) struct Pub {
    /// The stream, such as prices.eur
    stream: String,
    /// The event; without it, each line of stdin is one
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Add a header to each event
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Do not have each event confirmed; an overloaded broker may shed some
    #[arg(long)]
    no_ack: bool,
}

impl Pub {
    pub(super) async fn run(mut self, client: &Client) -> Result<()> {
        let outcome = match self.payload.take() {
            Some(payload) => {
                self.publish(client, payload.into_encoded_bytes().into()).await?;
                Ok(())
            }
            None => {
                let (sent, unconfirmed) = mpsc::channel(READS_IN_FLIGHT);
                let (sending, confirming) =
                    tokio::join!(self.send_lines(client, sent), confirm(unconfirmed));
                sending.and(confirming)
            }
        };
        if !self.no_ack {
            return outcome;
        }
        let flushed = client.flush().await;
        outcome?;
        let shed = flushed?.shed;
        ensure!(shed == 0, "the broker shed {shed} events; slow down, or set its pub_ingress_wait");
        Ok(())
    }

    fn publish<'a>(&'a self, client: &'a Client, payload: Bytes) -> Publish<'a> {
        let publish = client.publish(&self.stream, payload);
        let publish =
            self.headers.iter().fold(publish, |publish, (name, value)| publish.header(name, value));
        if self.no_ack { publish.no_ack() } else { publish }
    }

    /// Stops at the first line that cannot be sent, or when the acks are given up on.
    async fn send_lines(
        &self,
        client: &Client,
        sent: mpsc::Sender<Vec<PendingPublish>>,
    ) -> Result<()> {
        let mut input = Lines::stdin(MAX_LINE_BYTES);
        let mut number = 0u64;
        loop {
            let lines = tokio::select! {
                biased;
                () = sent.closed() => None,
                lines = input.next_batch() => lines?,
            };
            let Some(lines) = lines else { return Ok(()) };
            let mut pending = Vec::with_capacity(lines.len());
            let outcome: Result<(), PublishError> = async {
                for line in lines {
                    number += 1;
                    pending.push(self.publish(client, line).send().await?);
                }
                Ok(())
            }
            .await;
            let _ = sent.send(pending).await;
            outcome.with_context(|| format!("stopped at line {number}"))?;
        }
    }
}

/// Awaits each line's ack, and reports those that fail as runs of lines.
async fn confirm(mut unconfirmed: mpsc::Receiver<Vec<PendingPublish>>) -> Result<()> {
    let (mut number, mut failed) = (0u64, 0u64);
    while let Some(pending) = unconfirmed.recv().await {
        let mut runs: Vec<(RangeInclusive<u64>, PublishError)> = Vec::new();
        for ack in pending {
            number += 1;
            let Err(error) = ack.await else { continue };
            failed += 1;
            match runs.last_mut() {
                Some((lines, last)) if lines.end() + 1 == number && *last == error => {
                    *lines = *lines.start()..=number;
                }
                _ => runs.push((number..=number, error)),
            }
        }
        for (lines, error) in runs {
            match (lines.into_inner(), error) {
                ((first, _), error @ PublishError::Connect(_)) => {
                    bail!("stopped at line {first}: {error}")
                }
                ((first, last), error) if first == last => {
                    note(format_args!("line {first}: {error}"))
                }
                ((first, last), error) => note(format_args!("lines {first}-{last}: {error}")),
            }
        }
    }
    ensure!(failed == 0, "{failed} of {number} lines were not confirmed");
    Ok(())
}
