//! Topics and bindings through backup, restore, damage and repair.

use felix_fila::fila::{Client, Origin, TopicReport, TopicSettings};
use felix_fila_harness::Broker;

use crate::sdk_support::QUEUE;
use crate::storage_backup::{backup, restore};
use crate::storage_support::{self, default, edit, file_with, find, small, stop};
use crate::topic_support::*;

/// The most records in one block.
const BLOCK: usize = 140;

/// A broker whose topic has fed records 0 to 499 to its queue.
async fn bound() -> (Broker, Client) {
    let (broker, client) = start(small(), TopicSettings::new()).await;
    client.admin().bind(TOPIC, QUEUE).await.unwrap();
    publish(&client, 0..500).await;
    caught_up(&client).await;
    (broker, client)
}

/// Checks that records 600 to 602 come in a new epoch, after a gap for a reader of the `old` topic.
pub(crate) async fn check_new_epoch(client: &Client, old: &TopicReport) {
    let (topic, new) = (client.topic(TOPIC), client.admin().inspect_topic(TOPIC).await.unwrap());
    assert!(new.epoch > old.epoch && new.next_position > old.next_position, "{new:?}");
    publish(client, 600..603).await;
    assert_eq!(stored(topic.read().from(Origin::Position(old.next_position))).await, "(?) 600-602");
    caught_up(client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_topic_goes_on_in_a_new_epoch_and_its_queue_has_each_record_once() {
    let (original, client) = bound().await;
    let publisher = tokio::spawn({
        let client = client.clone();
        async move { publish(&client, 1000..3000).await }
    });
    report_when(&client, |topic| topic.records > 600).await;
    let (file, copy) = (tokio::task::block_in_place(|| backup(&original)), small());
    publisher.await.unwrap();
    restore(&file, &copy).success();
    let (old, copy) = (client.admin().inspect_topic(TOPIC).await.unwrap(), copy.start());
    let client = storage_support::client(&copy).await;
    let last = 499 + client.admin().inspect_topic(TOPIC).await.unwrap().records;
    check_new_epoch(&client, &old).await;

    let read = || client.topic(TOPIC).read();
    assert_eq!(stored(read()).await, format!("0-499 1000-{last} (?) 600-602"));
    assert_eq!(stored(read().stream("orders.0")).await.split(' ').next(), Some("0"));
    let expected = Vec::from_iter((0..500).chain(1000..=last).chain(600..603));
    assert_eq!(messages(&client, QUEUE).await, expected);
}

/// A stopped broker with records 0 to 499, of which 255 is damaged, and what its topic was.
async fn damaged() -> (Broker, Client, TopicReport) {
    let (mut broker, client) = start(default(), TopicSettings::new()).await;
    publish(&client, 0..500).await;
    let old = client.admin().inspect_topic(TOPIC).await.unwrap();
    // Small blocks may have been merged, which makes a second copy.
    edit(&file_with(&stop(&mut broker), ".log", 255).unwrap(), |bytes| {
        while let Some(at) = find(bytes, 255) {
            bytes[at] ^= 4;
        }
    });
    (broker, client, old)
}

#[tokio::test]
async fn a_damaged_block_is_a_gap_and_no_record_is_served_wrong() {
    let (mut broker, client, _) = damaged().await;
    broker.restart();
    let read = || client.topic(TOPIC).read();
    let (all, one) = (stored(read()).await, stored(read().stream("orders.0")).await);
    assert!(
        all.starts_with("0-") && all.matches('(').count() == 1 && all.ends_with("-499"),
        "{all}"
    );
    assert!(one.starts_with("0 3 ") && one.contains(" (") && one.ends_with(" 495 498"), "{one}");
    assert!(!one.contains("255") && one.split(' ').count() >= (500 - BLOCK) / 3, "{one}");
}

#[tokio::test]
async fn a_repair_keeps_the_other_blocks_and_starts_a_new_epoch() {
    let (mut broker, client, old) = damaged().await;
    let report = broker.client(["repair"]).run().success();
    assert!(report.contains("\"orders\""), "{report}");
    broker.restart();

    client.admin().bind(TOPIC, QUEUE).from(Origin::Earliest).await.unwrap();
    check_new_epoch(&client, &old).await;
    let (kept, fed) = (stored(client.topic(TOPIC).read()).await, messages(&client, QUEUE).await);
    assert!(kept.starts_with("0-") && kept.ends_with("-499 (?) 600-602"), "{kept}");
    // One gap is the epoch's. A merged copy of the block takes the batch that it came in with it.
    assert!((2..=3).contains(&kept.matches('(').count()), "{kept}");
    assert!(
        !fed.contains(&255) && fed.len() >= 500 - BLOCK && fed.is_sorted(),
        "{kept}: {}",
        fed.len()
    );
}
