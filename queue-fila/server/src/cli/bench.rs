//! `fila bench`: the life of a message, from its enqueue to its confirmed ack.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use felix_fila::Bytes;
use felix_fila::fila::{
    Client, Consumer, MAX_PAYLOAD_BYTES, PendingEnqueue, QueueSettings, Settling,
};
use felix_fila_cli::{parse_duration, parse_size, print, shutdown_signal};
use futures_util::{FutureExt, StreamExt};
use hdrhistogram::Histogram;
use serde_json::json;

use super::{Connection, show};

const EXAMPLES: &str = "\
A message counts once its ack is confirmed, and its latency runs from its enqueue until then. The
scratch queue is deleted afterwards.

Examples:
  fila bench
  fila bench --in-flight 1 --size 100B";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// How long to go on enqueuing
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// The size of each payload
    #[arg(long, default_value = "1KiB", value_parser = parse_size)]
    size: u64,
    /// How many messages are between their enqueue and their confirmed ack
    #[arg(long, value_name = "N", default_value_t = 256)]
    in_flight: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        ensure!(self.size <= MAX_PAYLOAD_BYTES as u64, "--size is at most {MAX_PAYLOAD_BYTES}B");
        let client = connection.client().await?;
        let (signal, queue) = (shutdown_signal()?, format!("bench-{:08x}", fastrand::u32(..)));
        client.admin().create_queue(&queue, QueueSettings::new()).await?;
        let measured = tokio::select! {
            measured = show::with_progress("measuring", self.measure(&client, &queue)) => measured,
            () = signal => Err(anyhow!("interrupted")),
        };
        let deleted = client.admin().delete_queue(&queue).await;
        let (elapsed, latencies) = measured?;
        deleted.with_context(|| format!("cannot delete the scratch queue {queue}"))?;
        self.report(elapsed, &latencies)
    }

    async fn measure(&self, client: &Client, queue: &str) -> Result<(Duration, Histogram<u64>)> {
        let consumer = client.consume(queue).prefetch(self.in_flight).await?;
        let started = Instant::now();
        let mut run = Run {
            client,
            queue,
            consumer,
            payload: std::iter::repeat_with(|| fastrand::u8(..)).take(self.size as usize).collect(),
            window: self.in_flight as usize,
            end: started + self.duration,
            sent: VecDeque::new(),
            enqueues: VecDeque::new(),
            acks: VecDeque::new(),
            latencies: Histogram::new(3)?,
        };
        poll_fn(|cx| run.poll(cx)).await?;
        Ok((started.elapsed(), run.latencies))
    }

    fn report(&self, elapsed: Duration, latencies: &Histogram<u64>) -> Result<()> {
        let rate = (latencies.len() as f64 / elapsed.as_secs_f64()).round() as u64;
        let [p50, p99, max] = [0.5, 0.99, 1.0].map(|rank| latencies.value_at_quantile(rank));
        let (messages, size, in_flight) = (latencies.len(), self.size, self.in_flight);
        if self.json {
            return show::print_json(&json!({
                "messages": messages, "size": size, "in_flight": in_flight,
                "messages_per_second": rate, "p50_us": p50, "p99_us": p99, "max_us": max,
            }));
        }
        let fields = show::fields([
            ("rate", format!("{rate} messages/s")),
            ("latency", format!("p50 {p50} µs, p99 {p99} µs, max {max} µs")),
        ]);
        let title = format!("{messages} messages of {size} B, {in_flight} in flight");
        Ok(print(format!("Enqueued, delivered and acked {title}\n{fields}"))?)
    }
}

struct Run<'a> {
    client: &'a Client,
    queue: &'a str,
    consumer: Consumer,
    payload: Bytes,
    window: usize,
    end: Instant,
    /// When each message in flight was sent. With one key, they are acked in the same order.
    sent: VecDeque<Instant>,
    enqueues: VecDeque<PendingEnqueue>,
    acks: VecDeque<Settling>,
    /// In microseconds.
    latencies: Histogram<u64>,
}

impl Run<'_> {
    fn poll(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        while let Poll::Ready(delivery) = self.consumer.poll_next_unpin(cx) {
            self.acks.push_back(delivery.context("the consumer ended")??.ack());
        }
        let now = Instant::now();
        while let Some(Poll::Ready(acked)) = self.acks.front_mut().map(|ack| ack.poll_unpin(cx)) {
            acked?;
            self.acks.pop_front();
            self.finish_one(now)?;
        }
        while now < self.end && self.sent.len() < self.window {
            self.enqueues.push_back(self.client.enqueue(self.queue, self.payload.clone()).send());
            self.sent.push_back(now);
        }
        while let Some(Poll::Ready(sent)) = self.enqueues.front_mut().map(|one| one.poll_unpin(cx))
        {
            sent?;
            self.enqueues.pop_front();
        }
        if self.sent.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn finish_one(&mut self, now: Instant) -> Result<()> {
        let Some(sent) = self.sent.pop_front() else { bail!("a message was delivered twice") };
        Ok(self.latencies.record((now - sent).as_micros() as u64)?)
    }
}
