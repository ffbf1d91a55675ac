//! Sharing and pacing by cost, priorities, and backing off.

use std::time::Duration;

use felix_fila::fila::{
    EnqueueError, Job, JobError, Message, NewMessage, QueueSettings, Selector, ShareBy, Throttle,
};

use crate::jobs::add;
use crate::sdk_support::*;

/// A message whose payload is its cost.
pub(crate) fn costing(cost: u32) -> NewMessage {
    NewMessage::new(cost.to_string()).cost(cost)
}

#[track_caller]
pub(crate) fn assert_costs_within(messages: &[Message], limit: usize, window: Duration) {
    for first in messages.iter().map(Message::delivered_at) {
        // The times are cut to milliseconds.
        let span = first..first + window - Duration::from_millis(1);
        let within = messages.iter().filter(|one| span.contains(&one.delivered_at()));
        let used: usize = within.map(|one| number(one.payload())).sum();
        assert!(used <= limit, "{used} in the window from {first:?}");
    }
}

#[tokio::test]
async fn keys_share_costs_and_a_priority_takes_nothing_from_another_key() {
    let (_broker, client) = start(QueueSettings::new().share_by(ShareBy::Cost)).await;
    let dear = (0..50).map(|_| costing(10).fairness_key("dear").priority(9));
    let cheap = (0..500).map(|_| costing(1).fairness_key("cheap"));
    let urgent = costing(2).fairness_key("cheap").priority(1);
    let results = client.enqueue_batch(QUEUE, dear.chain(cheap).chain([urgent])).await;
    assert!(results.iter().all(Result::is_ok));
    let done = work(client.consume(QUEUE).prefetch(4), 220).await;
    let of = |key| done.iter().filter(move |one| one.fairness_key() == Some(key));
    assert!((19..=22).contains(&of("dear").count()), "{}", of("dear").count());
    assert_eq!(of("cheap").next().unwrap().payload(), "2");
}

#[tokio::test]
async fn a_true_cost_is_charged_and_what_can_never_fit_is_refused() {
    let tokens = Throttle::named("tokens").limit(100, HOUR).cost();
    let (_broker, client) = start(QueueSettings::new().throttles([tokens])).await;
    let refused = client.enqueue(QUEUE, "").cost(101).await;
    assert!(
        matches!(&refused, Err(EnqueueError::Invalid(why)) if why.contains("tokens")),
        "{refused:?}"
    );
    for cost in [80, 60, 10] {
        add(&client, costing(cost)).await;
    }
    let mut consumer = client.consume(QUEUE).prefetch(1).await.unwrap();
    next(&mut consumer).await.complete().cost(20).await.unwrap();
    let second = next(&mut consumer).await;
    assert_eq!(second.payload(), "60");
    second.complete().cost(75).await.unwrap();
    wait_for_holds(&client, &["throttle: 1"]).await;
}

#[tokio::test]
async fn what_a_consumers_throttle_can_never_fit_waits_and_is_explained() {
    let (_broker, client) = start(QueueSettings::new()).await;
    add(&client, costing(11).fairness_key("a")).await;
    let tokens = Throttle::named("tokens").limit(10, HOUR).cost();
    let mut consumer = client.consume(QUEUE).throttle(tokens).await.unwrap();
    add(&client, costing(10).fairness_key("b")).await;
    assert_eq!(next(&mut consumer).await.payload(), "10");
    wait_for_holds(&client, &["too_costly: 1"]).await;
}

#[tokio::test]
async fn backing_off_holds_a_key_or_a_bucket_across_a_restart_at_no_attempts_cost() {
    let api =
        Throttle::named("api").limit(1000, Duration::from_secs(1)).by(Selector::header("host"));
    let (mut broker, client) = start(QueueSettings::new().throttles([api]).max_attempts(1)).await;
    let message = |key: &str, host: &str| {
        NewMessage::new(host.to_owned()).fairness_key(key).header("host", host)
    };
    let held = [add(&client, message("a", "x")).await, add(&client, message("b", "y")).await];
    let worker = client.worker(QUEUE).limit(2).run(|job: Job| async move {
        Err(match job.payload() == "x" {
            true => JobError::hold_key(HOUR, "HTTP 429"),
            false => JobError::hold_throttle("api", HOUR, "HTTP 429"),
        })
    });
    assert_eq!(patiently(worker).await.unwrap().nacked, 2);
    broker.kill();
    broker.restart();
    for (key, host) in [("a", "z"), ("c", "y"), ("c", "x")] {
        add(&client, message(key, host)).await;
    }
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let free = next(&mut consumer).await;
    assert_eq!((free.fairness_key(), &free.payload()[..]), (Some("c"), &b"x"[..]));
    wait_for_holds(&client, &["key_held: 2", "throttle: 2"]).await;
    for job in held {
        assert_eq!(job.get().await.unwrap().attempt(), 0);
    }
}
