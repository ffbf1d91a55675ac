//! What clients can do through any node.

use felix_fila::fila::{Admin, Throttle};
use felix_fila_tls::testing::Authority;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn any_node_takes_any_call_and_sees_the_last_write() {
    let (cluster, _) = Cluster::start(3).await;
    let clients =
        [cluster.client_of(1).await, cluster.client_of(2).await, cluster.client_of(3).await];
    let script = "function on_enqueue(msg) return { fairness_key = fila.get('tenant') } end";
    clients[0].admin().update_queue(QUEUE, QueueSettings::new().on_enqueue(script)).await.unwrap();
    for round in 0..9 {
        let [a, b, c] = [0, 1, 2].map(|n| &clients[(round + n) % 3]);
        let tenant = round.to_string();
        a.admin().set_config("tenant", &tenant).await.unwrap();
        b.enqueue(QUEUE, "0").await.unwrap();
        assert_eq!(c.admin().get_config("tenant").await.unwrap(), Some(tenant.clone()));
        assert_eq!(summary(a).await.depth, 1);
        let mut consumer = c.consume(QUEUE).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.fairness_key(), Some(tenant.as_str()));
        delivery.ack().await.unwrap();
        consumer.close().await.unwrap();
    }
    clients[1].admin().delete_queue(QUEUE).await.unwrap();
    assert!(
        clients[2].enqueue(QUEUE, "0").await.unwrap_err().to_string().contains("does not exist")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttle_holds_across_queues_nodes_and_the_loss_of_its_grantor() {
    let (mut cluster, client) = Cluster::start(3).await;
    let window = Duration::from_millis(300);
    client.admin().create_queue("other", patient()).await.unwrap();
    let (sender, mut times) = tokio::sync::mpsc::unbounded_channel();
    for queue in [QUEUE, "other"] {
        assert!(client.enqueue_batch(queue, ["x"; 40]).await.iter().all(Result::is_ok));
        let consume =
            client.consume(queue).prefetch(4).throttle(Throttle::named("t").limit(8, window));
        let (mut consumer, sender) = (consume.await.unwrap(), sender.clone());
        tokio::spawn(async move {
            while let Some(Ok(delivery)) = consumer.next().await {
                _ = sender.send(delivery.delivered_at());
                _ = delivery.ack().await;
            }
        });
    }
    let mut seen = Vec::new();
    while seen.len() < 80 {
        seen.push(patiently(times.recv()).await.unwrap());
        if seen.len() == 24 {
            let nodes =
                status_when(&client, |nodes| nodes.iter().any(|node| node.meta_leader)).await;
            cluster.node(nodes.iter().find(|node| node.meta_leader).unwrap().id).kill();
        }
    }
    seen.sort_unstable();
    assert!(seen.windows(9).all(|run| run[8].duration_since(run[0]).unwrap() >= window));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_through_a_follower_founds_a_new_cluster() {
    let (mut old, client) = Cluster::start(3).await;
    fill(&client, 300).await;
    let follower = old.others(leader(&client).await)[0];
    let file = old.node(follower).setup().dir().join("backup");
    old.node(follower).client(["backup"]).args([&file]).run().success();

    let mut new = Cluster::empty();
    let restored = new.setup(2, 3);
    let restore = felix_fila_harness::Command::new(env!("CARGO_BIN_EXE_fila"))
        .args(["restore"])
        .args([&file]);
    restore.args(["--data-dir"]).args([restored.data_dir()]).run().success();
    new.nodes.extend([
        (1, new.setup(1, 3).spawn()),
        (2, restored.spawn()),
        (3, new.setup(3, 3).spawn()),
    ]);
    let client = new.client().await;
    status_when(&client, |nodes| {
        nodes.iter().all(|node| node.state == NodeState::Up && node.queues_kept == 1)
    })
    .await;
    new.node(2).kill();
    assert_eq!(drain(&client).await, first_attempts(0..300));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_waits_for_the_election_of_a_queue_or_the_meta_group() {
    for meta_leader in [false, true] {
        let (mut cluster, client) = Cluster::start(3).await;
        fill(&client, 300).await;
        for queue in ["second", "third"] {
            client.admin().create_queue(queue, patient()).await.unwrap();
        }
        let nodes = status_when(&client, |nodes| {
            nodes.iter().all(|node| node.queues_led == 1)
                && nodes.iter().any(|node| node.meta_leader)
        })
        .await;
        let lost = nodes.iter().find(|node| node.meta_leader == meta_leader).unwrap().id;
        cluster.node(lost).kill();

        // One of the two wins the queue, and the other fetches it from that one.
        let dir = tempfile::tempdir().unwrap();
        let backups = cluster.others(lost).into_iter().map(|id| {
            let file = dir.path().join(id.to_string());
            (cluster.nodes[&id].client(["backup"]).args([&file]).spawn(), file)
        });
        for (backup, file) in backups.collect::<Vec<_>>() {
            backup.finish().success();
            let restored = file.with_extension("restored");
            let totals = fila_server::restore(std::fs::File::open(file).unwrap(), &restored);
            let totals = totals.unwrap();
            assert_eq!((totals.queues, totals.messages), (3, 300));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_show_each_other_certificates_and_share_their_keys() {
    const ROOT: &str = "a-bootstrap-key-that-is-long-enough";
    let (mut cluster, dir) = (Cluster::empty(), tempfile::tempdir().unwrap());
    let (ours, theirs) = (Authority::new(dir.path(), "ours"), Authority::new(dir.path(), "theirs"));
    for id in 1..=4 {
        let issuer = if id == 4 { &theirs } else { &ours };
        let issued = issuer.issue(&format!("node{id}"), &[&format!("{}.{id}", cluster.net)]);
        let node = cluster.setup(id, id.max(3)).env("FILA_CLUSTER_CA_FILE", &ours.ca);
        let node = node
            .env("FILA_CLUSTER_CERT_FILE", issued.cert)
            .env("FILA_CLUSTER_KEY_FILE", issued.key);
        cluster.nodes.insert(
            id,
            node.env("FILA_AUTH_ENABLED", "true").env("FILA_AUTH_BOOTSTRAP_APIKEY", ROOT).spawn(),
        );
    }
    (1..=3).for_each(|id| cluster.node(id).wait_until_ready());
    let fila = |id: u64, key: &str, line: &str| {
        cluster.nodes[&id].client(line.split(' ')).env("FILA_API_KEY", key)
    };
    fila(1, ROOT, "queue create jobs").run().success();
    let key = fila(1, ROOT, "auth create worker --grant consume:jobs --json").run().success();
    let key: serde_json::Value = serde_json::from_str(&key).unwrap();
    let (id, secret) = (key["id"].as_str().unwrap(), key["secret"].as_str().unwrap());

    let consumers = [1, 2, 3].map(|node| fila(node, secret, "consume jobs").spawn());
    felix_fila_harness::wait_until("three consumers", || {
        fila(2, ROOT, "queue inspect jobs --json").run().success().contains("\"consumers\":3")
    });
    fila(3, ROOT, &format!("auth revoke {id}")).run().success();
    for (node, consumer) in (1..).zip(consumers) {
        assert!(consumer.finish().failure().contains("revoked"));
        fila(node, secret, "consume jobs --idle 1s").run().failure();
    }
    let error = fila(1, ROOT, &format!("cluster add 4={}", cluster.peer_addr(4))).run().failure();
    assert!(error.contains("certificate"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_moves_on_from_a_node_that_has_no_quorum() {
    let (cluster, _) = Cluster::start(1).await;
    let _waiting = cluster
        .setup(3, 3)
        .env("FILA_CLUSTER_PEERS", format!("2={},3={}", cluster.peer_addr(2), cluster.peer_addr(3)))
        .spawn();
    cluster.client_of(3).await;
    let addrs = format!("{},{}", cluster.addr(3), cluster.addr(1));
    let client = Client::builder().addr(addrs).timeout(PATIENCE).connect().await.unwrap();
    client.enqueue(QUEUE, "0").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resent_write_does_not_undo_a_later_one() {
    let (broker, other) = start(patient()).await;
    let other = other.admin();
    let write = async |admin: &Admin, kind, first: bool| match kind {
        0 => admin.set_config("key", &first.to_string()).await,
        1 => admin.update_queue(QUEUE, patient().quantum(if first { 7 } else { 8 })).await,
        2 if first => admin.pause(QUEUE).await,
        2 => admin.resume(QUEUE).await,
        _ if first => admin.resume_key(QUEUE, "key").await,
        _ => admin.pause_key(QUEUE, "key").await,
    };
    let shows_first = async |kind| {
        let queue = other.inspect_queue(QUEUE).await.unwrap();
        let config = other.get_config("key").await.unwrap().as_deref() == Some("true");
        [
            config,
            queue.settings.quantum == Some(7),
            queue.summary.paused,
            queue.paused_keys.is_empty(),
        ][kind]
    };
    for kind in 0..4 {
        write(&other, kind, false).await.unwrap();
        let (proxy, addr) = Proxy::start(&broker).await;
        let admin = connect(addr, PATIENCE).await.admin();
        proxy.deaf.store(true, SeqCst);
        let (first, ()) = tokio::join!(write(&admin, kind, true), async {
            eventually(async || shows_first(kind).await.then_some(())).await;
            write(&other, kind, false).await.unwrap();
            proxy.cut();
        });
        first.unwrap();
        assert!(!shows_first(kind).await, "write {kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_show_nodes_and_leaders_going() {
    let (mut cluster, client) = Cluster::start(3).await;
    let shows = async |node: &Broker, levels: &[(&str, f64)]| {
        let level = |name| node.metric(&format!("fila_cluster_{name}"));
        eventually(async || levels.iter().all(|(name, is)| level(name) == Some(*is)).then_some(()))
            .await;
    };
    let first = leader(&client).await;
    let whole = [("queues_led", 1.0), ("queues_underreplicated", 0.0), ("replication_lag", 0.0)];
    shows(cluster.node(first), &whole).await;
    shows(cluster.node(first), &[("nodes_up", 3.0), ("has_leader", 1.0)]).await;

    cluster.node(first).kill();
    client.enqueue(QUEUE, "0").await.unwrap();
    let second = leader(&client).await;
    let short = [("nodes", 3.0), ("nodes_up", 2.0), ("queues_underreplicated", 1.0)];
    shows(cluster.node(second), &short).await;
    shows(cluster.node(second), &[("queues_leaderless", 0.0)]).await;
    for name in ["fila_cluster_leader_changes_total", "fila_cluster_replication_lag"] {
        assert!(cluster.node(second).metric(name) >= Some(1.0), "{name}");
    }

    cluster.node(second).kill();
    let lost = [("has_leader", 0.0), ("meta_leader", 0.0), ("queues_leaderless", 1.0)];
    shows(cluster.node(6 - first - second), &lost).await;
}
