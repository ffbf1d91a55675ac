//! Topics that feed queues.

use std::time::Duration;

use felix_fila::fila::{
    AdminError, Client, OnFull, Origin, PublishError, QueueSettings, Selector, TopicSettings,
};

use crate::sdk_support::{QUEUE, dead_letters, eventually, work};
use crate::storage_support::{default, number, payload, small};
use crate::topic_support::*;

/// Makes the queue `stuck`, which takes ten messages, and binds it.
async fn bind_stuck(client: &Client) {
    client.admin().create_queue("stuck", QueueSettings::new().max_backlog(10)).await.unwrap();
    client.admin().bind(TOPIC, "stuck").await.unwrap();
}

#[tokio::test]
async fn each_queue_gets_its_records_once_and_in_order_through_crashes() {
    let (mut broker, client) = start(small(), TopicSettings::new()).await;
    let admin = client.admin();
    publish(&client, 0..10).await;
    admin.create_queue("some", QueueSettings::new()).await.unwrap();
    assert_eq!(admin.bind(TOPIC, QUEUE).from(Origin::Earliest).await, Ok(1));
    assert_eq!(admin.bind(TOPIC, "some").stream("orders.1").await, Ok(11));
    assert!(matches!(admin.bind(TOPIC, "some").await, Err(AdminError::AlreadyExists(_))));
    for round in 0..4 {
        publish(&client, 10 + round * 200..210 + round * 200).await;
        broker.kill();
        broker.restart();
    }
    caught_up(&client).await;
    assert_eq!(messages(&client, QUEUE).await, Vec::from_iter(0..810));
    assert_eq!(messages(&client, "some").await, Vec::from_iter((10..810).step_by(3)));
    for message in work(client.consume(QUEUE), 4).await {
        let key = format!("k{}", number(message.payload()) % 2);
        assert_eq!(message.fairness_key(), Some(&*key));
    }

    admin.unbind(TOPIC, QUEUE).await.unwrap();
    admin.delete_queue("some").await.unwrap();
    admin.create_queue("some", QueueSettings::new()).await.unwrap();
    assert_eq!(caught_up(&client).await, []);
    publish(&client, 810..820).await;
    admin.bind(TOPIC, QUEUE).from(Origin::Position(819)).await.unwrap();
    caught_up(&client).await;
    assert!(messages(&client, QUEUE).await.ends_with(&[809, 818, 819]));
    assert!(messages(&client, "some").await.is_empty());
}

#[tokio::test]
async fn a_full_queue_holds_up_no_other_and_age_spares_what_it_needs() {
    let settings = TopicSettings::new().retention(Duration::from_millis(1));
    let (broker, client) = start(default(), settings).await;
    bind_stuck(&client).await;
    client.admin().bind(TOPIC, QUEUE).await.unwrap();
    publish(&client, 0..100).await;
    report_when(&client, |topic| topic.bindings.iter().map(|it| it.lag).eq([0, 90])).await;
    let lag = r#"fila_binding_lag{topic="orders",queue="stuck"}"#;
    eventually(async || (broker.metric(lag) == Some(90.0)).then_some(())).await;

    let worked = work(client.consume("stuck").prefetch(1), 100).await;
    let mut numbers = Vec::from_iter(worked.iter().map(|message| number(message.payload())));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..100));
    report_when(&client, |topic| topic.records == 0).await;
}

#[tokio::test]
async fn a_full_topic_names_the_binding_that_is_behind_or_counts_its_loss() {
    let (broker, client) = start(default(), TopicSettings::new().max_bytes(50_000)).await;
    bind_stuck(&client).await;
    let mut accepted = 0;
    let refusal = loop {
        match client.topic(TOPIC).publish(payload(accepted)).await {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
        assert!(accepted < 200);
    };
    assert!(matches!(&refusal, PublishError::TopicFull(why) if why.contains("stuck")), "{refusal}");
    assert!(accepted > 80, "{accepted}");

    client.admin().update_topic(TOPIC, TopicSettings::new().on_full(OnFull::Drop)).await.unwrap();
    publish(&client, accepted..400).await;
    client.admin().update_queue("stuck", QueueSettings::new().max_backlog(999)).await.unwrap();
    let (lost, fed) = (caught_up(&client).await[0].lost, messages(&client, "stuck").await);
    assert!(lost > 200 && fed.is_sorted() && fed.ends_with(&[399]), "{lost} {fed:?}");
    assert_eq!(lost + fed.len() as u64, 400);
    let series = r#"fila_binding_lost{topic="orders",queue="stuck"}"#;
    eventually(async || (broker.metric(series) == Some(lost as f64)).then_some(())).await;
}

#[tokio::test]
async fn a_binding_of_one_stream_counts_its_loss_too() {
    let (_broker, client) = start(default(), TopicSettings::new().max_bytes(50_000)).await;
    publish(&client, 0..400).await;
    let first = client.admin().inspect_topic(TOPIC).await.unwrap().first_position;
    client.admin().bind(TOPIC, QUEUE).stream("orders.0").from(Origin::Position(1)).await.unwrap();
    assert!(first > 200, "{first}");
    assert_eq!(caught_up(&client).await[0].lost, first - 1);
}

#[tokio::test]
async fn a_record_that_the_queue_would_refuse_is_a_dead_letter() {
    let (_broker, client) = start(default(), TopicSettings::new()).await;
    let hook = r#"function on_enqueue(msg)
      if msg.headers.bad then error("it is bad") end
      return {}
    end"#;
    let (admin, topic) = (client.admin(), client.topic(TOPIC));
    admin.delete_queue(QUEUE).await.unwrap();
    let settings = QueueSettings::new().on_enqueue(hook).lua_timeout(Duration::from_secs(5));
    let settings = settings.order_by(Selector::header("user")).max_backlog_per_key(1);
    admin.create_queue(QUEUE, settings).await.unwrap();
    admin.bind(TOPIC, QUEUE).await.unwrap();

    let record = |n, key: &str| topic.publish(payload(n)).key(key);
    record(0, "a").header("user", "u").await.unwrap();
    record(1, "b").header("user", "u").header("bad", "1").await.unwrap();
    record(2, "b").await.unwrap();
    record(3, "a").header("user", "u").await.unwrap();
    record(4, "b").header("user", "v").await.unwrap();
    let dead = dead_letters(&client, 3).await;
    for (letter, (n, words)) in
        dead.iter().zip([(1, "it is bad"), (2, "user"), (3, "max_backlog_per_key")])
    {
        let error = letter.cause.clone().unwrap().error.unwrap();
        assert!(number(&letter.payload) == n && error.contains(words), "{n}: {error}");
    }
    caught_up(&client).await;
    assert_eq!(messages(&client, QUEUE).await, [0, 4]);
}
