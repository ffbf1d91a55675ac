//! A broker against itself: how its memory, disk and speed change with what it holds.
//!
//! These rows are long, so they run only when they are named.

mod cluster;
mod disk;
mod http;
mod jobs;
mod memory;
mod node;
mod requests;
mod scheduling;
mod topic;

use anyhow::Result;
use felix_fila_cli::table;
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use crate::systems::Site;

pub(crate) struct Trial {
    /// What `--only` calls it.
    pub(crate) name: &'static str,
    /// The flag is `--quick`, for a trial that has a smaller size.
    pub(crate) run: fn(&Site, bool) -> LocalBoxFuture<'_, Result<Vec<Figure>>>,
}

pub(crate) const TRIALS: &[Trial] = &[
    Trial { name: "backlog-1m", run: |site, _| Box::pin(memory::backlog(site, 1_000_000)) },
    Trial { name: "backlog-10m", run: |site, _| Box::pin(memory::backlog(site, 10_000_000)) },
    Trial { name: "backlog-options", run: |site, _| Box::pin(memory::options(site)) },
    Trial { name: "idle-queues", run: |site, _| Box::pin(memory::idle_queues(site)) },
    Trial { name: "backlog-keys", run: |site, _| Box::pin(memory::keys(site)) },
    Trial { name: "long-polls", run: |site, _| Box::pin(http::long_polls(site)) },
    Trial { name: "sqs-cost", run: |site, _| Box::pin(http::sqs_cost(site)) },
    Trial { name: "churn", run: |site, _| Box::pin(disk::churn(site)) },
    Trial { name: "restart", run: |site, _| Box::pin(disk::restart(site)) },
    Trial { name: "compaction", run: |site, _| Box::pin(disk::compaction(site)) },
    Trial { name: "scheduling", run: |site, _| Box::pin(scheduling::cost(site)) },
    Trial { name: "catch-up", run: |site, _| Box::pin(cluster::catch_up(site)) },
    Trial { name: "idle-cluster", run: |site, _| Box::pin(cluster::idle(site)) },
    Trial { name: "time-shares", run: |site, _| Box::pin(jobs::time_shares(site)) },
    Trial { name: "cost-throttle", run: |site, _| Box::pin(jobs::cost_throttle(site)) },
    Trial { name: "idle-schedules", run: |site, _| Box::pin(jobs::idle(site)) },
    Trial { name: "job-listing", run: |site, _| Box::pin(jobs::listing(site)) },
    Trial { name: "topic-scale", run: |site, quick| Box::pin(topic::scale(site, quick)) },
    Trial {
        name: "nats-requests-memory",
        run: |site, quick| Box::pin(requests::memory(site, quick)),
    },
];

/// One result of a trial.
#[derive(Debug)]
pub(crate) struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
    /// The bound, and whether the value keeps to it.
    target: Option<(String, bool)>,
}

fn figure(what: impl Into<String>, value: f64, unit: &'static str) -> Figure {
    Figure { what: what.into(), value, unit, target: None }
}

impl Figure {
    fn at_most(self, bound: f64) -> Self {
        Self { target: Some((format!("<= {bound:.1}"), self.value <= bound)), ..self }
    }

    fn at_least(self, bound: f64) -> Self {
        Self { target: Some((format!(">= {bound:.1}"), self.value >= bound)), ..self }
    }
}

pub(crate) fn to_json(name: &str, figures: &[Figure]) -> Value {
    let one = |Figure { what, value, unit, target }: &Figure| {
        let (target, met) = target.clone().unzip();
        json!({ "name": what, "value": value, "unit": unit, "target": target, "met": met })
    };
    json!({ "name": name, "figures": figures.iter().map(one).collect::<Value>() })
}

pub(crate) fn to_table(name: &str, figures: &[Figure]) -> String {
    let line = |Figure { what, value, unit, target }: &Figure| {
        let verdict = |(bound, met): &(String, bool)| match met {
            true => format!("{bound}, met"),
            false => format!("{bound}, MISSED"),
        };
        let target = target.as_ref().map(verdict).unwrap_or_default();
        [name.into(), what.clone(), format!("{value:.2}"), (*unit).into(), target]
    };
    table(["ROW", "FIGURE", "VALUE", "UNIT", "TARGET"], figures.iter().map(line))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::quantile;

    #[test]
    fn a_figure_says_whether_it_meets_its_target() {
        let values = || (1..=200).rev().map(f64::from).collect();
        let figures = [
            figure("p99", quantile(values(), 0.99), "ms").at_most(197.0),
            figure("median", quantile(values(), 0.5), "ms").at_least(100.0),
        ];
        let line = &to_json("row", &figures)["figures"];
        assert_eq!([&line[0]["value"], &line[1]["value"]], [198.0, 100.0]);
        assert_eq!([&line[0]["met"], &line[1]["met"]], [false, true]);
        assert!(to_table("row", &figures).contains("<= 197.0, MISSED"));
    }
}
