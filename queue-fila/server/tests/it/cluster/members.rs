//! Founding a cluster, and changing who is in it.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn two_blank_nodes_wait_for_the_one_with_the_data_which_grows_into_a_cluster() {
    let mut cluster = Cluster::empty();
    let mut single = cluster
        .setup(3, 3)
        .env("FILA_CLUSTER_NODE_ID", "1")
        .env("FILA_CLUSTER_LISTEN_ADDR", "")
        .env("FILA_CLUSTER_PEERS", "")
        .start();
    let client = cluster.client_of(3).await;
    client.admin().create_queue(QUEUE, patient()).await.unwrap();
    fill(&client, 300).await;
    assert!(single.terminate().success());

    for id in [1, 2] {
        cluster.nodes.insert(id, cluster.setup(id, 3).spawn());
    }
    let blank = cluster.impatient_client_of(1).await;
    status_when(&blank, |nodes| nodes[1].state == NodeState::CatchingUp).await;
    assert!(blank.admin().create_queue("other", patient()).await.is_err());

    single.set_env("FILA_CLUSTER_NODE_ID", "3");
    single.set_env("FILA_CLUSTER_LISTEN_ADDR", cluster.peer_addr(3));
    single.set_env("FILA_CLUSTER_PEERS", cluster.peers(3));
    single.respawn();
    let client = cluster.client_of(1).await;
    status_when(&client, |nodes| {
        nodes.iter().all(|node| node.state == NodeState::Up && node.queues_kept == 1)
    })
    .await;
    single.kill();
    assert_eq!(drain(&client).await, first_attempts(0..300));
    assert!(cluster.nodes.values().all(|node| !node.stderr().contains("founded a cluster")));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_can_be_replaced_under_load() {
    let (mut cluster, _) = Cluster::start(3).await;
    for id in 4..=5 {
        cluster.nodes.insert(id, cluster.setup(id, id).spawn());
    }
    let client = cluster.client().await;
    let load = Load::start(&client);
    for (new, old) in [(4, 1), (5, 2)] {
        load.flows().await;
        let through = cluster.node(3).client(["cluster", "add"]);
        through.args([format!("{new}={}", cluster.peer_addr(new))]).run().success();
        if old == 2 {
            cluster.node(old).kill();
        }
        cluster.node(3).client(["cluster", "remove", &old.to_string()]).run().success();
    }
    assert!(
        !cluster.node(1).wait().success()
            && cluster.node(1).stderr().contains("was removed from its cluster")
    );
    let nodes = all_up(&client, 3).await;
    assert!(nodes.iter().map(|node| (node.id, node.queues_kept)).eq([(3, 1), (4, 1), (5, 1)]));
    cluster.node(3).kill();
    load.finish(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_added_node_takes_its_share_of_the_queues_and_can_give_it_back() {
    let (mut cluster, client) = Cluster::start(3).await;
    for n in 1..8 {
        client.admin().create_queue(&format!("q{n}"), patient()).await.unwrap();
        client.enqueue(&format!("q{n}"), "x").await.unwrap();
    }
    let load = Load::start(&client);
    cluster.nodes.insert(4, cluster.setup(4, 4).spawn());
    client.admin().add_node(4, &cluster.peer_addr(4)).await.unwrap();
    status_when(&client, |nodes| {
        nodes.iter().all(|node| node.queues_kept == 6 && (1..=3).contains(&node.queues_led))
    })
    .await;
    let deleted = |node: &Broker| node.stderr().matches("deleted its copy").count();
    eventually(async || (1..=3).all(|id| deleted(&cluster.nodes[&id]) == 2).then_some(())).await;

    client.admin().remove_node(4).await.unwrap();
    assert!(all_up(&client, 3).await.iter().all(|node| node.queues_kept == 8));
    cluster.node(1).kill();
    load.finish(&client).await;
    let queues = client.admin().list_queues().await.unwrap();
    assert_eq!(queues.iter().map(|queue| queue.depth).sum::<u64>(), 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_of_another_cluster_is_refused() {
    let (mut cluster, client) = Cluster::start(1).await;
    let foreign = cluster
        .setup(2, 2)
        .env("FILA_CLUSTER_PEERS", format!("2={}", cluster.peer_addr(2)))
        .start();
    let error = client.admin().add_node(2, &cluster.peer_addr(2)).await.unwrap_err().to_string();
    assert!(error.contains("belongs to another cluster"), "{error}");
    all_up(&client, 1).await;
    assert!(foreign.client(["queue", "inspect", QUEUE]).run().failure().contains("does not exist"));
    assert!(
        cluster.node(1).client(["cluster", "remove", "1"]).run().failure().contains("no quorum")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn five_nodes_keep_three_copies_and_spread_their_leaders() {
    let (_cluster, client) = Cluster::start(5).await;
    all_up(&client, 5).await;
    for n in 1..10 {
        client.admin().create_queue(&format!("q{n}"), patient()).await.unwrap();
    }
    status_when(&client, |nodes| {
        nodes.iter().all(|node| node.queues_kept == 6 && (1..=3).contains(&node.queues_led))
    })
    .await;
    for n in 1..10 {
        client.enqueue(&format!("q{n}"), "x").await.unwrap();
    }
    assert_eq!(
        client.admin().list_queues().await.unwrap().iter().map(|queue| queue.depth).sum::<u64>(),
        9
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_number_of_copies_is_a_setting() {
    let mut cluster = Cluster::empty();
    for id in 1..=2 {
        cluster.nodes.insert(id, cluster.setup(id, 2).env("FILA_CLUSTER_REPLICAS", "1").spawn());
    }
    let client = cluster.client().await;
    client.admin().create_queue(QUEUE, patient()).await.unwrap();
    assert_eq!(all_up(&client, 2).await.iter().map(|node| node.queues_kept).sum::<u64>(), 1);
}

#[test]
fn settings_that_cannot_make_a_cluster_name_the_key() {
    let cluster = Cluster::empty();
    for (name, value, why) in [
        ("NODE_ID", "9", "cluster.peers must have this node"),
        ("LISTEN_ADDR", "", "needs cluster.listen_addr"),
        ("LISTEN_ADDR", "0.0.0.0:5557", "nodes need cluster.cert_file"),
        ("PEERS", "1=localhost:1,2=fila-2:5557", "nodes need cluster.cert_file"),
        ("PEERS", "1=localhost:1,1=localhost:2", "given twice"),
        ("PEERS", "localhost:1", "expected ID=HOST:PORT"),
        ("CA_FILE", "ca.pem", "needs cluster.cert_file"),
    ] {
        let error = cluster
            .setup(1, 3)
            .env(format!("FILA_CLUSTER_{name}"), value)
            .args(["--check"])
            .command()
            .run()
            .failure();
        assert!(error.contains(why), "{error}");
    }
}
