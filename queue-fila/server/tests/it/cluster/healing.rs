//! Members whose files are damaged.

use std::{fs, path::PathBuf};

use super::*;
use crate::storage_support::{self as storage, edit, file_with, files, find, flip, held, named};

/// Three nodes that were killed when each had messages 0 to 39 in its log.
async fn killed() -> Cluster {
    let (mut cluster, client) = Cluster::start(3).await;
    storage::fill(&client, 0..40).await;
    for id in 1..=3 {
        eventually(async || segment_with(&mut cluster, id, 39)).await;
    }
    // Its entry comes behind theirs, and the headers are copied in that order.
    client.admin().set_config("key", "value").await.unwrap();
    for id in 1..=3 {
        cluster.client_of(id).await.admin().get_config("key").await.unwrap();
    }
    cluster.nodes.values_mut().for_each(Broker::kill);
    cluster
}

fn segment_with(cluster: &mut Cluster, id: u64, n: u64) -> Option<PathBuf> {
    file_with(&cluster.node(id).setup().data_dir(), ".log", n)
}

/// Starts these nodes, and requires all the messages of them with nothing set aside.
async fn heal(cluster: &mut Cluster, ids: &[u64]) {
    ids.iter().for_each(|id| cluster.node(*id).respawn());
    for &id in ids {
        cluster.node(id).wait_until_ready();
        assert!(!cluster.node(id).setup().data_dir().join("originals-1").exists());
    }
    assert_eq!(held(cluster.node(ids[0])).await, Vec::from_iter(0..40));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_with_different_damage_heal_each_other_without_the_third() {
    let mut cluster = killed().await;
    flip(&segment_with(&mut cluster, 2, 5).unwrap(), 5);
    flip(&segment_with(&mut cluster, 3, 25).unwrap(), 25);
    heal(&mut cluster, &[2, 3]).await;
    let mut cluster = recover(cluster, 3).await;
    assert_eq!(held(cluster.node(3)).await, Vec::from_iter(0..40));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repair_leaves_a_members_zeroed_tail_to_its_peers() {
    let mut cluster = killed().await;
    edit(&segment_with(&mut cluster, 3, 39).unwrap(), |bytes| {
        let at = find(bytes, 39).unwrap();
        bytes[at..].fill(0);
    });
    let dir = cluster.node(3).setup().data_dir();
    let (before, report) = (files(&dir), cluster.node(3).client(["repair"]).run().success());
    assert!(report.contains("member of a cluster") && files(&dir) == before, "{report}");
    heal(&mut cluster, &[3, 2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_without_a_checkpoint_starts_over_unless_it_was_removed() {
    let mut cluster = killed().await;
    let dir = cluster.node(3).setup().data_dir();
    let lose_checkpoint = || {
        let copies = [named(&dir, "checkpoint.a"), named(&dir, "checkpoint.b")].concat();
        copies.iter().for_each(|copy| edit(copy, |bytes| bytes.fill(0)));
    };
    lose_checkpoint();
    cluster.nodes.values_mut().for_each(Broker::respawn);
    let client = cluster.client().await;
    cluster.node(3).wait_until_ready();
    assert!(dir.join("originals-1").exists());

    cluster.node(3).kill();
    lose_checkpoint();
    client.admin().remove_node(3).await.unwrap();
    cluster.node(3).respawn();
    assert!(!cluster.node(3).wait().success());
    assert!(cluster.node(3).stderr().contains("was removed from its cluster"));

    fs::remove_dir_all(&dir).unwrap();
    cluster.node(3).respawn();
    client.admin().add_node(3, &cluster.peer_addr(3)).await.unwrap();
    all_up(&client, 3).await;
}

/// Kills every node, and makes one a cluster by itself, which shows what its own disk holds.
pub(super) async fn recover(mut cluster: Cluster, id: u64) -> Cluster {
    cluster.nodes.values_mut().for_each(Broker::kill);
    let node = cluster.node(id);
    let recover = felix_fila_harness::Command::new(env!("CARGO_BIN_EXE_fila")).args([
        "cluster",
        "recover",
        "--data-dir",
    ]);
    let report = recover.args([node.setup().data_dir()]).run().success();
    assert!(report.contains("this one had not received is lost"), "{report}");
    node.respawn();
    node.wait_until_ready();
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_refuses_what_a_follower_has_no_memory_for() {
    let (mut cluster, client) = Cluster::start(3).await;
    let follower = cluster.others(leader(&client).await)[0];
    let (limit, size) = crate::memory::LIMIT;
    cluster.node(follower).set_env(limit, size);
    cluster.node(follower).restart();
    all_up(&client, 3).await;
    assert_ne!(leader(&client).await, follower);
    assert!(crate::memory::fill(&client, QUEUE).await > 10_000);
}
