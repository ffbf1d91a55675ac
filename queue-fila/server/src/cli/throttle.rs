//! `fila throttle`, and the text form of a throttle.

use anyhow::Result;
use clap::Subcommand;
use felix_fila::fila::{Limit, Throttle, ThrottleReport};
use felix_fila_cli::{parse_duration, print};
use serde_json::{Value, json};

use super::{Connection, show};

/// How `--throttle` is shown in help.
pub(super) const SYNTAX: &str = "NAME=N/WINDOW[,by=key|header:NAME][,cost]";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Show a throttle's limits, its buckets and what it holds back
    Inspect {
        /// The throttle
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let Self::Inspect { name, json } = self;
        let report = connection.admin().await?.inspect_throttle(&name).await?;
        if json { show::print_json(&report_json(&report)) } else { Ok(print(describe(&report))?) }
    }
}

fn describe(report: &ThrottleReport) -> String {
    let fields = show::fields([
        ("limits", show::joined(report.limits.iter().map(limit_text))),
        ("by", show::joined(&report.by)),
        ("counts", if report.cost { "cost" } else { "deliveries" }.into()),
        ("token lease", show::duration(report.lease)),
        ("queues", show::joined(&report.queues)),
        ("active buckets", report.active_buckets.to_string()),
        ("buckets at limit", report.buckets_at_limit.to_string()),
        ("waiting", report.waiting.to_string()),
    ]);
    format!("Throttle {}\n{fields}", report.name)
}

fn report_json(report: &ThrottleReport) -> Value {
    json!({
        "name": report.name,
        "limits": report.limits.iter().map(limit_json).collect::<Value>(),
        "by": report.by.iter().map(ToString::to_string).collect::<Value>(),
        "cost": report.cost,
        "lease_ms": show::millis(report.lease),
        "queues": report.queues,
        "active_buckets": report.active_buckets,
        "buckets_at_limit": report.buckets_at_limit,
        "waiting": report.waiting,
    })
}

fn limit_text(limit: &Limit) -> String {
    format!("{}/{}", limit.count, show::duration(limit.window))
}

fn limit_json(limit: &Limit) -> Value {
    json!({ "count": limit.count, "window_ms": show::millis(limit.window) })
}

pub(super) fn to_json(throttle: &Throttle) -> Value {
    json!({
        "name": throttle.name,
        "limits": throttle.limits.iter().map(limit_json).collect::<Value>(),
        "by": throttle.by.iter().map(ToString::to_string).collect::<Value>(),
        "skip_missing": throttle.skip_missing,
        "cost": throttle.cost,
    })
}

/// The form that [`parse`] reads.
pub(super) fn to_text(throttle: &Throttle) -> String {
    let parts = (throttle.limits.iter().map(limit_text))
        .chain(throttle.by.iter().map(|part| format!("by={part}")))
        .chain(throttle.skip_missing.then(|| "skip-missing".to_owned()))
        .chain(throttle.cost.then(|| "cost".to_owned()));
    format!("{}={}", throttle.name, parts.collect::<Vec<_>>().join(","))
}

/// Reads `NAME=` and then, with commas between, limits, `by=` parts, `skip-missing` and `cost`.
pub(super) fn parse(text: &str) -> Result<Throttle, String> {
    let malformed = || "expected NAME=N/WINDOW, such as smtp=100/1s or api=10/1s,by=key".to_owned();
    let (name, parts) = text.split_once('=').ok_or_else(malformed)?;
    let mut throttle = Throttle::named(name.trim());
    for part in parts.split(',').map(str::trim) {
        throttle = if let Some(selector) = part.strip_prefix("by=") {
            throttle.by(selector.parse()?)
        } else if part == "skip-missing" {
            throttle.skip_missing()
        } else if part == "cost" {
            throttle.cost()
        } else {
            let (count, window) = part.split_once('/').ok_or_else(malformed)?;
            let count = count.trim().parse().map_err(|_| malformed())?;
            // `100/s` means `100/1s`.
            let one = if window.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
            throttle.limit(count, parse_duration(&format!("{one}{window}"))?)
        };
    }
    if throttle.limits.is_empty() { Err(malformed()) } else { Ok(throttle) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_is_read_as_people_type_it() {
        let read = |text| parse(text).map(|throttle| to_text(&throttle));
        let full = "api=10/1s,500/1h,by=key,by=header:region,skip-missing,cost";
        assert_eq!(read(full).unwrap(), full);
        assert_eq!(read("a = 100/s, 5 / min").unwrap(), "a=100/1s,5/1m");
        for text in ["a", "a=", "a=10", "a=x/1s", "a=-1/1s", "a=1/5", "a=by=key", "a=1/s,by=tenant"]
        {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
