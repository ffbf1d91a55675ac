//! The output of `fila topic list` and `fila topic inspect`.

use anyhow::Result;
use felix_fila::fila::{BindingReport, TopicReport};
use felix_fila_cli::{print, table};
use felix_fila_config::Size;
use serde_json::{Value, json};

use crate::cli::show;

/// How much a topic keeps: `records for 7days, up to 1GiB`.
pub(super) fn bounds(topic: &TopicReport) -> String {
    format!("records for {}, up to {}", show::duration(topic.retention), Size(topic.max_bytes))
}

pub(super) fn print_list(topics: &[TopicReport], json: bool) -> Result<()> {
    if json {
        return show::print_json(&topics.iter().map(to_json).collect::<Value>());
    }
    let header = ["NAME", "RECORDS", "BYTES", "STREAMS", "OLDEST", "BINDINGS", "MAX LAG"];
    let row = |topic: &TopicReport| {
        let lag = topic.bindings.iter().map(|binding| binding.lag).max();
        [
            topic.name.clone(),
            topic.records.to_string(),
            topic.bytes.to_string(),
            topic.stream_count.to_string(),
            oldest_age(topic).unwrap_or_else(|| "-".into()),
            topic.bindings.len().to_string(),
            lag.map_or_else(|| "-".into(), |lag| lag.to_string()),
        ]
    };
    Ok(print(table(header, topics.iter().map(row)))?)
}

pub(super) fn print_one(topic: &TopicReport, json: bool) -> Result<()> {
    if json { show::print_json(&to_json(topic)) } else { Ok(print(describe(topic))?) }
}

fn describe(topic: &TopicReport) -> String {
    let counts = show::fields([
        ("records", topic.records.to_string()),
        ("bytes", topic.bytes.to_string()),
        ("streams", topic.stream_count.to_string()),
        ("oldest age", oldest_age(topic).unwrap_or_default()),
        ("first position", topic.first_position.to_string()),
        ("next position", topic.next_position.to_string()),
        ("epoch", topic.epoch.to_string()),
    ]);
    let row = |binding: &BindingReport| {
        [
            binding.queue.clone(),
            binding.stream.clone().unwrap_or_else(|| "(all)".into()),
            binding.position.to_string(),
            binding.lag.to_string(),
            binding.lag_bytes.to_string(),
            binding.lost.to_string(),
        ]
    };
    let header = ["QUEUE", "STREAMS", "POSITION", "LAG", "LAG BYTES", "LOST"];
    let settings = show::fields([
        ("streams", show::joined(&topic.streams)),
        ("retention", show::duration(topic.retention)),
        ("max-bytes", Size(topic.max_bytes).to_string()),
        ("on-full", show::joined(json!(topic.on_full).as_str())),
    ]);
    show::sections([
        (format!("Topic {}", topic.name).as_str(), counts),
        ("Bindings", show::inner_table(header, topic.bindings.iter().map(row).collect())),
        ("Settings", settings),
    ])
}

fn oldest_age(topic: &TopicReport) -> Option<String> {
    topic.oldest_at.map(|time| show::age(time.elapsed().unwrap_or_default()))
}

/// The form that the JSON API has.
fn to_json(topic: &TopicReport) -> Value {
    let binding = |binding: &BindingReport| {
        json!({
            "queue": binding.queue,
            "stream": binding.stream,
            "position": binding.position,
            "lag": binding.lag,
            "lag_bytes": binding.lag_bytes,
            "lost": binding.lost,
        })
    };
    json!({
        "name": topic.name,
        "epoch": topic.epoch,
        "settings": {
            "streams": topic.streams,
            "retention_ms": show::millis(topic.retention),
            "max_bytes": topic.max_bytes,
            "on_full": topic.on_full,
        },
        "first_position": topic.first_position,
        "next_position": topic.next_position,
        "records": topic.records,
        "bytes": topic.bytes,
        "stream_count": topic.stream_count,
        "oldest_at": topic.oldest_at.map(show::unix_millis),
        "bindings": topic.bindings.iter().map(binding).collect::<Value>(),
    })
}
