//! Nodes that die, stop or lose each other, as the SDK and an operator see it. The simulation has
//! the faults that only the nodes see.

use felix_fila::fila::EnqueueError;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn killing_each_leader_in_turn_loses_and_doubles_nothing() {
    let (mut cluster, client) = Cluster::start(3).await;
    let load = Load::start(&client);
    for _ in 0..3 {
        load.flows().await;
        let leader = leader(&client).await;
        cluster.node(leader).kill();
        load.flows().await;
        cluster.node(leader).respawn();
        all_up(&client, 3).await;
    }
    load.finish(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_fails_no_call_and_hands_the_lead_over() {
    let (mut cluster, client) = Cluster::start(3).await;
    let (load, admin) = (Load::start(&client), client.admin());
    let calls = tokio::spawn(async move {
        loop {
            admin.set_config("key", "value").await.unwrap();
            admin.inspect_queue(QUEUE).await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    for id in 1..=3 {
        load.flows().await;
        assert!(cluster.node(id).terminate().success());
        assert!(!cluster.node(id).stderr().contains("not every group has a new leader"));
        cluster.node(id).respawn();
        cluster.node(id).wait_until_ready();
    }
    calls.abort();
    assert!(calls.await.unwrap_err().is_cancelled(), "an admin call failed");
    load.finish(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handover_waits_for_calls_that_cannot_be_repeated() {
    let (mut cluster, client) = Cluster::start(3).await;
    let (mut calls, done) = (tokio::task::JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    // Each purge looks through all of these, so that one is always under way.
    fill(&client, 20_000).await;
    for _ in 0..4 {
        let (admin, done) = (client.admin(), done.clone());
        calls.spawn(async move {
            loop {
                assert_eq!(admin.purge(QUEUE).key("absent").await, Ok(0));
                done.fetch_add(1, SeqCst);
            }
        });
    }
    let admin = client.admin();
    calls.spawn(async move {
        loop {
            admin.create_queue("brief", patient()).await.unwrap();
            admin.delete_queue("brief").await.unwrap();
        }
    });
    for id in 1..=3 {
        assert!(cluster.node(id).terminate().success());
        assert!(!cluster.node(id).stderr().contains("not every group has a new leader"));
        cluster.node(id).respawn();
        cluster.node(id).wait_until_ready();
        let target = done.load(SeqCst) + 20;
        eventually(async || {
            assert!(calls.try_join_next().is_none(), "a call failed");
            (done.load(SeqCst) >= target).then_some(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_quorum_calls_fail_and_say_so() {
    let (mut cluster, client) = Cluster::start(3).await;
    let leader = leader(&client).await;
    let alone = cluster.impatient_client_of(leader).await;
    cluster.others(leader).into_iter().for_each(|id| cluster.node(id).kill());
    status_when(&alone, |nodes| nodes.iter().all(|node| node.queues_led == 0 && !node.meta_leader))
        .await;
    let error = alone.enqueue(QUEUE, "0").await.unwrap_err();
    assert!(
        matches!(&error, EnqueueError::Unavailable(why) if why.contains("quorum")),
        "{error:?}"
    );
    assert!(alone.admin().get_config("key").await.unwrap_err().to_string().contains("quorum"));
    eventually(async || (cluster.node(leader).get("/ready").0 == 503).then_some(())).await;
}

/// Carries connections to `target` from the address that it gives, until its task is aborted.
async fn relay_to(target: String) -> (String, JoinHandle<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap().to_string();
    let task = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let far = tokio::net::TcpStream::connect(target.clone());
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut near, &mut far.await?).await
            });
        }
    });
    (addr, task)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_cut_off_from_the_meta_leader_shows_no_old_settings_and_hands_over() {
    let (mut cluster, mut relays) = (Cluster::empty(), Vec::new());
    cluster.nodes.insert(2, cluster.setup(2, 3).spawn());
    for (id, other) in [(1, 3), (3, 1)] {
        let (addr, relay) = relay_to(cluster.peer_addr(other)).await;
        let peers = cluster.peers(3).replace(&cluster.peer_addr(other), &addr);
        cluster.nodes.insert(id, cluster.setup(id, 3).env("FILA_CLUSTER_PEERS", peers).spawn());
        relays.push(relay);
    }
    let client = cluster.client_of(2).await;
    all_up(&client, 3).await;
    let (admin, queues) = (client.admin(), ["a", "b", "c"]);
    for queue in queues {
        admin.create_queue(queue, patient()).await.unwrap();
    }
    let nodes = status_when(&client, |nodes| nodes.iter().all(|node| node.queues_led == 1)).await;
    assert!(nodes[0].meta_leader, "the founder leads the meta group");

    relays.iter().for_each(JoinHandle::abort);
    for queue in queues.into_iter().rev() {
        admin.update_queue(queue, patient().quantum(7)).await.unwrap();
        assert_eq!(admin.inspect_queue(queue).await.unwrap().settings.quantum, Some(7));
    }
    status_when(&client, |nodes| nodes[2].queues_led == 0).await;
}
