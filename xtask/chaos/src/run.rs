//! One run, inside its namespaces and its scratch directory.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tokio::io::AsyncReadExt;

use crate::cases;
use crate::cluster::Cluster;
use crate::history::{Event, History, Recorder};
use crate::network::Network;
use crate::plan::Plan;
use crate::workload::Workload;

/// Leaves a history, and fails only if there is none to judge.
pub(crate) async fn run(plan: Plan, binaries: &Path) -> Result<()> {
    ensure!(std::process::id() == 1, "--inside would change this machine's own network");
    let recorder = Recorder::new();
    let network = Network::new().await?;
    let mut cluster = Cluster::new(&plan, binaries, network, recorder.clone()).await?;
    let (mut lifeline, mut byte) = (tokio::io::stdin(), [0]);
    tokio::select! {
        _ = lifeline.read(&mut byte) => bail!("interrupted"),
        outcome = exercise(&plan, &mut cluster, &recorder) => if let Err(error) = outcome {
            recorder.note(Event::Trouble { what: format!("{error:#}") });
        },
    }
    History { plan, records: recorder.take() }.save(Path::new(History::FILE))
}

async fn exercise(plan: &Plan, cluster: &mut Cluster, recorder: &Recorder) -> Result<()> {
    cases::found(plan, cluster).await?;
    let _watch = cluster.watch_leaders();
    let workload = Workload::start(plan, cluster, recorder).await?;
    let survived = async {
        cases::disturb(plan, cluster).await?;
        cluster.mend().await
    }
    .await;
    workload.stop_writing().await;
    survived?;
    workload.drain().await?;
    cluster.check_running()
}
