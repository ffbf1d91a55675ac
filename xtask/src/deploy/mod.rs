//! Builds the images, and checks what is in `deploy/` by running it. No image is pulled.

mod compose;
mod helm;
pub(crate) mod image;
mod monitoring;
mod overload;
mod packages;
mod tools;
mod upgrade;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use felix_fila_cli::note;

use self::tools::Run;
use crate::cargo::{build_brokers, root};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Check {
    /// Bring both compose files up, kill nodes, and restart. Needs Docker, Compose and OpenSSL
    Compose(Binaries),
    /// Install, roll, restart and scale the chart. Needs Docker, OpenSSL, helm, kubectl,
    /// kube-apiserver, kube-controller-manager and etcd
    Helm(Binaries),
    /// Test the alerts and the dashboard against running brokers, and lint their metrics. Needs
    /// promtool
    Monitoring(Binaries),
    /// Flood each broker in a container of 512 MiB, beside a client that behaves. Needs Docker
    Overload(overload::Options),
    /// Install both binaries from packages and from git, and use the SDK from another project
    Packages(packages::Options),
    /// Build the last release, and upgrade a loaded cluster of it to the working tree
    Upgrade(upgrade::Options),
}

impl Check {
    pub(crate) fn run(self) -> Result<()> {
        let outcome = match self {
            Self::Compose(binaries) => compose::check(&binaries.dir()?),
            Self::Helm(binaries) => helm::check(&binaries.dir()?),
            Self::Monitoring(binaries) => monitoring::check(&binaries.dir()?),
            Self::Overload(options) => overload::check(&options),
            Self::Packages(options) => packages::check(&options),
            Self::Upgrade(options) => upgrade::check(&options),
        };
        // Another program's output is easier to read on its own lines than in a one-line error.
        outcome.map_err(|error| {
            format!("{error:#}").lines().for_each(note);
            anyhow!("the check failed")
        })
    }
}

/// Which `felix` and `fila` to use.
#[derive(Debug, clap::Args)]
pub(crate) struct Binaries {
    /// Use debug builds instead of release ones
    #[arg(long)]
    debug: bool,
    /// Use the felix and fila in this directory instead of building them
    #[arg(long, value_name = "DIR", conflicts_with = "debug")]
    binaries: Option<PathBuf>,
}

impl Binaries {
    fn dir(&self) -> Result<PathBuf> {
        match &self.binaries {
            Some(dir) => Ok(std::path::absolute(dir)?),
            None => build_brokers((!self.debug).then_some("--release")),
        }
    }
}

/// The tag of the images that checks run, which leaves the user's own alone.
const CHECK_TAG: &str = "check";

fn deploy_file(path: impl AsRef<Path>) -> PathBuf {
    root().join("deploy").join(path)
}

fn passed(what: impl std::fmt::Display) {
    note(format_args!("ok: {what}"));
}

/// Publishes through Felix into a topic, for which Felix must reach Fila's client port. `fila` and
/// `felix` each run a command line.
fn durable_stream(fila: impl Fn(&str) -> Command, felix: impl Fn(&str) -> Command) -> Result<()> {
    fila("fila topic create durable --streams durable.one").text()?;
    felix("felix pub durable.one kept").text()?;
    let stored = fila("fila topic read durable --count 1 --idle 30s").text()?;
    let served = felix("felix sub durable.one --from earliest --count 1 --idle 30s").text()?;
    ensure!(stored == "kept\n" && served == stored, "Fila has {stored:?}, and Felix {served:?}");
    passed("Felix serves a durable stream from Fila");
    Ok(())
}
