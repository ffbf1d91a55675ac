//! Consuming to stdout. A message is settled only once the operating system has its line.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use felix_fila::fila::{Client, Consumer, Delivery, SettleError, Settling};
use felix_fila_cli::{Output, OutputError, json};
use futures_util::FutureExt;
use serde::Serialize;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Args;
use crate::cli::show;

/// How long a write to a stalled reader may hold up a stop.
const WRITE_GRACE: Duration = Duration::from_secs(1);

/// Gives the number of messages whose ack or nack was not confirmed.
pub(super) async fn run(args: Args, client: &Client, stop: &CancellationToken) -> Result<u64> {
    let mut consume = client.consume(&args.queue).prefetch(args.prefetch.unwrap_or(256));
    if let Some(count) = args.count {
        consume = consume.limit(count);
    }
    if let Some(lease) = args.lease {
        consume = consume.lease(lease);
    }
    consume = args.throttles.iter().cloned().fold(consume, |all, one| all.throttle(one));
    let output = Output::stdout()?;
    let Some(consumer) = stop.run_until_cancelled(consume.into_future()).await else {
        return Ok(0);
    };
    let mut consumer = consumer?;

    let mut printer = Printer { args, stop, output, settling: VecDeque::new(), unconfirmed: 0 };
    let outcome = printer.print_all(&mut consumer).await;
    // This loses no message if it fails, but it shows that what looked idle was an outage.
    let closed = consumer.close().await.or_else(|error| match stop.is_cancelled() {
        true => Ok(()),
        false => Err(error),
    });
    for settling in printer.settling {
        printer.unconfirmed += u64::from(is_unconfirmed(settling.await));
    }
    outcome.and(closed.map_err(Into::into)).map(|()| printer.unconfirmed)
}

fn is_unconfirmed(answer: Result<(), SettleError>) -> bool {
    answer.is_err_and(|error| error != SettleError::Cancelled)
}

struct Printer<'a> {
    args: Args,
    stop: &'a CancellationToken,
    output: Output,
    settling: VecDeque<Settling>,
    unconfirmed: u64,
}

impl Printer<'_> {
    async fn print_all(&mut self, consumer: &mut Consumer) -> Result<()> {
        loop {
            let first = tokio::select! {
                biased;
                () = self.stop.cancelled() => None,
                first = consumer.next() => first,
                () = sleep(self.args.idle.unwrap_or(Duration::MAX)) => None,
            };
            let Some(first) = first else { return Ok(()) };
            let mut batch = vec![first?];
            while let Some(Some(next)) = consumer.next().now_or_never() {
                batch.push(next?);
            }
            let written = self.write(&batch).await;
            self.settle(batch, matches!(written, Ok(true)));
            written?;
        }
    }

    /// Renews the leases while a slow reader holds the write up. Gives false if it was stopped.
    async fn write(&mut self, batch: &[Delivery]) -> Result<bool, OutputError> {
        let mut write = pin!(async {
            for delivery in batch {
                match self.args.json {
                    true => self.output.json(&Line::of(delivery)).await?,
                    false => self.output.line(delivery.payload()).await?,
                }
            }
            self.output.flush().await
        });
        let mut stopped = pin!(self.stop.cancelled().then(|()| sleep(WRITE_GRACE)));
        let lease = batch[0].lease_duration();
        loop {
            tokio::select! {
                written = &mut write => return written.map(|()| true),
                () = &mut stopped => return Ok(false),
                // A lease that is lost shows when it is settled.
                () = sleep(lease / 4) => batch.iter().for_each(|one| drop(one.extend(lease))),
            }
        }
    }

    fn settle(&mut self, batch: Vec<Delivery>, printed: bool) {
        while let Some(answer) = self.settling.front_mut().and_then(FutureExt::now_or_never) {
            self.unconfirmed += u64::from(is_unconfirmed(answer));
            self.settling.pop_front();
        }
        self.settling.extend(batch.into_iter().map(|delivery| match (printed, self.args.nack) {
            (true, false) => delivery.ack(),
            (true, true) => delivery.nack().error("fila consume --nack").send(),
            (false, _) => delivery.release(),
        }));
    }
}

#[derive(Serialize)]
struct Line<'a> {
    id: String,
    fairness_key: Option<&'a str>,
    attempt: u32,
    delivered_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Value>,
    headers: Value,
    #[serde(flatten)]
    payload: json::Payload<'a>,
}

impl<'a> Line<'a> {
    fn of(delivery: &'a Delivery) -> Self {
        Self {
            id: delivery.id().to_string(),
            fairness_key: delivery.fairness_key(),
            attempt: delivery.attempt(),
            delivered_at: show::unix_millis(delivery.delivered_at()),
            cause: delivery.cause().map(show::cause_json),
            headers: json::object(delivery.headers().iter()),
            payload: json::Payload(delivery.payload()),
        }
    }
}
