//! The NATS front end, in the protocol's own text.

use std::io::{Read, Write};

use felix_fila_harness::{Signal, wait_until};
use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_front_end_sees_the_others_events_and_headers() {
    let broker = start(&format!("{NATS}{HTTP}"));
    let (mut nats, client) = (Nats::connect(&broker), connect(&broker).await);
    assert_eq!(
        (&nats.info["jetstream"], &nats.info["max_payload"]),
        (&json!(false), &json!(1 << 20))
    );
    let (mut quic, mut page) =
        (client.subscribe("a.>").await.unwrap(), Web::of(&broker).subscribe("a.b").0);
    let published = "SUB a.* 7|PUB a.b 2|hi|HPUB a.b 32 34|NATS/1.0|K: v|felix-gap: 9||yo";
    assert_eq!(nats.ask(published), ["MSG a.b 7 2|hi", "HMSG a.b 7 18 20|NATS/1.0|K: v||yo"]);
    assert_eq!(page.read(2).0, "hi yo");
    next_event(&mut quic).await;
    assert_eq!(Vec::from_iter(next_event(&mut quic).await.headers().iter()), [("K", "v")]);

    client.publish("a.c", "x").header("Felix-Gap", "1").header("k", "1\r\nb: 2").await.unwrap();
    assert_eq!(nats.next(), "HMSG a.c 7 28 29|NATS/1.0|k: 1%0D%0Ab: 2||x");
    let long = "x".repeat(1 << 20);
    assert_eq!(
        nats.ask(&format!("PUB a.d {}|{long}", long.len())),
        [format!("MSG a.d 7 1048576|{long}")]
    );
}

#[test]
fn the_options_of_a_client_hold() {
    let broker = start(NATS);
    let mut typed = Nats::open(&broker);
    assert_eq!(typed.ask("sub a 1|unsub 1 2"), ["+OK", "+OK"]);
    let mut deaf = Nats::with(&broker, json!({ "echo": false }));
    deaf.tell("SUB a 1|PUB a 1|1|HPUB a 18 19|NATS/1.0|K: v||2|PUB a 1|3");
    assert_eq!(typed.ask(""), ["MSG a 1 1|1", "MSG a 1 1|2"]);
    assert_eq!(typed.ask("PUB a 1|4"), ["+OK"]);
    assert_eq!(deaf.ask("UNSUB 1"), ["MSG a 1 1|4"]);
    deaf.tell("");
    wait_until("no subscribers", || broker.metric("felix_subscribers") == Some(0.0));
}

