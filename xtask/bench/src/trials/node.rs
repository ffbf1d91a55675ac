//! A Fila node at its defaults, and the traffic that trials are made of.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use felix_fila::fila::{Client, NewMessage, QueueSettings};
use felix_fila_harness::Broker;
use tokio::time::{sleep, timeout};

use crate::systems::Site;

pub(super) const QUEUE: &str = "jobs";
/// Longer than any trial.
pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(super) const MIB: f64 = (1 << 20) as f64;
/// The messages of one enqueue call. Four calls are in flight.
const BATCH: u64 = 512;
const PREFETCH: u32 = 2048;
/// The messages that a short queue holds at most.
pub(super) const SHORT: u64 = 20_000;

pub(super) struct Node {
    pub(super) broker: Broker,
    pub(super) client: Client,
    payload: Bytes,
}

impl Node {
    /// Starts a node with [`QUEUE`], for payloads of `size` bytes.
    pub(super) async fn start(site: &Site, size: usize, settings: QueueSettings) -> Result<Self> {
        let node = Self::on(site.fila().start(), size).await?;
        node.client.admin().create_queue(QUEUE, settings).await?;
        Ok(node)
    }

    /// Connects to a running node.
    pub(super) async fn on(broker: Broker, size: usize) -> Result<Self> {
        let client = Client::connect(broker.addr().to_string()).await?;
        let mut payload = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        Ok(Self { broker, client, payload: payload.into() })
    }

    /// Enqueues `count` messages, each as `shape` makes it from its number.
    pub(super) async fn fill(
        &self,
        count: u64,
        shape: impl Fn(NewMessage, u64) -> NewMessage,
    ) -> Result<()> {
        let mut calls = VecDeque::new();
        for first in (0..count).step_by(BATCH as usize) {
            let numbers = first..count.min(first + BATCH);
            let batch: Vec<_> =
                numbers.map(|n| shape(NewMessage::new(self.payload.clone()), n)).collect();
            calls.push_back(self.client.enqueue_batch(QUEUE, batch));
            let keep = if first + BATCH < count { 3 } else { 0 };
            for call in calls.drain(..calls.len().saturating_sub(keep)) {
                call.await.into_iter().try_for_each(|result| result.map(drop))?;
            }
        }
        Ok(())
    }

    /// Receives, checks and acks `count` messages. Gives the seconds until all are confirmed.
    pub(super) async fn drain(&self, count: u64) -> Result<f64> {
        let start = Instant::now();
        let drain = async {
            let mut consumer = self.client.consume(QUEUE).prefetch(PREFETCH).limit(count).await?;
            let mut acks = VecDeque::new();
            for left in (0..count).rev() {
                let delivery = consumer.next().await.context("the deliveries ended")??;
                ensure!(*delivery.payload() == self.payload, "a message arrived damaged");
                acks.push_back(delivery.ack());
                let keep = if left > 0 { 2 * PREFETCH as usize } else { 0 };
                for ack in acks.drain(..acks.len().saturating_sub(keep)) {
                    ack.await?;
                }
            }
            Ok(start.elapsed().as_secs_f64())
        };
        timeout(Duration::from_secs(600), drain).await.context("messages were lost")?
    }

    /// Passes `count` messages through, [`SHORT`] at a time. Gives the seconds spent draining.
    pub(super) async fn cycle(&self, count: u64) -> Result<f64> {
        let mut seconds = 0.0;
        for _ in 0..count / SHORT {
            self.fill(SHORT, plain).await?;
            seconds += self.drain(SHORT).await?;
        }
        Ok(seconds)
    }

    /// The server's processor time, in seconds.
    pub(super) fn cpu(&self) -> f64 {
        self.broker.usage().cpu_time.as_secs_f64()
    }

    /// Waits until its files have kept their size for two seconds, and gives that size.
    pub(super) async fn settle(&self) -> f64 {
        let dir = self.broker.setup().data_dir();
        let (mut size, mut since) = (0, Instant::now());
        while since.elapsed() < Duration::from_secs(2) {
            sleep(Duration::from_millis(50)).await;
            let now = disk_bytes(&dir, "");
            if now != size {
                (size, since) = (now, Instant::now());
            }
        }
        size as f64
    }

    /// Its resident bytes, once it has settled.
    pub(super) async fn memory(&self) -> f64 {
        self.settle().await;
        self.broker.usage().rss_bytes as f64
    }

    /// Kills it, and gives the seconds from the next start until it is ready.
    pub(super) fn restart(&mut self) -> f64 {
        self.broker.kill();
        let start = Instant::now();
        self.broker.restart();
        start.elapsed().as_secs_f64()
    }

    /// Fails unless the queue holds `count` messages.
    pub(super) async fn expect(&self, count: u64) -> Result<()> {
        let depth = self.client.admin().inspect_queue(QUEUE).await?.summary.depth;
        ensure!(depth == count, "the queue holds {depth} messages, not {count}");
        Ok(())
    }
}

pub(super) fn plain(message: NewMessage, _: u64) -> NewMessage {
    message
}

/// What the files under `dir` whose names end in `suffix` take on disk.
pub(super) fn disk_bytes(dir: &Path, suffix: &str) -> u64 {
    // A file may go between the listing and the look at it.
    let size = |entry: std::fs::DirEntry| match entry.metadata().ok()? {
        file if file.is_dir() => Some(disk_bytes(&entry.path(), suffix)),
        file => entry.file_name().to_str()?.ends_with(suffix).then(|| file.blocks() * 512),
    };
    std::fs::read_dir(dir).into_iter().flatten().flatten().filter_map(size).sum()
}
