//! Builds and runs the cluster simulation.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::cargo::cargo;

/// `tokio_unstable` lets the simulation seed tokio, and `fila_sim` compiles in the bugs that it plants.
const FLAGS: &str = "--cfg tokio_unstable --cfg fila_sim";

/// Becomes the simulation.
pub(crate) fn run(args: &[OsString]) -> Result<()> {
    let mut command = cargo("run --quiet --profile sim --package fila-sim --");
    Err(command.env("RUSTFLAGS", FLAGS).args(args).exec()).context("cannot run cargo")
}
