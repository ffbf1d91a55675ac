//! A row's runs, taken in rounds. Taking turns spreads the machine's slow moments over all of them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use felix_fila_cli::note;
use tokio::time::Instant;

use crate::measure::{Timing, measure};
use crate::report::Outcome;
use crate::rows::{Row, Run};
use crate::systems::Site;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    rounds: u32,
    timing: Timing,
    /// No round but the first is started if it would take the row past this.
    limit: Duration,
}

impl Plan {
    pub(crate) const FULL: Self = Self::new(3, 2000, 2000, Duration::MAX);
    /// A row is to end within 40 s, and the rest is for a round that is slower than the one before.
    pub(crate) const QUICK: Self = Self::new(3, 1000, 1000, Duration::from_secs(35));

    const fn new(rounds: u32, warm_up_ms: u64, span_ms: u64, limit: Duration) -> Self {
        let (warm_up, span) = (Duration::from_millis(warm_up_ms), Duration::from_millis(span_ms));
        Self { rounds, timing: Timing { warm_up, span }, limit }
    }

    pub(crate) async fn run(self, row: &Row, site: &Site) -> Result<Outcome> {
        if let Some(advice) = row.cases.iter().find_map(|case| case.ours.system.missing()) {
            bail!("{}: {advice}", row.name);
        }
        let installed = |run: &Run| {
            let advice = run.system.missing();
            advice.inspect(|advice| note(format_args!("{}: {advice}", row.name))).is_none()
        };
        let runs = row.runs().into_iter().filter(installed);
        let mut series: Vec<_> = runs.map(|run| (run, Vec::new())).collect();
        let what = |run: &Run| format!("{}, {}", row.name, run.name);
        let start =
            async |run: &Run| run.system.start(site, run.workload).await.with_context(|| what(run));

        let began = Instant::now();
        let mut kept = Vec::new();
        for (run, _) in &series {
            kept.push(if run.system.starts_slowly() { Some(start(run).await?) } else { None });
        }
        let mut last_round = Duration::ZERO;
        for round in 1..=self.rounds {
            if round > 1 && began.elapsed() + last_round > self.limit {
                note(format_args!("{}: no time for round {round}", row.name));
                break;
            }
            note(format_args!("{} {round}/{}", row.name, self.rounds));
            let round_began = Instant::now();
            for ((run, samples), kept) in series.iter_mut().zip(&kept) {
                let server = match kept {
                    Some(server) => server,
                    None => &start(run).await?,
                };
                let sample = measure(run.system, server, run.workload, self.timing).await;
                samples.push(sample.with_context(|| what(run))?);
            }
            last_round = round_began.elapsed();
        }
        Ok(Outcome::new(row, &series))
    }
}
