//! Medians, spreads and ratios, and the forms that they are shown in.

mod chart;
mod docs;
mod tables;

pub(crate) use docs::publish;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use tables::to_text;

use crate::measure::Sample;
use crate::rows::{Case, Metric, Row, Run};

/// What one row showed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Outcome {
    name: String,
    comparisons: Vec<Comparison>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Comparison {
    what: String,
    unit: String,
    /// To the best peer, if one is installed. Above 1 is better for us.
    ratio: Option<f64>,
    target: Option<f64>,
    /// Ours, and then the peers from the best down.
    systems: Vec<Series>,
}

/// One system's runs. The costs are those of the median run, or of the higher of two.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Series {
    name: String,
    min: f64,
    median: f64,
    max: f64,
    server_cpu_us: Option<f64>,
    client_cpu_us: Option<f64>,
    server_peak_mib: Option<f64>,
}

impl Outcome {
    /// `samples` has at least one for each run that was made, and ours always are.
    pub(crate) fn new(row: &Row, samples: &[(Run, Vec<Sample>)]) -> Self {
        let compare = |case: &Case| {
            let series = |run: &Run| {
                let (run, samples) = samples.iter().find(|(made, _)| made == run)?;
                Some(Series::new(run.name, case.metric, samples))
            };
            let runs = [&case.ours].into_iter().chain(&case.peers);
            let mut systems: Vec<_> = runs.filter_map(series).collect();
            let ours = systems[0].median;
            let ratio = |peer: &Series| case.metric.ratio(ours, peer.median);
            systems[1..].sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
            Comparison {
                what: case.what.into(),
                unit: case.metric.unit().into(),
                // Rounded down, so that rounding meets no target.
                ratio: systems.get(1).map(|peer| (ratio(peer) * 100.0).floor() / 100.0),
                target: case.target,
                systems,
            }
        };
        Self { name: row.name.into(), comparisons: row.cases.iter().map(compare).collect() }
    }

    /// The first comparison at the top, and then all of them.
    pub(crate) fn to_json(&self) -> Value {
        let Comparison { unit, ratio, systems, .. } = &self.comparisons[0];
        json!({
            "name": self.name,
            "unit": unit,
            "ours": systems[0].median,
            "peer": systems.get(1).map(|peer| peer.median),
            "peer_name": systems.get(1).map(|peer| &peer.name),
            "ratio": ratio,
            "comparisons": self.comparisons,
        })
    }
}

impl Comparison {
    fn is_missed(&self) -> bool {
        self.ratio.zip(self.target).is_some_and(|(ratio, target)| ratio < target)
    }
}

impl Series {
    fn new(name: &str, metric: Metric, samples: &[Sample]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(|a, b| metric.of(a).total_cmp(&metric.of(b)));
        let (middle, round) = (sorted[sorted.len() / 2], |x: f64| (x * 1000.0).round() / 1000.0);
        let below = sorted[(sorted.len() - 1) / 2];
        Self {
            name: name.into(),
            min: round(metric.of(&sorted[0])),
            median: round(metric.of(&below).midpoint(metric.of(&middle))),
            max: round(metric.of(&sorted[sorted.len() - 1])),
            server_cpu_us: middle.server_cpu.map(round),
            client_cpu_us: middle.client_cpu.map(round),
            server_peak_mib: middle.server_peak_mib.map(round),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row whose first runs gave these figures, as rates and as latencies alike.
    pub(super) fn outcome(name: &str, figures: &[[f64; 3]]) -> Outcome {
        let row = crate::rows::all().into_iter().find(|row| row.name == name).unwrap();
        let sample =
            |figure| Sample { rate: figure, p50: figure, p99: figure, ..Sample::default() };
        let samples = figures.iter().map(|figures| figures.map(sample).to_vec());
        Outcome::new(&row, &row.runs().into_iter().zip(samples).collect::<Vec<_>>())
    }

    #[test]
    fn the_ratio_is_of_medians_and_to_the_fastest_peer() {
        let ours = [900.0, 100.0, 300.0];
        assert_eq!(outcome("fanout-16k", &[ours]).to_json()["ratio"], Value::Null);

        let both = outcome("fanout-16k", &[ours, [5000.0, 100.0, 100.0], [200.0, 200.0, 1.0]]);
        let line = both.to_json();
        assert_eq!([&line["ours"], &line["peer"], &line["ratio"]], [300.0, 200.0, 1.5]);
        assert_eq!(line["peer_name"], "Valkey");
        assert!(both.comparisons[0].is_missed());
    }

    #[test]
    fn the_median_of_two_runs_favours_neither() {
        let samples = [300.0, 100.0].map(|rate| Sample { rate, ..Sample::default() });
        let series = Series::new("Felix", Metric::Rate("events/s"), &samples);
        assert_eq!([series.min, series.median, series.max], [100.0, 200.0, 300.0]);
    }

    #[test]
    fn a_shorter_time_is_a_ratio_above_one() {
        let single = outcome("queue-single", &[[100.0; 3], [250.0; 3]]);
        assert_eq!(single.to_json()["ratio"], 2.5);
        assert!(!single.comparisons[0].is_missed());
    }
}
