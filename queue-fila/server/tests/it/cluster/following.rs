//! The SDK taking a queue's traffic to its leader.

use tokio::net::TcpListener;

use super::*;

/// Has the nodes tell clients of `address` for node `id`.
async fn advertising(address: impl Fn(&Cluster, u64) -> String) -> (Cluster, Client, u64) {
    let mut cluster = Cluster::empty();
    for id in 1..=3 {
        let setup = cluster.setup(id, 3).env("FILA_SERVER_ADVERTISE_ADDR", address(&cluster, id));
        cluster.nodes.insert(id, setup.spawn());
    }
    cluster.nodes.values_mut().for_each(Broker::wait_until_ready);
    let client = cluster.client().await;
    client.admin().create_queue(QUEUE, patient()).await.unwrap();
    let follower = cluster.others(leader(&client).await)[0];
    (cluster, client, follower)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_of_one_follower_finds_the_leader_and_outlives_that_follower() {
    let (mut cluster, observer) = Cluster::start(3).await;
    let follower = cluster.others(leader(&observer).await)[0];
    let load = Load::start(&cluster.client_of(follower).await);
    for _ in 0..5 {
        load.flows().await;
    }
    cluster.node(follower).kill();
    load.finish(&observer).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_leaves_a_leader_that_freezes() {
    let (mut cluster, observer) = Cluster::start(3).await;
    let leader = leader(&observer).await;
    let client = cluster.client_of(cluster.others(leader)[0]).await;
    let load = Load::start(&client);
    load.flows().await;
    cluster.node(leader).signal(felix_fila_harness::Signal::STOP);
    load.finish(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_out_of_reach_is_served_through_the_follower() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let (cluster, observer, follower) = advertising(|_, _| address.clone()).await;
    let load = Load::start(&cluster.client_of(follower).await);
    let _dialled = patiently(silent.accept()).await.unwrap();
    load.finish(&observer).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_leads_to_another_broker_is_not_used() {
    let (other, _) = start(patient()).await;
    let (cluster, observer, follower) = advertising(|_, _| other.addr().to_string()).await;
    Load::start(&cluster.client_of(follower).await).finish(&observer).await;
    assert_eq!(summary(&connect(other.addr(), PATIENCE).await).await.depth, 0);
}
