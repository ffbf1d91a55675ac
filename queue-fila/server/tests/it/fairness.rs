//! Whose message comes next, and what caps and pauses hold back.

use felix_fila::fila::{EnqueueError, Message, QueueSettings};

use crate::sdk_support::*;

fn count_of(messages: &[Message], key: &str) -> usize {
    keys(messages).into_iter().filter(|one| *one == key).count()
}

#[tokio::test]
async fn weights_3_and_1_share_40_000_deliveries_across_a_sigkill() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    backlog(&client, "heavy", 3, 32_000).await;
    backlog(&client, "light", 1, 12_000).await;
    broker.restart();
    let done = work(client.consume(QUEUE).prefetch(2000), 40_000).await;
    assert_eq!([count_of(&done, "heavy"), count_of(&done, "light")], [30_000, 10_000]);
}

#[tokio::test]
async fn every_round_has_each_keys_share_oldest_first() {
    let (_broker, client) = start(QueueSettings::new().quantum(7)).await;
    let tenants = [("a", 1), ("b", 2), ("c", 5), ("d", 12)];
    for (key, weight) in tenants {
        backlog(&client, key, weight, 500).await;
    }
    let done = work(client.consume(QUEUE).prefetch(16), 5 * 140).await;
    for (key, weight) in tenants {
        assert!(done.chunks(140).all(|round| count_of(round, key) == 7 * usize::from(weight)));
        let own = done.iter().filter(|one| one.fairness_key() == Some(key));
        assert!(own.map(|one| number(one.payload())).eq(0..35 * usize::from(weight)));
    }
}

#[tokio::test]
async fn newcomers_do_not_wait_behind_100_000_messages() {
    const LEASED: usize = 8;
    for tenants in [1, 20] {
        let (_broker, client) = start(QueueSettings::new()).await;
        for tenant in 0..tenants {
            backlog(&client, &format!("old{tenant}"), 1, 100_000 / tenants).await;
        }
        let mut consumer = client.consume(QUEUE).prefetch(LEASED as u32).await.unwrap();
        let mut work = async |count| {
            let mut done = Vec::new();
            for _ in 0..count {
                let (message, lease) = next(&mut consumer).await.into_parts();
                lease.ack().await.unwrap();
                done.push(message);
            }
            done
        };
        work(10).await;
        backlog(&client, "new", 1, 1).await;
        assert_eq!(count_of(&work(LEASED + 10).await, "new"), 1);

        let five = ["a", "b", "c", "d", "e"];
        for key in five {
            backlog(&client, key, 1, 20).await;
        }
        let done = work(250).await;
        assert_eq!(five.map(|key| count_of(&done, key)), [20; 5]);
    }
}

#[tokio::test]
async fn caps_hold_one_key_only_and_survive_a_sigkill() {
    let caps = QueueSettings::new().max_in_flight_per_key(2).max_backlog_per_key(5).max_backlog(7);
    let (mut broker, client) = start(caps).await;
    backlog(&client, "a", 1, 5).await;
    let leased = client.lease(QUEUE).max(10).await.unwrap();
    assert_eq!(leased.len(), 2);
    broker.restart();

    let refusal = async |key| match client.enqueue(QUEUE, "0").fairness_key(key).await {
        Err(EnqueueError::BacklogFull(why)) => why,
        other => panic!("{other:?}"),
    };
    assert!(refusal("a").await.contains("max_backlog_per_key"));
    backlog(&client, "b", 1, 2).await;
    assert!(refusal("c").await.contains("max_backlog allows"));

    let mut consumer = client.consume(QUEUE).await.unwrap();
    let others = [next(&mut consumer).await, next(&mut consumer).await];
    assert!(others.iter().all(|one| one.fairness_key() == Some("b")));
    wait_for_holds(&client, &["in_flight_cap: 3"]).await;
    client.settle(&leased[0].token()).ack().await.unwrap();
    assert_eq!(next(&mut consumer).await.fairness_key(), Some("a"));
}

#[tokio::test]
async fn a_pause_of_the_queue_or_a_key_survives_a_sigkill() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let admin = client.admin();
    admin.pause(QUEUE).await.unwrap();
    admin.pause_key(QUEUE, "a").await.unwrap();
    backlog(&client, "a", 1, 2).await;
    backlog(&client, "b", 1, 1).await;
    broker.restart();

    let mut consumer = client.consume(QUEUE).prefetch(2).await.unwrap();
    wait_for_holds(&client, &["paused: 3", "key_paused: 2"]).await;
    admin.resume(QUEUE).await.unwrap();
    let first = next(&mut consumer).await;
    wait_for_holds(&client, &["key_paused: 2"]).await;
    admin.resume_key(QUEUE, "a").await.unwrap();
    let second = next(&mut consumer).await;
    assert_eq!([first.fairness_key(), second.fairness_key()], [Some("b"), Some("a")]);
    wait_for_holds(&client, &["no_credit: 1"]).await;
}

#[tokio::test]
async fn behind_slow_jobs_a_large_burst_has_every_second_delivery() {
    let (_broker, client) = start(QueueSettings::new()).await;
    backlog(&client, "big", 1, 2000).await;
    let mut consumer = client.consume(QUEUE).prefetch(1).await.unwrap();
    let mut work = async |count| {
        let mut done = Vec::new();
        for _ in 0..count {
            let (message, lease) = next(&mut consumer).await.into_parts();
            tokio::time::sleep(std::time::Duration::from_millis(30)).await;
            lease.ack().await.unwrap();
            done.push(message);
        }
        done
    };
    work(10).await;
    backlog(&client, "small", 1, 50).await;
    assert_eq!(count_of(&work(106).await, "small"), 50);
}
