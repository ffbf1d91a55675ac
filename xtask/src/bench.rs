//! Builds the benchmark, which is a package of its own so that other tasks do without its peers.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::build_brokers;

const DRIVER: &str = "xtask-bench";

/// Becomes the benchmark, which finds the brokers beside itself.
pub(crate) fn run(args: &[OsString]) -> Result<()> {
    let build = ["--release", "--package", DRIVER];
    let driver = build_brokers(build)?.join(DRIVER);
    Err(Command::new(&driver).args(args).exec())
        .with_context(|| format!("cannot run {}", driver.display()))
}
