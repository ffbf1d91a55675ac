//! Runs clusters under faults, and checks what their clients saw. `docs/chaos.md` has the method.

mod brokers;
mod cases;
mod check;
mod cluster;
mod faults;
mod history;
mod launch;
mod machine;
mod network;
mod plan;
mod queues;
mod run;
mod server;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use felix_fila_cli::{parse_duration, print, shutdown_signal};

use crate::history::History;
use crate::plan::{Case, Plan};

/// Run clusters under faults, and check what their clients saw
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// The first seed [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// How many seeds to run, counting up from the first
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    seeds: u32,
    /// How many runs go side by side
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: u8,
    /// For how long faults keep coming, from 10s to 1h
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    duration: Duration,
    /// What to run with each seed
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "random")]
    case: Vec<Case>,
    /// Run what CI does: 50 seconds of random faults, wiped-witness and blank-pair
    #[arg(long, conflicts_with_all = ["case", "duration"])]
    short: bool,
    /// Run Fila alone
    #[arg(long)]
    no_felix: bool,
    /// Move no dead letters from one queue to another
    #[arg(long)]
    no_moves: bool,
    /// Build without optimisation
    #[arg(long)]
    debug: bool,
    /// Take `fila` and `felix` from this directory instead
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
    /// Keep the history and the logs of runs that pass, too
    #[arg(long)]
    keep: bool,
    /// Only check a history that an earlier run kept
    #[arg(long, value_name = "FILE", exclusive = true)]
    check: Option<PathBuf>,
    /// Be the first process of a run's namespaces, with this plan
    #[arg(long, hide = true, requires = "binaries")]
    inside: Option<String>,
}

fn main() -> ExitCode {
    felix_fila_cli::exit(felix_fila_cli::run(start(Options::parse())))
}

async fn start(mut options: Options) -> Result<()> {
    if let Some(file) = &options.check {
        let verdict = check::judge(&History::load(file)?);
        print(verdict.to_string())?;
        ensure!(verdict.violations.is_empty(), "the history breaks a promise");
        return Ok(());
    }
    let binaries = match &options.binaries {
        Some(dir) => std::path::absolute(dir)?,
        None => std::env::current_exe()?.parent().context("no directory")?.into(),
    };
    if let Some(plan) = &options.inside {
        return run::run(serde_json::from_str(plan)?, &binaries).await;
    }
    if options.short {
        options.case = vec![Case::Random, Case::WipedWitness, Case::BlankPair];
        options.duration = Duration::from_secs(50);
    }
    let seconds = options.duration.as_secs();
    ensure!((10..=3600).contains(&seconds), "--duration must be from 10s to 1h");
    let first = u64::from(options.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    let (felix, moves) = (!options.no_felix, !options.no_moves);
    ensure!(felix || !options.case.contains(&Case::FelixFailover), "felix-failover needs Felix");
    let plans = (first..first + u64::from(options.seeds)).flat_map(|seed| {
        options.case.iter().map(move |&case| Plan { case, seed, seconds, felix, moves })
    });
    let signal = shutdown_signal()?;
    tokio::select! {
        biased;
        () = signal => Err(anyhow::anyhow!("interrupted")),
        outcome = launch::all(plans.collect(), &binaries, &options) => outcome,
    }
}
