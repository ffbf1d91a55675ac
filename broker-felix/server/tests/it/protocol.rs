//! Peers that get the protocol wrong are told so, and the broker goes on.

use bytes::BytesMut;
use felix_fila_wire::felix::control::Role;
use felix_fila_wire::felix::error::Code;
use felix_fila_wire::felix::{kind, put};

use crate::support::*;

fn frame(kind: u8, id: u32, body: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    put(&mut out, kind, id, |out| out.extend_from_slice(body));
    out.into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_first_frame_is_answered_and_its_connection_closed() {
    let broker = start("");
    std::net::UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .send_to(&[0xc3; 1300], broker.addr())
        .unwrap();
    for (bytes, code, words) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), Code::TooLarge, "the limit of a hello"),
        (vec![0xff; 4], Code::TooLarge, "4294967295 bytes"),
        (vec![0; 4], Code::Invalid, "length 0"),
        (frame(kind::CONTROL, 1, b"{}")[..10].to_vec(), Code::Invalid, "1 bytes before the end"),
        (frame(kind::CONTROL, 1, b"\xff{"), Code::Invalid, "JSON body is not valid"),
        (frame(kind::CONTROL, 1, br#"{"op":"stats"}"#), Code::Invalid, "must be a hello"),
        (publish_frame(1, "s", b"x").into(), Code::Invalid, "must be a hello"),
        (frame(kind::CONTROL, 1, br#"{"version":2}"#), Code::UnsupportedVersion, "version 1"),
    ] {
        let mut raw = Raw::silent(&broker).await;
        raw.control.write(&bytes).await;
        let _ = raw.control.send.finish();
        let failure = raw.control.failure().await;
        assert!(failure.code == code && failure.message.contains(words), "{failure:?}");
        let closed = patiently(raw.quic.closed()).await;
        let frames = raw.quic.stats().frame_rx;
        assert!(closed.to_string().contains(words), "{words}: {closed:?} after {frames:?}");
    }
    connect(&broker).await.publish("s", "still serving").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_publish_fails_alone() {
    let broker = start("pub_conn_inflight_bytes: 1000");
    let raw = Raw::connect(&broker, Role::Publish).await;
    let mut stream = raw.open().await;
    for (bytes, words) in [
        (publish_frame(1, "a.*", b"x").into(), "is a pattern"),
        (publish_frame(1, "s", &[0; 2000]).into(), "pub_conn_inflight_bytes"),
        (frame(kind::PUBLISH, 1, b"\x01\0\0\0\x01s\x7e"), "middle of a field"),
        (frame(kind::PUBLISH, 1, b"\x02\0\0\0\x01s\x00"), "of 2 events has 1"),
        (frame(kind::PUBLISH_JSON, 1, b"\x01\0\0\0{\"stream\":\"s\"}"), "missing field `events`"),
        (frame(0x7f, 1, b"?"), "unknown frame kind 0x7f"),
    ] {
        stream.write(&bytes).await;
        let failure = stream.failure().await;
        assert!(failure.message.contains(words), "{failure:?}");
    }
    stream.write(&publish_frame(9, "s", b"x")).await;
    assert_eq!(stream.reply().await, Some((kind::ACK, 9, "".into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_over_the_limit_ends_only_its_stream() {
    let broker = start("max_frame_bytes: 1000");
    let raw = Raw::connect(&broker, Role::Publish).await;
    let (mut bad, mut good) = (raw.open().await, raw.open().await);
    bad.write(&1001u32.to_le_bytes()).await;
    assert_eq!(
        bad.failure().await.message,
        "a frame claims 1001 bytes, and max_frame_bytes is 1000"
    );
    assert_eq!(bad.reply().await, None);
    good.write(&publish_frame(1, "s", b"x")).await;
    assert_eq!(good.reply().await.unwrap().0, kind::ACK);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_that_stops_its_stream_holds_up_nobody() {
    let broker = start(&format!(
        "{SINGLES}subscriber_queue_policy: block\nsubscriber_queue_capacity: 1\nack_on_commit: true\nack_wait_timeout_ms: 60000"
    ));
    let raw = Raw::subscriber(&broker, "s", 1 << 30).await;
    drop(raw.deliveries().await);
    let client = connect(&broker).await;
    client.publish_batch("s", ["x"; 1000]).await.unwrap();
}
