//! The output of `fila queue list` and `fila queue inspect`.

use anyhow::Result;
use felix_fila::fila::{Hold, KeyReport, QueueReport, QueueSummary};
use felix_fila_cli::{print, table};
use serde_json::{Value, json};

use super::settings;
use crate::cli::show;

pub(super) fn print_list(queues: &[QueueSummary], json: bool) -> Result<()> {
    if json {
        return show::print_json(&queues.iter().map(summary_json).collect::<Value>());
    }
    let header = [
        "NAME",
        "DEPTH",
        "IN FLIGHT",
        "DELAYED",
        "THROTTLED",
        "DEAD",
        "CONSUMERS",
        "OLDEST",
        "STATE",
    ];
    let row = |queue: &QueueSummary| {
        [
            queue.name.clone(),
            queue.depth.to_string(),
            queue.in_flight.to_string(),
            queue.delayed.to_string(),
            queue.throttled.to_string(),
            queue.dead_letters.to_string(),
            queue.consumers.to_string(),
            queue.oldest_age.map_or_else(|| "-".into(), show::age),
            if queue.paused { "paused" } else { "active" }.into(),
        ]
    };
    Ok(print(table(header, queues.iter().map(row)))?)
}

pub(super) fn print_one(report: &QueueReport, json: bool) -> Result<()> {
    if json { show::print_json(&report_json(report)) } else { Ok(print(describe(report))?) }
}

fn describe(report: &QueueReport) -> String {
    let queue = &report.summary;
    let counts = show::fields([
        ("depth", queue.depth.to_string()),
        ("in flight", queue.in_flight.to_string()),
        ("delayed", queue.delayed.to_string()),
        ("throttled", queue.throttled.to_string()),
        ("dead letters", queue.dead_letters.to_string()),
        ("oldest age", show::joined(queue.oldest_age.map(show::age))),
        ("consumers", queue.consumers.to_string()),
        ("fairness keys", queue.fairness_keys.to_string()),
        ("paused keys", show::joined(&report.paused_keys)),
        ("fed by", show::joined(&report.fed_by)),
        ("throttles", show::joined(&report.throttles)),
    ]);
    let holds = report.held_by.iter().map(|hold| {
        format!("  {}: {}\n", show::messages(hold.messages), show::hold(hold, &queue.name))
    });
    let key_row = |key: &KeyReport| {
        let name = key.key.clone().unwrap_or_else(|| "(no key)".into());
        [name, key.weight.to_string(), key.depth.to_string(), key.in_flight.to_string()]
    };
    let keys = report.largest_keys.iter().map(key_row).collect();
    let title = format!("Queue {}{}", queue.name, if queue.paused { " (paused)" } else { "" });
    show::sections([
        (title.as_str(), counts),
        ("Held back", holds.collect()),
        ("Largest keys", show::inner_table(["KEY", "WEIGHT", "DEPTH", "IN FLIGHT"], keys)),
        ("Settings", settings::describe(&report.settings)),
    ])
}

fn summary_json(queue: &QueueSummary) -> Value {
    json!({
        "name": queue.name,
        "depth": queue.depth,
        "in_flight": queue.in_flight,
        "delayed": queue.delayed,
        "throttled": queue.throttled,
        "dead_letters": queue.dead_letters,
        "consumers": queue.consumers,
        "fairness_keys": queue.fairness_keys,
        "oldest_age_ms": queue.oldest_age.map(show::millis),
        "paused": queue.paused,
    })
}

fn report_json(report: &QueueReport) -> Value {
    let key = |KeyReport { key, weight, depth, in_flight, .. }: &KeyReport| json!({ "key": key, "weight": weight, "depth": depth, "in_flight": in_flight });
    let hold = |Hold { reason, throttle, messages, .. }: &Hold| json!({ "reason": reason.to_string(), "throttle": throttle, "messages": messages });
    let mut value = summary_json(&report.summary);
    value["settings"] = settings::to_json(&report.settings);
    value["throttles"] = json!(report.throttles);
    value["fed_by"] = json!(report.fed_by);
    value["paused_keys"] = json!(report.paused_keys);
    value["largest_keys"] = report.largest_keys.iter().map(key).collect();
    value["held_by"] = report.held_by.iter().map(hold).collect();
    value
}
