//! Measures Felix and Fila against their peers in one run. `docs/performance.md` has the method.

mod clients;
mod flow;
mod measure;
mod payload;
mod report;
mod rows;
mod systems;
mod trials;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use felix_fila_cli::{note, print, shutdown_signal};

use crate::measure::{Timing, measure};
use crate::report::Outcome;
use crate::rows::{Row, Run};
use crate::systems::Site;
use crate::trials::TRIALS;

/// Every client gets the same fast allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure release builds against NATS, Valkey and RabbitMQ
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
    /// Make three runs of 1 s instead of five of 2 s
    #[arg(long)]
    quick: bool,
    /// Put each row into the tables and the chart of docs/performance.md and the README
    #[arg(long)]
    docs: bool,
    /// Be the bare QUIC relay, with the certificate in this directory
    #[arg(long, hide = true)]
    relay: Option<PathBuf>,
}

fn row_names() -> impl Iterator<Item = &'static str> {
    rows::all().into_iter().map(|row| row.name).chain(TRIALS.iter().map(|trial| trial.name))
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
    if let Some(dir) = &options.relay {
        return systems::relay::serve(dir).await;
    }
    let site = Site::new()?;
    let named = |name: &str| options.only.iter().any(|only| only == name);
    let mut outcomes = Vec::new();
    for row in rows::all().iter().filter(|row| options.only.is_empty() || named(row.name)) {
        let outcome = run_row(row, &site, options.quick).await?;
        if options.json {
            print(format!("{}\n", outcome.to_json()))?;
        }
        if options.docs {
            report::publish(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), &outcome)?;
        }
        outcomes.push(outcome);
    }
    if !options.json && !outcomes.is_empty() {
        print(report::to_text(&outcomes))?;
    }
    for trial in TRIALS.iter().filter(|trial| named(trial.name)) {
        let figures = (trial.run)(&site).await.context(trial.name)?;
        print(match options.json {
            true => format!("{}\n", trials::to_json(trial.name, &figures)),
            false => trials::to_table(trial.name, &figures),
        })?;
    }
    Ok(())
}

async fn run_row(row: &Row, site: &Site, quick: bool) -> Result<Outcome> {
    let (repeats, warm_up, span) = if quick { (3, 300, 700) } else { (5, 500, 1500) };
    let timing =
        Timing { warm_up: Duration::from_millis(warm_up), span: Duration::from_millis(span) };
    let installed = |run: &Run| {
        let advice = run.system.missing();
        advice.inspect(|advice| note(format_args!("{}: {advice}", row.name))).is_none()
    };
    let runs = row.runs().into_iter().filter(installed);
    let mut series: Vec<_> = runs.map(|run| (run, Vec::new())).collect();
    let mut kept: Vec<_> = series.iter().map(|_| None).collect();
    // Taking turns spreads the machine's slow moments over all of them.
    for repeat in 1..=repeats {
        note(format_args!("{} {repeat}/{repeats}", row.name));
        for ((run, samples), kept) in series.iter_mut().zip(&mut kept) {
            let what = || format!("{}, {}", row.name, run.name);
            let server = match kept.take() {
                Some(server) => server,
                None => run.system.start(site, run.workload).await.with_context(what)?,
            };
            samples
                .push(measure(run.system, &server, run.workload, timing).await.with_context(what)?);
            *kept = run.system.starts_slowly().then_some(server);
        }
    }
    Ok(Outcome::new(row, &series))
}
