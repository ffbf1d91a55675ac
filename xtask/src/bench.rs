//! Builds the benchmark, which is a package of its own so that other tasks do without its peers.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::build_brokers;
use crate::python;

const DRIVER: &str = "xtask-bench";

/// Becomes the benchmark, which finds the brokers beside itself.
pub(crate) fn run(args: &[OsString]) -> Result<()> {
    let build = ["--release", "--package", DRIVER];
    let binaries = build_brokers(build)?;
    let mentions = |text| args.iter().any(|arg| arg.to_string_lossy().contains(text));
    if mentions("python-") || !["--only", "--help", "-h"].into_iter().any(mentions) {
        python::install(&binaries.with_file_name("python").join("release"), "release")?;
    }
    let driver = binaries.join(DRIVER);
    Err(Command::new(&driver).args(args).exec())
        .with_context(|| format!("cannot run {}", driver.display()))
}
