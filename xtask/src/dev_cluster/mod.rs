//! Both brokers on loopback, for trying things out.

mod clients;
mod demo;
mod felix_cluster;
mod guide;
mod node;
mod orders;
mod plan;
mod round_trip;

use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila_cli::{print, shutdown_signal};
use felix_fila_harness::Kind;
use tokio::task::JoinSet;

use self::clients::Clients;
use self::demo::Demo;
use self::node::Node;
use self::plan::Plan;
use crate::cargo;

/// Ctrl-C reaches the brokers too, and one may exit before this process hears of it.
const SIGNAL_GRACE: Duration = Duration::from_millis(100);

const FELIX_PORT: u16 = 5000;

pub(crate) const PORT_FLAGS: [&str; 6] = [
    "--felix-port",
    "--felix-metrics-port",
    "--felix-http-port",
    "--fila-port",
    "--fila-http-port",
    "--fila-cluster-port",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run one Fila and one Felix, instead of three of each
    #[arg(long)]
    single: bool,
    /// Feed them a noisy tenant, quiet ones, throttles, failures, and a topic with two queues
    #[arg(long)]
    demo: bool,
    /// Stop after the round trips
    #[arg(long, conflicts_with = "demo")]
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
    /// Felix's UDP port. For any of these, each further node adds 10, and 0 picks free ones
    #[arg(long, value_name = "PORT", default_value_t = FELIX_PORT)]
    felix_port: u16,
    /// Felix's port for /metrics, /live and /ready
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    felix_metrics_port: u16,
    /// Felix's port for its HTTP API
    #[arg(long, value_name = "PORT", default_value_t = 8081)]
    felix_http_port: u16,
    /// Fila's TCP port
    #[arg(long, value_name = "PORT", default_value_t = 5555)]
    fila_port: u16,
    /// Fila's port for its dashboard, HTTP APIs and metrics
    #[arg(long, value_name = "PORT", default_value_t = 5556)]
    fila_http_port: u16,
    /// The port on which Fila's nodes reach each other
    #[arg(long, value_name = "PORT", default_value_t = 5557)]
    fila_cluster_port: u16,
}

impl Options {
    /// Whether Felix runs without a control plane, which the demo's durable streams need.
    fn is_felix_alone(&self) -> bool {
        self.single && !self.demo
    }

    /// Whether Felix serves the certificate in the default place, which a client with no
    /// configuration trusts. A Felix on another port is likely a second one, and leaves it alone.
    fn is_the_usual_felix(&self) -> bool {
        self.felix_port == FELIX_PORT && self.dir.is_none()
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // A port that is taken is reported before the build, which may take minutes.
    plan::nodes(options, Path::new(""), Path::new(""))?;
    let binaries = match &options.binaries {
        Some(dir) => std::path::absolute(dir)?,
        None => cargo::build_brokers(options.release.then_some("--release"))?,
    };
    let scratch = tempfile::TempDir::with_prefix("dev-cluster-").context("no scratch directory")?;
    let dir = std::path::absolute(options.dir.as_deref().unwrap_or(scratch.path()))?;
    felix_fila_cli::run(supervise(options, plan::nodes(options, &binaries, &dir)?))
}

/// Whatever ends the cluster, every broker that was started is stopped before this returns.
async fn supervise(options: &Options, plans: [Vec<Plan>; 2]) -> Result<()> {
    let mut signal = Box::pin(shutdown_signal()?);
    let mut nodes = Vec::new();
    let mut outcome = tokio::select! {
        () = &mut signal => Ok(()),
        outcome = operate(options, plans, &mut nodes) => match outcome {
            Err(_) if tokio::time::timeout(SIGNAL_GRACE, signal).await.is_ok() => Ok(()),
            outcome => outcome,
        },
    };
    // Felix first, which depends on Fila. Nodes of one kind stop together.
    for kind in [Kind::FELIX, Kind::FILA] {
        let stopping = nodes.extract_if(.., |node| node.plan.kind == kind).map(Node::stop);
        for stopped in stopping.collect::<JoinSet<_>>().join_all().await {
            outcome = outcome.and(stopped);
        }
    }
    outcome
}

async fn operate(options: &Options, plans: [Vec<Plan>; 2], nodes: &mut Vec<Node>) -> Result<()> {
    let [fila, mut felix] = plans;
    start(fila, nodes).await?;
    if options.is_felix_alone() {
        start(felix, nodes).await?;
    } else {
        felix_cluster::prepare(&mut felix, nodes, options.is_the_usual_felix())?;
        start(felix, nodes).await?;
        felix_cluster::agreed(nodes).await?;
    }
    let (fila, felix) = (Clients::of(Kind::FILA, nodes), Clients::of(Kind::FELIX, nodes));
    round_trip::make(&fila, &felix).await?;
    print(guide::addresses(nodes))?;
    if options.exit {
        return Ok(());
    }
    let mut demo = None;
    if options.demo {
        print(orders::set_up(&fila, &felix).await.context("the demo's first order")?)?;
        demo = Some(Demo::start(&fila, &felix).await?);
        print(format!("{}\n", demo::SUMMARY))?;
    }
    print(guide::commands(&fila, &felix))?;
    let mut deaths: Vec<_> = nodes.iter_mut().map(|node| Box::pin(node.death())).collect();
    let first = std::future::poll_fn(|cx| {
        let mut polls = deaths.iter_mut().map(|death| death.as_mut().poll(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    tokio::select! {
        error = first => Err(error),
        Some(error) = async { Some(demo.as_mut()?.failure().await) } => Err(error),
    }
}

async fn start(plans: Vec<Plan>, nodes: &mut Vec<Node>) -> Result<()> {
    let first = nodes.len();
    for plan in plans {
        nodes.push(Node::spawn(plan)?);
    }
    for node in &mut nodes[first..] {
        node.ready().await?;
    }
    Ok(())
}
