//! Seeded runs that crash a node again and again, at every kind of step.
//!
//! `POWER_LOSS_SEEDS` sets how many run, or with `FIRST..END` which.

mod history;
mod run;

use std::sync::mpsc;

use fila_log::Log;
use fila_log::disk::Barrier;
use fila_log::sim::SimDisk;

use crate::model::{Command, Queues, encode, id, message, options};

const BARRIERS: [Barrier; 11] = [
    Barrier::Append,
    Barrier::Segment,
    Barrier::SegmentName,
    Barrier::Marker,
    Barrier::Cold,
    Barrier::ColdName,
    Barrier::Checkpoint,
    Barrier::CheckpointName,
    Barrier::RecoveredTail,
    Barrier::RecoveredNames,
    Barrier::Rebuilt,
];

#[test]
fn nothing_confirmed_is_lost_and_no_confirmed_ack_returns() {
    let seeds = std::env::var("POWER_LOSS_SEEDS").unwrap_or("300".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let mut total = run::Tally::default();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        match std::panic::catch_unwind(|| run::run(seed, None).map_err(|e| e.to_string())) {
            Ok(Ok(tally)) => total.add(tally),
            Ok(Err(error)) => panic!("seed {seed}: {error}"),
            Err(_) => panic!("seed {seed} panicked"),
        }
    }
    println!("{total:?}");
}

#[test]
fn the_runs_reach_every_kind_of_step_and_repeat_exactly() {
    let mut total = run::Tally::default();
    (0..20).for_each(|seed| total.add(run::run(seed, None).unwrap()));
    for event in ["checkpoint", "moved blob", "recycled", "snapshot", "torn tail", "failed open"] {
        assert!(total.0.contains_key(event), "no {event} in {total:?}");
    }
    assert_eq!(run::run(3, None).unwrap(), run::run(3, None).unwrap());
}

#[test]
fn leaving_out_any_kind_of_sync_fails_a_run() {
    for barrier in BARRIERS {
        let failure = (0..2000).find_map(|seed| Some((seed, run::run(seed, Some(barrier)).err()?)));
        let (seed, error) = failure.unwrap_or_else(|| panic!("no run needs {barrier:?}"));
        println!("without {barrier:?}, seed {seed}: {error}");
        run::run(seed, None).expect("the seed passes with every sync in place");
    }
}

#[test]
fn the_real_threads_confirm_only_what_survives() {
    for seed in 0..40 {
        let disk = SimDisk::new(seed);
        let (log, _) = Log::open_on(disk.mount(), options(2048)).unwrap();
        disk.halt_after(seed * 5);
        let (done, outcomes) = mpsc::channel();
        let mut confirmed = 0;
        for round in (0..).step_by(4).take_while(|_| log.failure().is_none()) {
            for index in round..round + 4 {
                let entry = (id(1, index), encode(&[Command::Enqueue(message(index, 300))]));
                let done = done.clone();
                log.group(1).append([entry], move |result| done.send(result).unwrap());
            }
            confirmed += outcomes.iter().take(4).filter(Result::is_ok).count();
        }
        disk.power_loss();
        let (log, mut recovery) = Log::open_on(disk.mount(), options(2048)).unwrap();
        let queues = Queues::recover(&log, &mut recovery).unwrap();
        queues.verify(&log).unwrap();
        let found = queues.0.get(&1).map_or(0, |queue| queue.messages.len());
        assert!(found >= confirmed, "seed {seed}: {found} of {confirmed}");
    }
}
