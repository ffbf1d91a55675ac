//! Both brokers on loopback, for trying things out.

mod guide;
mod node;
mod plan;
mod round_trip;

use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila_cli::{note, print, shutdown_signal};

use self::node::Node;
use self::plan::Plan;
use crate::cargo;

/// Ctrl-C reaches the brokers too, and one may exit before this process hears of it.
const SIGNAL_GRACE: Duration = Duration::from_millis(100);

const FELIX_PORT: u16 = 5000;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Stop after the round trips
    #[arg(long)]
    exit: bool,
    /// Use release builds
    #[arg(long)]
    release: bool,
    /// Run the felix and fila in this directory instead of building them
    #[arg(long, value_name = "DIR", conflicts_with = "release")]
    binaries: Option<PathBuf>,
    /// Keep the brokers' files here, instead of starting empty each time
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Felix's UDP port; for any of these, 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = FELIX_PORT)]
    felix_port: u16,
    /// Felix's port for /metrics, /live and /ready
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    felix_metrics_port: u16,
    /// Fila's TCP port
    #[arg(long, value_name = "PORT", default_value_t = 5555)]
    fila_port: u16,
    /// Fila's port for /metrics, /live and /ready
    #[arg(long, value_name = "PORT", default_value_t = 5556)]
    fila_http_port: u16,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // Before the build too, which may take minutes.
    plan::check_ports(options)?;
    let binaries = match &options.binaries {
        Some(dir) => std::path::absolute(dir)?,
        None => cargo::build_brokers(options.release.then_some("--release"))?,
    };
    plan::check_ports(options)?;
    let scratch = tempfile::TempDir::with_prefix("dev-cluster-").context("no scratch directory")?;
    let dir = std::path::absolute(options.dir.as_deref().unwrap_or(scratch.path()))?;
    felix_fila_cli::run(supervise(options, &binaries, &dir))
}

/// Whatever ends the cluster, every broker that was started is stopped before this returns.
async fn supervise(options: &Options, binaries: &Path, dir: &Path) -> Result<()> {
    let mut signal = Box::pin(shutdown_signal()?);
    let mut nodes = Vec::new();
    let mut outcome = tokio::select! {
        () = &mut signal => Ok(()),
        outcome = operate(options, plan::nodes(options, binaries, dir), &mut nodes) => match outcome {
            Err(_) if tokio::time::timeout(SIGNAL_GRACE, signal).await.is_ok() => Ok(()),
            outcome => outcome,
        },
    };
    for node in nodes.into_iter().rev() {
        outcome = outcome.and(node.stop().await);
    }
    outcome
}

async fn operate(options: &Options, plans: Vec<Plan>, nodes: &mut Vec<Node>) -> Result<()> {
    for plan in plans {
        nodes.push(Node::spawn(plan)?);
    }
    for node in nodes.iter_mut() {
        node.ready().await?;
    }
    for node in nodes.iter() {
        let name = node.plan.kind.name;
        let what = round_trip::make(node).await.with_context(|| format!("{name}'s round trip"))?;
        note(format_args!("{name}: round trip ok ({what})"));
    }
    print(guide::addresses(nodes))?;
    if options.exit {
        return Ok(());
    }
    print(guide::commands(nodes))?;
    let mut deaths: Vec<_> = nodes.iter_mut().map(|node| Box::pin(node.death())).collect();
    let first = std::future::poll_fn(|cx| {
        let mut polls = deaths.iter_mut().map(|death| death.as_mut().poll(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    Err(first.await)
}
