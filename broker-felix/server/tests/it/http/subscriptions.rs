//! Server-Sent Events.

use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn no_payload_can_break_out_of_its_event() {
    let broker = start(HTTP);
    let (mut events, _) = Web::of(&broker).subscribe("a.%3E");
    assert!(events.head.contains("text/event-stream"), "{}", events.head);
    let (client, payload) = (connect(&broker).await, "x\r\n\nevent: gap\ndata: {}\n\n");
    client.publish("a.b", payload).header("k", "v").await.unwrap();
    client.publish("a.b", &b"\xff\0"[..]).await.unwrap();
    let data = events.event().unwrap().data;
    let headers = json!({ "k": "v" });
    assert_eq!(
        data,
        json!({ "stream": "a.b", "epoch": data["epoch"], "seq": 1, "headers": headers, "payload": payload })
    );
    assert_eq!(events.event().unwrap().data["payload_base64"], "/wA=");
    assert_eq!(stats_when(&client, |_| true).await.subscribers[0].pattern, "a.>");
    drop(events);
    stats_when(&client, |stats| stats.subscriber_count == 0).await;
}

#[test]
fn a_client_that_was_cut_off_resumes_and_is_told_what_the_ring_has_lost() {
    let mut broker = start(&format!("{HTTP}replay_events: 3"));
    let web = Web::of(&broker);
    let publish = |payloads: &str| payloads.split(' ').for_each(|it| _ = web.publish("s", it));
    publish("old");
    let (_, start) = web.subscribe("s");
    publish("a b");
    let (read, id) = web.resume("s?from=earliest", &start).read(1);
    assert_eq!(read, "a");
    publish("c d e f");
    let (read, id) = web.resume("s", &id).read(1);
    assert_eq!(read, "(2)");
    let (read, id) = web.resume("s", &id).read(3);
    assert_eq!(read, "d e f");
    assert_eq!(web.subscribe("s?from=earliest").0.read(1).0, "d");
    assert_eq!(web.subscribe(&format!("s?from={}", id.as_ref().unwrap())).0.read(1).0, "f");

    broker.restart();
    publish("g");
    assert_eq!(web.with("Last-Event-ID", id.as_ref().unwrap()).subscribe("s").1, None);
    assert_eq!(web.resume("s", &id).read(2).0, "(null) g");
}

#[test]
fn a_pattern_resumes_with_what_it_missed_and_no_repeat() {
    for pattern in ["a.*", "a.*?from=earliest"] {
        let mut broker = start(&format!("{HTTP}replay_events: 2"));
        let web = Web::of(&broker);
        let (mut events, _) = web.subscribe(pattern);
        for (stream, payload) in [("a.x", "1"), ("a.y", "2"), ("a.x", "3")] {
            web.publish(stream, payload);
        }
        let (_, id) = events.read(2);
        let (read, id) = web.resume(pattern, &id).read(1);
        assert_eq!(read, "3");
        ["4", "5", "6"].into_iter().for_each(|payload| _ = web.publish("a.y", payload));
        let (read, id) = web.resume(pattern, &id).read(3);
        assert_eq!(read, "(1) 5 6");

        broker.restart();
        let web = Web::of(&broker);
        web.publish("a.x", "7");
        assert_eq!(web.resume(pattern, &id).read(2).0, "(null) 7");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_client_gets_a_gap_and_holds_no_more_than_its_queue() {
    let broker = start(&format!("{HTTP}subscriber_queue_bytes: 100000\nreplay_events: 0"));
    let (client, (mut events, _)) = (connect(&broker).await, Web::of(&broker).subscribe("s"));
    let mut published = 0;
    while client.admin().stats().await.unwrap().dropped_at_queue < 400 {
        client.publish_batch("s", vec!["x".repeat(10_000); 4]).await.unwrap();
        published += 4;
    }
    let stats = stats_when(&client, |stats| stats.published == published).await;
    // Its queue, and a frame each over that, in its lane and in the write that is stuck.
    assert!(stats.event_bytes < 100_000 + 3 * 41_000, "{stats:?}");
    let mut timeline = Timeline::default();
    while timeline.last() < published {
        let data = events.event().unwrap().data;
        match data["seq"].as_u64() {
            Some(seq) => timeline.note(false, seq, 1),
            None => timeline.note(true, timeline.last() + 1, data["gap"].as_u64().unwrap()),
        }
    }
    assert_eq!(timeline.missed(), stats.dropped_at_queue);
}

#[test]
fn a_shutdown_ends_a_subscription_after_its_last_event() {
    let mut broker = start(HTTP);
    let (mut events, _) = Web::of(&broker).subscribe("s");
    Web::of(&broker).publish("s", "last");
    assert!(broker.terminate().success());
    assert_eq!(events.read(1).0, "last");
    assert!(events.event().is_none());
}
