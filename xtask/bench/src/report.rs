//! Medians, spreads and ratios, as a table or as JSON.

use felix_fila_cli::table;
use serde_json::{Value, json};

use crate::measure::{Cost, Sample};
use crate::rows::Row;
use crate::systems::System;

/// One system's runs of one row.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) system: System,
    pub(crate) samples: Vec<Sample>,
}

impl Series {
    pub(crate) fn new(system: System) -> Self {
        Self { system, samples: Vec::new() }
    }

    /// The slowest, median and fastest run. The number of runs is odd.
    fn spread(&self) -> [Sample; 3] {
        let mut sorted = self.samples.clone();
        sorted.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        [0, sorted.len() / 2, sorted.len() - 1].map(|index| sorted[index])
    }

    fn rate(&self) -> f64 {
        self.spread()[1].rate
    }

    fn to_json(&self) -> Value {
        let [min, median, max] = self.spread();
        let cost = |part: fn(Cost) -> f64| median.cost.map(part).map(hundredths);
        json!({
            "name": self.system.name(),
            "min": min.rate.round(),
            "median": median.rate.round(),
            "max": max.rate.round(),
            "server_cpu_us": cost(|cost| cost.server_micros),
            "client_cpu_us": cost(|cost| cost.client_micros),
            "server_peak_mib": cost(|cost| cost.server_peak_mib),
        })
    }
}

/// Every run of one row.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) row: &'static Row,
    pub(crate) ours: Series,
    /// Those that are installed.
    pub(crate) peers: Vec<Series>,
}

impl Outcome {
    fn fastest_peer(&self) -> Option<&Series> {
        self.peers.iter().max_by(|a, b| a.rate().total_cmp(&b.rate()))
    }

    /// Above 1 is better for us.
    fn ratio(&self) -> Option<f64> {
        self.fastest_peer().map(|peer| self.ours.rate() / peer.rate())
    }

    fn series(&self) -> impl Iterator<Item = &Series> {
        std::iter::once(&self.ours).chain(&self.peers)
    }

    pub(crate) fn to_json(&self) -> Value {
        let peer = self.fastest_peer();
        json!({
            "name": self.row.name,
            "unit": self.row.unit,
            "ours": self.ours.rate().round(),
            "peer": peer.map(|peer| peer.rate().round()),
            "peer_name": peer.map(|peer| peer.system.name()),
            "ratio": self.ratio().map(hundredths),
            "systems": self.series().map(Series::to_json).collect::<Value>(),
        })
    }

    fn lines(&self) -> impl Iterator<Item = [String; 9]> {
        self.series().enumerate().map(|(index, series)| {
            let [min, median, max] = series.spread();
            let first = |text: String| if index == 0 { text } else { String::new() };
            let cost = |show: fn(Cost) -> String| median.cost.map_or("-".into(), show);
            [
                first(self.row.name.into()),
                first(self.ratio().map_or("no peer".into(), |ratio| format!("{ratio:.2}x"))),
                series.system.name().into(),
                thousands(median.rate),
                self.row.unit.into(),
                format!("{} to {}", thousands(min.rate), thousands(max.rate)),
                cost(|cost| format!("{:.2}", cost.server_micros)),
                cost(|cost| format!("{:.2}", cost.client_micros)),
                cost(|cost| format!("{:.0}", cost.server_peak_mib)),
            ]
        })
    }
}

pub(crate) fn to_table(outcomes: &[Outcome]) -> String {
    let header =
        ["ROW", "RATIO", "SYSTEM", "MEDIAN", "UNIT", "RANGE", "SERVER µs", "CLIENT µs", "PEAK MiB"];
    table(header, outcomes.iter().flat_map(Outcome::lines))
}

fn thousands(rate: f64) -> String {
    format!("{:.1}k", rate / 1000.0)
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    fn series(system: System, rates: [f64; 3]) -> Series {
        Series { system, samples: rates.map(|rate| Sample { rate, cost: None }).into() }
    }

    #[test]
    fn the_ratio_is_of_medians_and_to_the_fastest_peer() {
        let ours = series(System::Felix, [900.0, 100.0, 300.0]);
        let mut outcome = Outcome { row: &ROWS[0], ours, peers: Vec::new() };
        assert_eq!(outcome.to_json()["ratio"], Value::Null);

        outcome.peers.push(series(System::Nats, [200.0, 200.0, 1.0]));
        outcome.peers.push(series(System::ValkeyStreams, [5000.0, 100.0, 100.0]));
        let line = outcome.to_json();
        assert_eq!([&line["ours"], &line["peer"], &line["ratio"]], [300.0, 200.0, 1.5]);
        assert_eq!(line["peer_name"], System::Nats.name());
    }
}
