//! Builds the images and the floods, which are a package of their own so that other tasks do without
//! the SDK.

use anyhow::{Context, Result, ensure};

use super::{Binaries, CHECK_TAG, image};
use crate::cargo::cargo;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    binaries: Binaries,
    /// For how long each broker is flooded
    #[arg(long, default_value = "10m")]
    duration: String,
    /// Leave out the other broker
    #[arg(long, value_parser = ["fila", "felix"])]
    only: Option<String>,
}

pub(super) fn check(options: &Options) -> Result<()> {
    image::build(&options.binaries.dir()?, CHECK_TAG)?;
    let mut floods = cargo("run --quiet --release --package xtask-overload --");
    floods.args(["--tag", CHECK_TAG, "--duration", &options.duration]);
    floods.args(options.only.iter().map(|broker| format!("--only={broker}")));
    ensure!(floods.status().context("cannot run cargo")?.success(), "a broker did not hold up");
    Ok(())
}
