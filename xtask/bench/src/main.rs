//! Measures Felix and Fila against their peers in one run. `docs/performance.md` has the method.

mod flow;
mod measure;
mod payload;
mod report;
mod rows;
mod systems;
mod trials;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use felix_fila_cli::{note, print, shutdown_signal};

use crate::measure::{Timing, measure};
use crate::report::{Outcome, Series};
use crate::rows::{ROWS, Row};
use crate::systems::{Site, System};
use crate::trials::TRIALS;

/// Every client library gets the same fast allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure release builds against NATS and Valkey
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Run only these rows. Those from backlog-1m on are long, and run only when named
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(row_names()))]
    only: Vec<String>,
    /// Print a line of JSON for each row instead of a table
    #[arg(long)]
    json: bool,
    /// Make three runs of one second instead of five of two
    #[arg(long)]
    quick: bool,
}

fn row_names() -> impl Iterator<Item = &'static str> {
    ROWS.iter().map(|row| row.name).chain(TRIALS.iter().map(|trial| trial.name))
}

fn main() -> ExitCode {
    let options = Options::parse();
    felix_fila_cli::exit(felix_fila_cli::run(async {
        let signal = shutdown_signal()?;
        tokio::select! {
            biased;
            () = signal => Err(anyhow::anyhow!("interrupted")),
            outcome = run(&options) => outcome,
        }
    }))
}

async fn run(options: &Options) -> Result<()> {
    let site = Site::new()?;
    let wanted = |row: &&Row| options.only.is_empty() || options.only.iter().any(|n| n == row.name);
    let mut outcomes = Vec::new();
    for row in ROWS.iter().filter(wanted) {
        let outcome = run_row(row, &site, options.quick).await?;
        if options.json {
            print(format!("{}\n", outcome.to_json()))?;
        }
        outcomes.push(outcome);
    }
    if !options.json && !outcomes.is_empty() {
        print(report::to_table(&outcomes))?;
    }
    for trial in TRIALS.iter().filter(|trial| options.only.iter().any(|name| name == trial.name)) {
        let figures = (trial.run)(&site).await.context(trial.name)?;
        print(match options.json {
            true => format!("{}\n", trials::to_json(trial.name, &figures)),
            false => trials::to_table(trial.name, &figures),
        })?;
    }
    Ok(())
}

async fn run_row(row: &'static Row, site: &Site, quick: bool) -> Result<Outcome> {
    let (repeats, seconds) = if quick { (3, 1) } else { (5, 2) };
    let timing = Timing { warm_up: Duration::from_millis(500), span: Duration::from_secs(seconds) };
    let installed = |peer: &System| {
        let advice = peer.missing();
        advice.inspect(|advice| note(format_args!("{}: {advice}", row.name))).is_none()
    };
    let systems = std::iter::once(row.ours).chain(row.peers.iter().copied().filter(installed));
    let mut all: Vec<_> = systems.map(Series::new).collect();
    // Taking turns spreads the machine's slow moments over all of them.
    for repeat in 1..=repeats {
        for series in &mut all {
            let what = format!("{} {repeat}/{repeats}, {}", row.name, series.system.name());
            let sample = measure(series.system, site, row.workload, timing).await;
            let sample = sample.context(what.clone())?;
            note(format_args!("{what}: {:.0} {}", sample.rate, row.unit));
            series.samples.push(sample);
        }
    }
    Ok(Outcome { row, ours: all.remove(0), peers: all })
}
