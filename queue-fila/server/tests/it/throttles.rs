//! Rate limits, judged by the deliveries' own times.

use std::time::Duration;

use felix_fila::fila::{ConsumeError, Message, NewMessage, QueueSettings, Selector, Throttle};

use crate::sdk_support::*;

#[track_caller]
pub(crate) fn assert_within(messages: &[Message], count: usize, window: Duration) {
    let mut times: Vec<_> = messages.iter().map(Message::delivered_at).collect();
    times.sort();
    assert!(times.len() > count);
    for run in times.windows(count + 1) {
        let span = run[count].duration_since(run[0]).unwrap();
        assert!(span >= window, "{} deliveries within {span:?}", count + 1);
    }
}

#[tokio::test]
async fn no_window_overflows_across_two_queues_passing_consumers_and_a_sigkill() {
    let (short, long) = (Duration::from_millis(50), Duration::from_millis(600));
    let throttle = Throttle::named("api").limit(5, short).limit(20, long);
    let (mut broker, client) = start(QueueSettings::new()).await;
    let set_by_operator = QueueSettings::new().throttles([throttle.clone()]);
    client.admin().create_queue("other", set_by_operator).await.unwrap();
    fill(&client, 100).await;
    assert!(client.enqueue_batch("other", ["0"; 100]).await.iter().all(Result::is_ok));

    let mut done = Vec::new();
    for round in 0..8 {
        let consume = client.consume(QUEUE).throttle(throttle.clone());
        let (ours, theirs) = tokio::join!(work(consume, 5), work(client.consume("other"), 5));
        done.extend(ours.into_iter().chain(theirs));
        if round == 3 {
            broker.restart();
        }
    }
    assert_within(&done, 5, short);
    assert_within(&done, 20, long);
    assert!(done.iter().all(|one| one.attempt() == 1));
}

#[tokio::test]
async fn a_throttle_with_room_costs_a_job_no_further_sync() {
    let throttle = Throttle::named("t").limit(10_000, Duration::from_secs(1));
    let (broker, client) = start(QueueSettings::new().throttles([throttle])).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let syncs = || broker.metric("fila_storage_fsync_latency_seconds_count").unwrap();
    let before = syncs();
    for _ in 0..100 {
        client.enqueue(QUEUE, "job").await.unwrap();
        next(&mut consumer).await.ack().await.unwrap();
    }
    // Two for each job, and a few for the bound on the tokens' lease.
    assert!((200.0..220.0).contains(&(syncs() - before)), "{} syncs", syncs() - before);
}

#[tokio::test]
async fn a_declaration_and_its_long_window_outlast_its_consumer_and_a_sigkill() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    fill(&client, 10).await;
    work(client.consume(QUEUE).throttle(Throttle::named("t").limit(5, HOUR)), 3).await;
    broker.restart();

    work(client.consume(QUEUE), 2).await;
    let _consumer = client.consume(QUEUE).await.unwrap();
    wait_for_holds(&client, &["throttle: 5"]).await;
    let report = client.admin().inspect_throttle("t").await.unwrap();
    assert_eq!((report.active_buckets, report.buckets_at_limit, report.waiting), (1, 1, 5));
}

#[tokio::test]
async fn a_full_bucket_holds_no_other_before_or_after_a_sigkill() {
    let hook = "function on_enqueue(msg) return { attributes = { zone = msg.headers.to } } end";
    for by in [Selector::header("to"), Selector::attribute("zone")] {
        let settings = QueueSettings::new().on_enqueue(hook).lua_timeout(Duration::from_secs(5));
        let (mut broker, client) = start(settings).await;
        let to = |zone| NewMessage::new(zone).fairness_key("acme").header("to", zone);
        let send = async |zones: Vec<&'static str>| {
            let results = client.enqueue_batch(QUEUE, zones.into_iter().map(to)).await;
            assert!(results.iter().all(Result::is_ok));
        };
        send([vec!["eu"; 1000], vec!["us"]].concat()).await;
        let throttle = Throttle::named("t").limit(2, HOUR).by(by);
        let done = work(client.consume(QUEUE).prefetch(1).throttle(throttle), 3).await;
        assert!(done.iter().map(Message::payload).eq(["eu", "eu", "us"]));

        send(vec!["us", "us", "asia"]).await;
        broker.restart();
        let done = work(client.consume(QUEUE).prefetch(1), 2).await;
        assert!(done.iter().map(Message::payload).eq(["us", "asia"]));
        let _consumer = client.consume(QUEUE).await.unwrap();
        wait_for_holds(&client, &["throttle: 999"]).await;
    }
}

#[tokio::test]
async fn messages_without_the_key_share_a_bucket_or_go_free() {
    let shared = Throttle::named("t").limit(1, HOUR).by(Selector::Key);
    let (_broker, client) = start(QueueSettings::new().throttles([shared.clone()])).await;
    fill(&client, 4).await;
    let _consumer = client.consume(QUEUE).await.unwrap();
    wait_for_holds(&client, &["throttle: 3"]).await;

    let free = QueueSettings::new().throttles([shared.skip_missing()]);
    client.admin().update_queue(QUEUE, free).await.unwrap();
    wait_for_counts(&client, 0, 4).await;
}

#[tokio::test]
async fn all_limits_under_a_name_apply_and_another_key_is_refused() {
    let named = |count| Throttle::named("t").limit(count, HOUR);
    let (_broker, client) = start(QueueSettings::new().throttles([named(2)])).await;
    fill(&client, 9).await;
    let _generous = client.consume(QUEUE).throttle(named(100)).await.unwrap();
    wait_for_holds(&client, &["throttle: 7"]).await;

    client.admin().create_queue("other", QueueSettings::new()).await.unwrap();
    let keyed = client.consume("other").throttle(named(2).by(Selector::Key)).await;
    assert!(matches!(keyed, Err(ConsumeError::ThrottleConflict(_))), "{keyed:?}");
}

#[tokio::test]
async fn a_declaration_ends_some_time_after_its_last_consumer() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 1).await;
    let began = std::time::Instant::now();
    let throttle = Throttle::named("t").limit(1, Duration::from_millis(10));
    work(client.consume(QUEUE).throttle(throttle), 1).await;
    eventually(async || client.admin().inspect_throttle("t").await.err()).await;
    assert!(began.elapsed() >= Duration::from_secs(5));
}