#[test]
fn a_fault_in_a_message_costs_that_alone_and_one_in_the_protocol_the_connection() {
    let broker = start(&format!("{NATS}max_connections: 2"));
    let mut nats = Nats::connect(&broker);
    nats.is_refused("PUB a.* 0|", "pattern");
    nats.is_refused("SUB a..b 1", "empty part");
    nats.is_refused("HPUB a 3 3|bad", "NATS/1.0");
    nats.tell("SUB a 1");
    for (text, error) in [
        ("PUB a 1048577", "Maximum Payload Violation"),
        ("POST / HTTP/1.1", "Unknown Protocol Operation"),
    ] {
        let mut other = Nats::connect(&broker);
        assert_eq!(other.ask(&format!("PUB a 1|x|{text}")), [&format!("-ERR '{error}'"), "EOF"]);
        assert_eq!(nats.next(), "MSG a 1 1|x");
        drop(other);
        wait_until("its place", || broker.metric("felix_nats_connections") == Some(1.0));
    }
    let mut second = Nats::connect(&broker);
    second.tell("");
    assert_eq!(Nats::connect(&broker).next(), "-ERR 'maximum connections exceeded'");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_cross_the_front_ends_and_make_no_stream() {
    let broker = start(NATS);
    let (mut nats, client) = (Nats::connect(&broker), connect(&broker).await);
    let nobody = "HMSG _INBOX.t.1 2 16 16|NATS/1.0 503||";
    nats.tell("SUB _INBOX.t.* 2");
    assert_eq!(nats.ask("PUB echo _INBOX.t.1 0||PUB $JS.API.INFO _INBOX.t.1 0|"), [nobody; 2]);

    let (mut requests, mut all) =
        (client.subscribe("echo").await.unwrap(), client.subscribe(">").await.unwrap());
    nats.tell("PUB echo _INBOX.t.2 2|hi");
    client.reply(&next_event(&mut requests).await, "yo").await.unwrap();
    assert_eq!(nats.next(), "MSG _INBOX.t.2 2 2|yo");
    nats.tell("SUB other 3");
    let answering = tokio::task::spawn_blocking(move || {
        let request = nats.next();
        nats.tell(&format!("PUB {} 2|ok", request.split(' ').nth(3).unwrap()));
    });
    assert_eq!(client.request("other", "?").await.unwrap().payload(), "ok");
    answering.await.unwrap();
    client.publish("last", "").await.unwrap();
    for stream in ["echo", "other", "last"] {
        assert_eq!(next_event(&mut all).await.stream(), stream);
    }
    assert_eq!(broker.metric("felix_streams"), Some(3.0));
}

#[test]
fn keys_and_grants_are_those_of_every_client() {
    let broker = Guarded::start(NATS);
    let mut stranger = Nats::open(&broker);
    assert_eq!(stranger.ask("SUB a 1"), ["-ERR 'Authorization Violation'", "EOF"]);
    let (asker, service) =
        (broker.mint(&["publish:svc"]), broker.mint(&["subscribe:svc", "group:g"]));
    let mut asking = Nats::with(&broker, json!({ "user": "any", "pass": asker.secret() }));
    let mut serving = Nats::with_key(&broker, service.secret());
    asking.tell("SUB _INBOX.t.* 1");
    serving.tell("SUB svc g 1");
    asking.is_refused("SUB svc 2", "subscribe:svc");
    asking.is_refused("PUB svc other 0|", "publish:other");
    asking.is_refused("PUB svc _INBOX.u.1 0|", "not an inbox");
    serving.is_refused("SUB svc h 2", "group:h");
    serving.is_refused("SUB _INBOX.t.1 2", "another key");
    serving.is_refused("PUB _INBOX.t.1 0|", "_INBOX.t");

    asking.tell("PUB svc _INBOX.t.1 1|?");
    assert_eq!(serving.next(), "MSG svc 1 _INBOX.t.1 1|?");
    serving.is_refused("PUB _INBOX.t.2 0|", "_INBOX.t");
    serving.tell("PUB _INBOX.t.1 1|!");
    assert_eq!(asking.next(), "MSG _INBOX.t.1 1 1|!");

    broker.auth(&format!("grant {} --remove group:g", service.id));
    assert!(serving.next().starts_with("-ERR 'Permissions Violation for Subscription to \"svc\""));
    broker.revoke(&asker);
    assert_eq!([asking.next(), asking.next()], ["-ERR 'User Authentication Revoked'", "EOF"]);
}

#[test]
fn a_slow_subscriber_is_told_its_gap_or_cut_off() {
    let broker =
        start(&format!("{NATS}subscriber_queue_bytes: 100000\nsubscriber_pacing_ms_per_minute: 0"));
    let [mut kept, mut quiet, mut bare] =
        [true, true, false].map(|it| Nats::with(&broker, json!({ "headers": it })));
    [(&mut kept, "a.*"), (&mut quiet, "a.b"), (&mut bare, "a.*")]
        .into_iter()
        .for_each(|(it, to)| it.tell(&format!("SUB {to} 1")));
    let (mut publisher, message) =
        (Nats::connect(&broker), format!("PUB a.b 50000|{}", "x".repeat(50_000)));
    (0..600).for_each(|_| publisher.send(&message));
    publisher.tell("");

    let gap = |text: &str| {
        text.split_once("Felix-Gap: ")
            .map_or(0, |(_, it)| it.split('|').next().unwrap().parse().unwrap())
    };
    let mut messages = kept.ask("");
    publisher.tell("PUB a.c 0|");
    messages.push(kept.next());
    let missed: usize = messages.iter().map(|message| gap(message)).sum();
    assert!(missed > 0 && missed + messages.len() == 601, "{missed} and {}", messages.len());
    for client in [&mut bare, &mut quiet] {
        assert!(std::iter::repeat_with(|| client.next()).take(600).any(|it| it == "EOF"));
    }
    assert_eq!(broker.metric("felix_nats_cut_off_total"), Some(2.0));
    kept.tell("");
}

#[test]
fn a_drain_that_ends_in_a_gap_is_not_confirmed() {
    let broker =
        start(&format!("{NATS}subscriber_queue_bytes: 100000\nsubscriber_pacing_ms_per_minute: 0"));
    let (mut slow, mut publisher) = (Nats::connect(&broker), Nats::connect(&broker));
    slow.tell("SUB a 1");
    publisher.tell(&vec![format!("PUB a 50000|{}", "x".repeat(50_000)); 600].join("|"));
    assert_eq!(slow.ask("UNSUB 1").last().unwrap(), "EOF");
}

#[test]
fn a_member_leaves_its_surplus_to_the_others_and_a_cut_off_goes_no_further() {
    let broker = start(&format!("{NATS}max_subscriptions_per_conn: 2"));
    let (mut brief, mut steady) = (Nats::connect(&broker), Nats::connect(&broker));
    brief.tell("SUB a g 1|UNSUB 1 1");
    steady.tell(&format!("SUB a g 1|{}", ["SUB b 2|UNSUB 2"; 5].join("|")));
    brief.send(&["PUB a 1|x"; 20].join("|"));
    assert_eq!(brief.next(), "MSG a 1 1|x");
    (0..19).for_each(|_| assert_eq!(steady.next(), "MSG a 1 1|x"));

    // One that takes no headers is cut off by the gap that the first leaves.
    steady.tell("UNSUB 1");
    let [mut lost, mut bare] = [(); 2].map(|()| Nats::with(&broker, json!({ "headers": false })));
    for member in [&mut lost, &mut bare, &mut steady] {
        member.tell("SUB a g 1");
    }
    brief.tell(&["PUB a 1|x"; 3].join("|"));
    [&mut lost, &mut bare, &mut steady]
        .into_iter()
        .for_each(|it| assert_eq!(it.next(), "MSG a 1 1|x"));
    lost.send("?");
    assert_eq!(bare.next(), "EOF");
    wait_until("one member", || broker.metric("felix_subscribers") == Some(1.0));
    brief.tell("PUB a 1|y");
    assert_eq!(steady.next(), "MSG a 1 1|y");
}

#[test]
fn publishes_wait_for_room_and_a_pong_waits_for_them() {
    let yaml = "subscriber_queue_policy: block\nsubscriber_queue_bytes: 100000\npublish_queue_wait_timeout_ms: 1";
    let broker = start(&format!("{NATS}{yaml}"));
    let (mut subscriber, mut publisher) = (Nats::connect(&broker), Nats::connect(&broker));
    subscriber.tell("SUB a 1");
    let publishing = std::thread::spawn(move || {
        (0..3000).for_each(|n| publisher.send(&format!("PUB a 20000|{n:020000}")));
        publisher.tell("");
    });
    wait_until("a full budget", || broker.metric("felix_ingress_bytes") > Some(1e6));
    for n in 0..3000 {
        assert!(subscriber.next() == format!("MSG a 1 20000|{n:020000}"), "{n}");
    }
    publishing.join().unwrap();
}

#[test]
fn a_shutdown_gives_notice_and_delivers_what_it_has() {
    let mut broker = start(NATS);
    let mut nats = Nats::with(&broker, json!({ "protocol": 1 }));
    nats.tell("SUB a 1");
    broker.signal(Signal::TERM);
    assert!(nats.next().contains(r#""ldm":true"#));
    assert_eq!(nats.next(), "EOF");
    assert!(broker.wait().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn any_broker_of_a_cluster_takes_any_connection() {
    let mut fleet = Fleet::start(2, NATS).await;
    let [mut here, mut there] = [0, 1].map(|broker| Nats::connect(&fleet[broker]));
    let mut told = Nats::with(&fleet[0], json!({ "protocol": 1 }));
    assert_eq!(told.info["connect_urls"].as_array().unwrap().len(), 2);
    for owner in 0..2 {
        let (name, inbox) = (fleet.name(owner, "s"), fleet.name(owner, "_INBOX"));
        here.tell(&format!("SUB {inbox} i|UNSUB i 2"));
        assert!(here.ask(&format!("PUB {name} {inbox} 0|"))[0].ends_with("NATS/1.0 503||"));
        there.tell(&format!("SUB {name} g 1"));
        here.tell(&format!("PUB {name} {inbox} 1|?|PUB {name} 1|2"));
        assert_eq!(
            there.ask("UNSUB 1"),
            [format!("MSG {name} 1 {inbox} 1|?"), format!("MSG {name} 1 1|2")]
        );
        there.tell(&format!("PUB {inbox} 1|!"));
        assert_eq!(here.next(), format!("MSG {inbox} i 1|!"));
    }
    assert!(fleet[1].terminate().success());
    assert_eq!(told.next().matches("127.0.0.1:").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_durable_stream_a_pong_means_committed() {
    let mut joined = Joined::start(1, NATS).await;
    let mut nats = Nats::connect(&joined.brokers[0]);
    nats.tell(&vec!["PUB orders.a 1|x"; 100].join("|"));
    assert_eq!(joined.fila.admin().inspect_topic("orders").await.unwrap().records, 100);
    joined.node.kill();
    let answers = nats.ask("PUB orders.a 1|x");
    assert!(
        answers[0].starts_with("-ERR 'Publish to \"orders.a\" Failed") && answers[1] == "EOF",
        "{answers:?}"
    );
}

#[test]
fn a_websocket_passes_the_origin_check_on_both_ports() {
    let broker = start(&format!("{NATS}{HTTP}http_allowed_origins: [https://app.example.com]"));
    let open = |key: &str, more: &str| {
        let head = "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
                    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
        // On `nats_bind`, a client that is held up is taken for one that waits for `INFO`.
        felix_fila_harness::wait_for("an answer in HTTP", || {
            let mut socket = std::net::TcpStream::connect(broker.listener(key).unwrap()).unwrap();
            socket.write_all(format!("{head}\r\n{more}\r\n\r\n").as_bytes()).unwrap();
            let mut status = [0; 12];
            socket.read_exact(&mut status).unwrap();
            status
                .strip_prefix(b"HTTP/1.1 ")
                .map(|code| (String::from_utf8_lossy(code).into_owned(), socket))
        })
    };
    for key in ["nats_bind", "http_bind"] {
        assert_eq!(open(key, "Origin: https://evil.example.com").0, "403");
        assert_eq!(open(key, "Origin: http://evil\r\nVia: 1.1 proxy").0, "403");
        let (status, mut socket) = open(key, "Origin: https://app.example.com");
        assert_eq!(status, "101");
        socket.set_read_timeout(Some(felix_fila_harness::PATIENCE)).unwrap();
        // One operation in two binary frames, with a mask of zeros.
        socket.write_all(b"\x82\x82\0\0\0\0PI\x82\x84\0\0\0\0NG\r\n").unwrap();
        let (mut read, mut byte) = (Vec::new(), [0]);
        while !read.ends_with(b"\x82\x06PONG\r\n") {
            socket.read_exact(&mut byte).unwrap();
            read.push(byte[0]);
        }
        assert!(String::from_utf8_lossy(&read).contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    }
}
