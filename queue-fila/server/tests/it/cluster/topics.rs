//! A topic and its binding on several nodes.

use felix_fila::fila::{Received, TopicSettings};

use super::healing::recover;
use super::*;
use crate::storage_topics::check_new_epoch;
use crate::topic_support::{TOPIC, caught_up, messages, publish, stored};

#[tokio::test(flavor = "multi_thread")]
async fn every_record_is_in_the_topic_and_its_queue_once_whichever_node_dies() {
    let (mut cluster, client) = Cluster::start(3).await;
    client.admin().create_topic(TOPIC, TopicSettings::new()).await.unwrap();
    client.admin().bind(TOPIC, QUEUE).await.unwrap();
    let mut reader = client.topic(TOPIC).read().await.unwrap();
    for id in 1..=3 {
        let (publisher, numbers) = (client.clone(), (id - 1) * 300..id * 300);
        let publishing = tokio::spawn(async move { publish(&publisher, numbers).await });
        for position in (id - 1) * 300 + 1..=id * 300 {
            let received = patiently(reader.next()).await.unwrap();
            assert!(matches!(&received, Received::Record(it) if it.position() == position));
            if position % 300 == 50 {
                cluster.node(id).kill();
            }
        }
        publishing.await.unwrap();
        cluster.node(id).restart();
        all_up(&client, 3).await;
    }
    caught_up(&client).await;
    assert_eq!(messages(&client, QUEUE).await, Vec::from_iter(0..900));
    for id in 1..=3 {
        assert_eq!(stored(cluster.client_of(id).await.topic(TOPIC).read()).await, "0-899");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_recovered_without_the_last_records_reuses_no_position() {
    let (mut cluster, client) = Cluster::start(3).await;
    client.admin().create_topic(TOPIC, TopicSettings::new()).await.unwrap();
    client.admin().bind(TOPIC, QUEUE).await.unwrap();
    publish(&client, 0..100).await;
    caught_up(&client).await;
    // With this node gone, nothing more is committed until node 3 has all of the above.
    cluster.node(1).kill();
    publish(&client, 100..110).await;
    client.admin().pause(QUEUE).await.unwrap();
    cluster.node(1).restart();
    cluster.node(3).kill();
    publish(&client, 110..200).await;
    let old = client.admin().inspect_topic(TOPIC).await.unwrap();

    let cluster = recover(cluster, 3).await;
    let client = cluster.client_of(3).await;
    check_new_epoch(&client, &old).await;
    assert_eq!(messages(&client, QUEUE).await, Vec::from_iter((0..110).chain(600..603)));
}
