//! Felix's control plane on several nodes.

use felix_fila_wire::control_plane::SYNC_PATH;

use super::*;
use crate::control_plane::{HOUR_MS, members, post, report};

#[tokio::test(flavor = "multi_thread")]
async fn any_node_takes_a_report_and_the_brokers_outlast_the_meta_leader() {
    let (mut cluster, client) = Cluster::start(3).await;
    let view = async |node: &Broker, id: &str| {
        let report = report(id, 1, HOUR_MS);
        let answer = async || Some(post(node, SYNC_PATH, None, &report)).filter(|a| a.0 == 200);
        eventually(answer).await.1["view"].take()
    };
    for (id, node) in &cluster.nodes {
        assert_eq!(members(&view(node, &format!("b{id}:1")).await).0, *id);
    }
    for id in 1..=3 {
        let admin = cluster.client_of(id).await.admin();
        view(&cluster.nodes[&id], "b1:1").await;
        assert_eq!(admin.felix_brokers().await.unwrap()[0].load.as_ref().unwrap().connections, 7);
    }

    let before = view(&cluster.nodes[&1], "b1:1").await;
    let nodes = status_when(&client, |nodes| nodes.iter().any(|node| node.meta_leader)).await;
    let leader = nodes.iter().find(|node| node.meta_leader).unwrap().id;
    cluster.node(leader).kill();
    let after = view(&cluster.nodes[&cluster.others(leader)[0]], "b1:1").await;
    assert_eq!(members(&after), (3, vec!["b1:1", "b2:1", "b3:1"]));
    assert_eq!(after["id"]["cluster"], before["id"]["cluster"]);
    assert!(after["id"]["version"].as_u64() >= before["id"]["version"].as_u64());
}
