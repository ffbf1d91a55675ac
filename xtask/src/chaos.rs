//! Builds the chaos run, which is a package of its own so that other tasks do without the SDK.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{build_brokers, cargo};

const DRIVER: &str = "xtask-chaos";
const PRELOAD: &str = "--package=xtask-chaos-preload";

/// Becomes the chaos run, which finds the brokers beside itself unless it is given others.
pub(crate) fn run(args: &[OsString]) -> Result<()> {
    let has = |flag: &str| args.iter().any(|arg| arg.to_string_lossy().starts_with(flag));
    let mut driver = if ["--binaries", "--check", "--help", "-h"].into_iter().any(has) {
        let built = cargo("build --quiet").arg(PRELOAD).status().context("cannot run cargo")?;
        ensure!(built.success(), "the build failed");
        let mut command = cargo("run --quiet --package");
        command.args([DRIVER, "--"]).current_dir(std::env::current_dir()?);
        command
    } else {
        let profile = if has("--debug") { "dev" } else { "release" };
        Command::new(
            build_brokers(["--profile", profile, "--package", DRIVER, PRELOAD])?.join(DRIVER),
        )
    };
    Err(driver.args(args).exec()).context("cannot start the chaos run")
}
