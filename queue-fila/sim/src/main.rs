//! Runs a Fila cluster under faults, on one thread, from a seed. `docs/simulation.md` says what is
//! simulated and what is checked.

#![recursion_limit = "256"]

mod clients;
mod cluster;
mod damage;
mod disk;
mod faults;
mod history;
mod host;
mod job_history;
mod life;
mod network;
mod options;
mod run;
mod topic_history;
mod trace;

use std::{
    collections::BTreeMap,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use parking_lot::Mutex;

use crate::{
    options::{Bug, Fault, Options},
    run::Outcome,
    trace::Path,
};

/// From this many seeds on, a run fails if a fault or a recovery path never occurred.
const LONG_RUN: u64 = 100;
/// A planted bug must be found within this many seeds.
const SEEDS_FOR_A_BUG: u64 = 200;

fn main() -> ExitCode {
    let options = Options::parse();
    trace::report_panics();
    let outcome = match cfg!(all(fila_sim, tokio_unstable)) {
        false => Err(anyhow::anyhow!("this build cannot seed tokio; run `cargo xtask sim`")),
        true if options.find_bugs => find_bugs(&options),
        true => run_seeds(&options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_seeds(options: &Options) -> Result<()> {
    let (seeds, started) = (options.seeds(), Instant::now());
    let (counts, failed) = (Mutex::new(BTreeMap::<String, u64>::new()), AtomicU64::new(0));
    in_parallel(options, seeds.clone(), |seed| {
        let mut outcome = run::seed(seed, options.plant);
        if options.trace {
            print!("{}", outcome.trace);
        }
        if seed - seeds.start < options.repeat {
            check_repeat(&mut outcome, &run::seed(seed, options.plant));
        }
        if let Some(violation) = &outcome.violation {
            failed.fetch_add(1, Relaxed);
            println!("seed {seed} failed: {violation}\n  {}", options.command_for(seed));
        }
        outcome
            .counts
            .into_iter()
            .for_each(|(what, n)| *counts.lock().entry(what).or_default() += n);
        true
    });
    let (counts, total) = (counts.into_inner(), seeds.end - seeds.start);
    let faults = Fault::value_variants().iter();
    let expected: Vec<String> =
        faults.map(|fault| fault.label()).chain(Path::ALL.map(Path::label)).collect();
    for what in &expected {
        println!("{:>10}  {what}", counts.get(what).unwrap_or(&0));
    }
    println!("{total} seeds in {:.1?}, on {} threads", started.elapsed(), options.threads());
    let failed = failed.into_inner();
    ensure!(failed == 0, "{failed} of {total} seeds failed");
    match expected.iter().find(|what| total >= LONG_RUN && !counts.contains_key(*what)) {
        Some(missing) => bail!("this never occurred: {missing}"),
        None => Ok(()),
    }
}

fn check_repeat(first: &mut Outcome, second: &Outcome) {
    if first.trace != second.trace {
        let mut lines = first.trace.lines().zip(second.trace.lines());
        let (one, other) = lines.find(|(one, other)| one != other).unwrap_or_default();
        first.violation.get_or_insert(format!("it did not repeat: `{one}`, then `{other}`"));
    }
}

/// Plants each bug in turn, and requires a seed to fail.
fn find_bugs(options: &Options) -> Result<()> {
    for bug in Bug::value_variants() {
        let found = Mutex::new(BTreeMap::new());
        in_parallel(options, 0..SEEDS_FOR_A_BUG, |seed| {
            let violation = run::seed(seed, Some(*bug)).violation;
            let mut found = found.lock();
            found.extend(violation.map(|violation| (seed, violation)));
            found.is_empty()
        });
        match found.into_inner().pop_first() {
            Some((seed, violation)) => println!("{bug:?} was found by seed {seed}: {violation}"),
            None => bail!("{bug:?} was not found by {SEEDS_FOR_A_BUG} seeds"),
        }
    }
    Ok(())
}

/// Calls `run` with each seed, until it says not to go on.
fn in_parallel(options: &Options, seeds: std::ops::Range<u64>, run: impl Fn(u64) -> bool + Sync) {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().next();
    thread::scope(|scope| {
        for _ in 0..options.threads() {
            scope.spawn(|| while next().is_some_and(&run) {});
        }
    });
}
