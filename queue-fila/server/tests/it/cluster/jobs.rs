//! Jobs, schedules and cost throttles through a failover.

use felix_fila::fila::{JobState, Throttle};

use super::*;
use crate::costs::{assert_costs_within, costing};
use crate::schedules::{often, when};

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_through_a_follower_outlasts_the_leader() {
    let (mut cluster, client) = Cluster::start(3).await;
    let first = leader(&client).await;
    let follower = cluster.client_of(cluster.others(first)[0]).await;
    let id = follower.enqueue(QUEUE, "0").keep_result(HOUR).await.unwrap().id;
    let job = follower.job(QUEUE, id);
    let waiting = tokio::spawn(async move { job.wait().await });
    let running = follower.lease(QUEUE).wait(HOUR).await.unwrap().remove(0);
    running.progress(0.5, HOUR).await.unwrap();
    cluster.node(first).kill();
    assert_eq!(follower.job(QUEUE, id).get().await.unwrap().progress(), Some(0.5));
    running.complete().result("rows").await.unwrap();
    let ended = patiently(waiting).await.unwrap().unwrap();
    assert_eq!((ended.state(), ended.result()), (JobState::Succeeded, Some("rows".into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_tick_is_doubled_by_a_failover() {
    let (mut cluster, client) = Cluster::start(3).await;
    let schedule = client.admin().schedule(QUEUE, "tick");
    schedule.create(often().catch_up(1000)).await.unwrap();
    let before = when(&schedule, |report| report.runs() >= 3).await.runs();
    cluster.node(leader(&client).await).kill();
    when(&schedule, |report| report.runs() >= before + 10).await;
    let report = schedule.pause().await.unwrap();
    assert_eq!((summary(&client).await.depth, report.missed()), (report.runs(), 0));
    let done = work(client.consume(QUEUE), report.runs() as usize).await;
    let times: std::collections::BTreeSet<_> =
        done.iter().map(|one| one.headers().get("fila:scheduled-at")).collect();
    assert_eq!(times.len(), done.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cost_throttle_holds_across_queues_and_the_loss_of_its_grantor() {
    let (mut cluster, client) = Cluster::start(3).await;
    let window = Duration::from_millis(500);
    for queue in ["a", "b"] {
        let tokens = Throttle::named("tokens").limit(100, window).cost();
        client.admin().create_queue(queue, patient().throttles([tokens])).await.unwrap();
        let messages = [1, 40, 3, 7].into_iter().cycle().take(40).map(costing);
        assert!(client.enqueue_batch(queue, messages).await.iter().all(Result::is_ok));
    }
    let grantor = all_up(&client, 3).await.into_iter().find(|node| node.meta_leader).unwrap().id;
    let mut done = work(client.consume("a"), 8).await;
    cluster.node(grantor).kill();
    let (a, b) = tokio::join!(work(client.consume("a"), 32), work(client.consume("b"), 40));
    done.extend(a.into_iter().chain(b));
    assert_costs_within(&done, 100, window);
}
