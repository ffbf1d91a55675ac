//! Whether a large topic's memory, restart and reads of one stream stay small.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use felix_fila::fila::{Client, NewRecord, Origin, Read};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::node::{MIB, Node};
use super::{Figure, figure};
use crate::payload::Payloads;
use crate::systems::Site;
use crate::systems::topic::{TOPIC, record, settings};

const SIZE: usize = 1024;
/// The records of one publish call. Four calls are in flight.
const BATCH: u64 = 512;
/// The stream whose last records are read. Its records lie evenly over the whole topic.
const WATCHED: &str = "watched";
const WATCHED_RECORDS: u64 = 128;
const LAST: u64 = 100;

/// A node with a topic of numbered records, which go round its streams.
struct Filled {
    node: Node,
    payloads: Payloads,
    streams: u64,
    /// The records from one of [`WATCHED`] to the next.
    stride: u64,
    published: u64,
}

/// 10 GiB over a million streams, or a fortieth of both.
pub(super) async fn scale(site: &Site, quick: bool) -> Result<Vec<Figure>> {
    let (records, streams) = if quick { (256 << 10, 25_000) } else { (10 << 20, 1_000_000) };
    let node = Node::on(site.fila().start(), SIZE).await?;
    let idle = node.memory().await;
    let above_idle = |what, bytes| figure(what, (bytes - idle) / MIB, "MiB").at_most(256.0);
    let peak = |node: &Node| node.broker.usage().peak_rss_bytes as f64;
    node.client.admin().create_topic(TOPIC, settings()).await?;
    let (payloads, stride) = (Payloads::new(SIZE), records / WATCHED_RECORDS);
    let mut topic = Filled { node, payloads, streams, stride, published: 0 };

    topic.publish(records).await?;
    let publishing = peak(&topic.node);
    let at_once = topic.restart().await?;

    // The node has only just started, so its own cache has none of these records.
    let (before, start) = (bytes_read(&topic.node)?, Instant::now());
    let last = (WATCHED_RECORDS - LAST..WATCHED_RECORDS).map(|n| (n + 1) * stride - 1);
    topic.expect(topic.read().stream(WATCHED).last(LAST), last).await?;
    let (took, read) = (start.elapsed().as_secs_f64(), bytes_read(&topic.node)? - before);

    topic.expect(topic.read(), 0..topic.published).await?;
    let (reading, settled) = (peak(&topic.node), topic.node.memory().await);
    let when_idle = topic.restart().await?;
    let report = topic.node.client.admin().inspect_topic(TOPIC).await?;
    Ok(vec![
        figure("size of the topic", report.bytes as f64 / MIB, "MiB")
            .at_least(records as f64 / 1024.0),
        figure("its streams", report.stream_count as f64, "").at_least(streams as f64),
        figure("memory of an idle node", idle / MIB, "MiB"),
        above_idle("memory above that, at most while publishing", publishing),
        above_idle("the same, while restarting and reading it all", reading),
        above_idle("the same, settled", settled),
        figure("one stream's last hundred, time", took * 1000.0, "ms"),
        figure("one stream's last hundred, read from files", read / MIB, "MiB").at_most(32.0),
        figure("restart until it serves, killed as traffic ends", at_once, "s").at_most(5.0),
        figure("restart until it serves, killed when idle", when_idle, "s").at_most(5.0),
    ])
}

impl Filled {
    fn stream(&self, number: u64) -> String {
        match (number + 1).is_multiple_of(self.stride) {
            true => WATCHED.into(),
            false => format!("user.{}", number % self.streams),
        }
    }

    fn read(&self) -> Read {
        self.node.client.topic(TOPIC).read()
    }

    /// Adds `count` records, and gives the position of the last.
    async fn publish(&mut self, count: u64) -> Result<u64> {
        let (topic, end) = (self.node.client.topic(TOPIC), self.published + count);
        let batch = |numbers: Range<u64>| {
            let records = self.payloads.make(numbers.clone()).into_iter().zip(numbers);
            topic.publish_batch(records.map(|(it, n)| NewRecord::new(it).stream(self.stream(n))))
        };
        let firsts = stream::iter((self.published..end).step_by(BATCH as usize));
        let calls = firsts.map(|first| batch(first..end.min(first + BATCH))).buffered(4);
        let last = calls.flat_map(stream::iter).try_fold(0, async |_, it| Ok(it.position)).await?;
        self.published = end;
        Ok(last)
    }

    /// Fails unless `read` gives the records with these numbers, whole, and no others.
    async fn expect(&self, read: Read, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        let mut reader = read.await?;
        for expected in numbers {
            let record = record(reader.next_stored().await?.context("records were lost")?)?;
            let number = self.payloads.number(record.payload())?;
            ensure!(number == expected, "record {number} arrived in place of {expected}");
            ensure!(record.stream() == self.stream(number), "record {number} changed its stream");
        }
        ensure!(reader.next_stored().await?.is_none(), "there are more records than were sent");
        Ok(())
    }

    /// Kills the node. Gives the seconds from its start until a new record is stored and read back.
    async fn restart(&mut self) -> Result<f64> {
        let (until_ready, ready) = (self.node.restart(), Instant::now());
        // The old client would add its wait between tries.
        self.node.client = Client::connect(self.node.broker.addr().to_string()).await?;
        let position = self.publish(1).await?;
        self.expect(self.read().from(Origin::Position(position)), [self.published - 1]).await?;
        Ok(until_ready + ready.elapsed().as_secs_f64())
    }
}

/// What the node has read from files, whether from the disk or from the page cache.
fn bytes_read(node: &Node) -> Result<f64> {
    let counts = std::fs::read_to_string(format!("/proc/{}/io", node.broker.pid()))?;
    let count = counts.lines().find_map(|line| line.strip_prefix("rchar: "));
    Ok(count.context("the kernel does not count reads")?.parse()?)
}
