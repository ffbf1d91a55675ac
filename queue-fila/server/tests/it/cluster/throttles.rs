//! Throttles on a cluster whose links are slow or cut.

use super::*;
use crate::throttles::assert_within;
use felix_fila::fila::Throttle;

/// Three nodes that reach each other through proxies, by the ids of the two ends.
async fn linked(one_way: Duration) -> (Cluster, BTreeMap<(u64, u64), Arc<Proxy>>, Client) {
    let (mut cluster, mut links) = (Cluster::empty(), BTreeMap::new());
    for from in 1..=3 {
        let mut peers = vec![format!("{from}={}", cluster.peer_addr(from))];
        for to in (1..=3).filter(|to| *to != from) {
            let (link, addr) = Proxy::to(cluster.peer_addr(to).parse().unwrap(), one_way).await;
            links.insert((from, to), link);
            peers.push(format!("{to}={addr}"));
        }
        let node = cluster.setup(from, 3).env("FILA_CLUSTER_PEERS", peers.join(",")).spawn();
        cluster.nodes.insert(from, node);
    }
    let client = cluster.client().await;
    all_up(&client, 3).await;
    (cluster, links, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn with_nodes_further_apart_than_the_shortest_lease_it_delivers_and_keeps_its_limit() {
    let (_cluster, _links, client) = linked(Duration::from_millis(15)).await;
    let window = Duration::from_millis(500);
    let run = async |queue: &str| {
        let throttled = patient().throttles([Throttle::named(queue).limit(10, window)]);
        client.admin().create_queue(queue, throttled).await.unwrap();
        assert!(client.enqueue_batch(queue, ["0"; 60]).await.iter().all(Result::is_ok));
        let mut done = work(client.consume(queue), 30).await;
        // These do not wait for a message.
        eventually(async || {
            let leased = client.lease(queue).max(10).await.unwrap();
            done.extend(leased.into_iter().map(|one| one.into_parts().0));
            (done.len() == 60).then_some(())
        })
        .await;
        assert_within(&done, 10, window);
        let lease = client.admin().inspect_throttle(queue).await.unwrap().lease;
        assert!(lease > Duration::from_millis(30), "{lease:?}");
    };
    tokio::join!(run("a"), run("b"), run("c"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttle_is_in_force_once_confirmed_even_if_its_queues_leader_was_cut_off() {
    let (cluster, links, client) = linked(Duration::ZERO).await;
    // Leaders are spread, so at most one of two queues is led beside the meta group.
    let (mut found, mut before) = (None, all_up(&client, 3).await);
    for (count, queue) in (1..).zip(["a", "b"]) {
        client.admin().create_queue(queue, patient()).await.unwrap();
        let is_led =
            |nodes: &[NodeReport]| nodes.iter().map(|one| one.queues_led).sum::<u64>() == count;
        let after = status_when(&client, is_led).await;
        let (leader, _) =
            after.iter().zip(&before).find(|(new, old)| new.queues_led > old.queues_led).unwrap();
        let meta = after.iter().find(|node| node.meta_leader).unwrap();
        found = found.or((meta.id != leader.id).then_some((queue, meta.id, leader.id)));
        before = after;
    }
    let (queue, meta, leader) = found.unwrap();
    assert!(client.enqueue_batch(queue, ["0"; 50]).await.iter().all(Result::is_ok));
    let (at_meta, at_leader) =
        (cluster.impatient_client_of(meta).await, cluster.client_of(leader).await);
    let cut = |down| {
        for link in [&links[&(meta, leader)], &links[&(leader, meta)]] {
            link.down.store(down, SeqCst);
            link.cut();
        }
    };
    let throttled = QueueSettings::new().throttles([Throttle::named("api").limit(5, HOUR)]);
    cut(true);
    if at_meta.admin().update_queue(queue, throttled.clone()).await.is_err() {
        cut(false);
        client.admin().update_queue(queue, throttled).await.unwrap();
    }
    assert!(at_leader.lease(queue).max(50).await.unwrap().len() <= 5);
}
