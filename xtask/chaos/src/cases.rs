//! What a run does to its cluster: random faults, or one script.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use felix_fila_harness::metric;
use tokio::time::sleep;

use crate::brokers::BROKERS;
use crate::cluster::{Cluster, META};
use crate::faults::{inflict, rolling_restart};
use crate::network::Host;
use crate::plan::{Case, Plan};
use crate::queues::{BACKLOG, QUEUES, TOPIC};
use crate::server::{get, persist};

/// Long enough for several elections.
const TEMPTATION: Duration = Duration::from_secs(6);
/// Long enough for the workload to leave messages in every queue.
const TRAFFIC: Duration = Duration::from_secs(3);

/// Starts the cluster that the workload first meets.
pub(crate) async fn found(plan: &Plan, cluster: &mut Cluster) -> Result<()> {
    if plan.case == Case::BlankPair {
        // The highest id, since it is the lowest that founds a cluster.
        cluster.members = [3].into();
    }
    cluster.mend().await
}

pub(crate) async fn disturb(plan: &Plan, cluster: &mut Cluster) -> Result<()> {
    sleep(TRAFFIC).await;
    match plan.case {
        Case::Random => inflict(plan, cluster).await,
        Case::WipedWitness => wiped_witness(cluster).await,
        Case::BlankPair => blank_pair(cluster).await,
        Case::Failover => failover(cluster).await,
        Case::FelixFailover => felix_failover(cluster).await,
        Case::Rolling => {
            for _ in 0..3 {
                rolling_restart(cluster).await?;
                sleep(TRAFFIC).await;
            }
            Ok(())
        }
    }
}

/// Nothing consumes the backlog before the end, so the checker misses whatever of it is lost.
async fn wiped_witness(cluster: &mut Cluster) -> Result<()> {
    let a = cluster.leader(BACKLOG).await?;
    let (b, c) = (cluster.others(&[a])[0], cluster.others(&[a])[1]);
    cluster.recorder.fault(format_args!("node {c} is cut off"));
    cluster.network.cut(&[c], &[a, b]).await?;
    sleep(TEMPTATION).await;

    cluster.recorder.fault(format_args!("node {a} is cut off instead, and node {b} is wiped"));
    cluster.network.cut(&[a], &[b, c]).await?;
    cluster.wipe(b).await?;
    cluster.network.heal_host(b).await?;
    cluster.network.heal_host(c).await?;
    cluster.start(b)?;
    expect_no_quorum(cluster, &[b, c]).await?;
    outlive(cluster, a).await
}

async fn blank_pair(cluster: &mut Cluster) -> Result<()> {
    cluster.recorder.fault("nodes 1 and 2 start empty, cut off from node 3");
    cluster.node(3).terminate().await?;
    cluster.network.cut(&[3], &[1, 2]).await?;
    cluster.members = [1, 2, 3].into();
    cluster.all().into_iter().try_for_each(|id| cluster.start(id))?;
    expect_no_quorum(cluster, &[1, 2]).await?;
    outlive(cluster, 3).await?;
    for id in [1, 2] {
        let log = std::fs::read_to_string(cluster.node(id).log())?;
        ensure!(log.contains("joined a cluster"), "node {id} did not join");
    }
    Ok(())
}

/// Fails if these nodes take a write, or call themselves ready.
async fn expect_no_quorum(cluster: &mut Cluster, ids: &[Host]) -> Result<()> {
    for &id in ids {
        let sees_both = |page: &String| metric(page, "fila_cluster_nodes_up") == Some(2.0);
        let met = async || get(id, "/metrics").await.filter(sees_both).context("the two never met");
        persist(met).await?;
    }
    sleep(TEMPTATION).await;
    // With auth on they refuse even the connection.
    if let Ok(client) = cluster.builder(ids, Duration::from_secs(2)).connect().await {
        let written = client.admin().set_config("quorum", "found").await;
        ensure!(written.is_err(), "nodes {ids:?} took a write by themselves");
    }
    for &id in ids {
        ensure!(!cluster.node(id).is_ready().await, "node {id} is ready without a quorum");
    }
    Ok(())
}

/// Lets the others catch up with the node that has the data, and then leaves them the only copies.
async fn outlive(cluster: &mut Cluster, holder: Host) -> Result<()> {
    cluster.recorder.fault("none");
    cluster.mend().await?;
    sleep(TRAFFIC).await;
    cluster.recorder.fault(format_args!("node {holder} is wiped"));
    cluster.wipe(holder).await?;
    sleep(TRAFFIC).await;
    Ok(())
}

/// The last broker dies together with the leader of its control plane.
async fn felix_failover(cluster: &mut Cluster) -> Result<()> {
    for broker in BROKERS {
        if Some(&broker) == BROKERS.last() {
            cluster.kill(&[cluster.leader(META).await?]).await?;
        }
        cluster.kill_broker(broker).await?;
        sleep(Duration::from_secs(16)).await;
        cluster.mend().await?;
        sleep(TEMPTATION).await;
    }
    Ok(())
}

async fn failover(cluster: &mut Cluster) -> Result<()> {
    for group in [META, QUEUES[0].name, QUEUES[1].name, META, TOPIC] {
        let leader = cluster.leader(group).await?;
        cluster.recorder.fault(format_args!("node {leader}, which leads {group}, is killed"));
        cluster.kill(&[leader]).await?;
        // Longer than the promise, so that it is not the node's return that keeps it.
        sleep(Duration::from_secs(4)).await;
        cluster.mend().await?;
        sleep(Duration::from_secs(5)).await;
    }
    Ok(())
}
