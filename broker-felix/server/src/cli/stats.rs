//! `felix stats`.

use anyhow::Result;
use felix_fila::felix::{Client, Stats};
use felix_fila_cli::{print, table};

#[derive(Debug, clap::Args)]
pub(super) struct Show {
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let stats = client.admin().stats().await?;
        Ok(print(if self.json { serde_json::to_string(&stats)? + "\n" } else { describe(&stats) })?)
    }
}

fn describe(stats: &Stats) -> String {
    let Stats { connections, stream_count, subscriber_count, published, delivered, cache, .. } =
        stats;
    let Stats { shed, dropped_at_queue, dropped_at_lane, ingress_bytes, event_bytes, .. } = stats;
    let mut text = format!(
        "open     {connections} connections, {stream_count} streams, {subscriber_count} subscribers\n\
         events   {published} published, {delivered} delivered\n\
         dropped  {shed} at ingress, {dropped_at_queue} at subscriber queues, {dropped_at_lane} at lanes\n\
         bytes    {ingress_bytes} in ingress, {event_bytes} in rings and queues\n\
         cache    {} entries, {} bytes, {} hits, {} misses, {} evicted\n",
        cache.entries, cache.bytes, cache.hits, cache.misses, cache.evicted,
    );
    let streams = stats.streams.iter().map(|stream| {
        let numbers = [stream.epoch, stream.events, stream.retained, stream.subscribers];
        row(&stream.name, &numbers).chain([stream.policy.clone()]).collect()
    });
    let header = ["STREAM", "EPOCH", "EVENTS", "RETAINED", "SUBSCRIBERS", "POLICY"];
    section(&mut text, &header, streams.collect(), *stream_count);
    let subscribers = stats.subscribers.iter().map(|sub| {
        let numbers = [
            sub.id,
            sub.connection,
            sub.lane,
            sub.delivered,
            sub.backlog,
            sub.backlog_bytes,
            sub.dropped,
        ];
        row(&sub.pattern, &numbers).collect()
    });
    let header =
        ["SUBSCRIPTION", "ID", "CONNECTION", "LANE", "DELIVERED", "BACKLOG", "BYTES", "DROPPED"];
    section(&mut text, &header, subscribers.collect(), *subscriber_count);
    text
}

fn row(name: &str, numbers: &[u64]) -> impl Iterator<Item = String> {
    [name.to_owned()].into_iter().chain(numbers.iter().map(u64::to_string))
}

fn section(text: &mut String, header: &[&str], rows: Vec<Vec<String>>, total: u64) {
    let unlisted = total.saturating_sub(rows.len() as u64);
    if !rows.is_empty() {
        *text += &format!("\n{}", table(header, rows));
    }
    if unlisted > 0 {
        *text += &format!("and {unlisted} more\n");
    }
}
