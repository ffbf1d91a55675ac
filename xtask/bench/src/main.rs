//! Measures Felix and Fila against their peers in one run. `docs/performance.md` has the method.

mod clients;
mod flow;
mod measure;
mod payload;
mod report;
mod rounds;
mod rows;
mod systems;
mod trials;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use felix_fila_cli::{print, shutdown_signal};

use crate::rounds::Plan;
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
    /// End each row within 40 s, with up to three runs of 2 s instead of three of 4 s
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
    let plan = if options.quick { Plan::QUICK } else { Plan::FULL };
    let mut outcomes = Vec::new();
    for row in rows::all().iter().filter(|row| options.only.is_empty() || named(row.name)) {
        let outcome = plan.run(row, &site).await?;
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
        let figures = (trial.run)(&site, options.quick).await.context(trial.name)?;
        print(match options.json {
            true => format!("{}\n", trials::to_json(trial.name, &figures)),
            false => trials::to_table(trial.name, &figures),
        })?;
    }
    Ok(())
}
