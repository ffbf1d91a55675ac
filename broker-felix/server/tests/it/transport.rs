//! Windows and transport variables, seen in the packets that they cause.

use felix_fila_harness::{Broker, Signal};
use felix_fila_wire::felix::control::Role;

use crate::support::*;

const JUMBO: (&str, &str) = ("FELIX_INITIAL_MTU", "6000");
const SIZE: usize = 60_000;

/// Runs a client command through a relay, and returns the packets' sizes, up and down.
async fn watch(broker: &Broker, args: &[&str], env: &[(&str, &str)]) -> [Vec<usize>; 2] {
    let relay = Relay::start(broker.addr()).await;
    let command = broker.client(args).env("FELIX_ADDR", &relay.addr);
    let command = env.iter().fold(command, |command, (name, value)| command.env(name, value));
    tokio::task::spawn_blocking(|| command.run().success()).await.unwrap();
    let traffic = relay.take();
    [traffic.up, traffic.down]
}

/// Whether [`SIZE`] bytes went in packets that a window of 1024 allows, though more would fit.
fn is_throttled(packets: &[usize]) -> bool {
    packets.iter().filter(|&&size| (200..1200).contains(&size)).sum::<usize>() > SIZE / 2
}

#[tokio::test(flavor = "multi_thread")]
async fn each_window_bounds_its_own_traffic() {
    let value = "x".repeat(SIZE);
    let (put, get) = (["cache", "put", "k", &value], ["cache", "get", "k"]);
    let (set, sub) =
        (["config", "set", "k", &value], ["sub", "s", "--from", "earliest", "--count", "1"]);
    let (up, down) = (0, 1);
    for (on_broker, variable, args, direction) in [
        (true, "FELIX_CACHE_CONN_RECV_WINDOW", &put[..], up),
        (true, "FELIX_CACHE_STREAM_RECV_WINDOW", &put, up),
        (true, "FELIX_CACHE_SEND_WINDOW", &get, down),
        (false, "FELIX_CACHE_CONN_RECV_WINDOW", &get, down),
        (false, "FELIX_CACHE_STREAM_RECV_WINDOW", &get, down),
        (false, "FELIX_CACHE_SEND_WINDOW", &put, up),
        (false, "FELIX_EVENT_CONN_RECV_WINDOW", &sub, down),
        (false, "FELIX_EVENT_STREAM_RECV_WINDOW", &sub, down),
        (false, "FELIX_EVENT_SEND_WINDOW", &set, up),
    ] {
        for (window, expected) in [("1024", true), ("1000000", false)] {
            let [broker_window, client_window] =
                if on_broker { [window, ""] } else { ["", window] };
            let broker = setup("").env(JUMBO.0, JUMBO.1).env(variable, broker_window).start();
            let client = connect(&broker).await;
            client.cache().put("k", value.clone()).await.unwrap();
            client.publish("s", value.clone()).await.unwrap();
            let packets = watch(&broker, args, &[JUMBO, (variable, client_window)]).await;
            assert_eq!(
                is_throttled(&packets[direction]),
                expected,
                "{variable}={window}: {packets:?}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn packets_grow_as_far_as_the_variables_allow() {
    let broker = start("");
    for (env, sizes) in [
        (&[][..], [6400..=6500, 6400..=6500]),
        (
            &[("FELIX_MTU_UPPER_BOUND", "1452"), ("FELIX_MAX_UDP_PAYLOAD", "2000")],
            [1400..=1452, 1950..=2000],
        ),
    ] {
        let relay = Relay::start(broker.addr()).await;
        let _probing = subscriber(&broker, &["s", "--addr", &relay.addr], env);
        let mut largest = [0; 2];
        until(async || {
            let traffic = relay.take();
            for (size, seen) in largest.iter_mut().zip([traffic.up, traffic.down]) {
                *size = seen.into_iter().fold(*size, usize::max);
            }
            largest[0] >= *sizes[0].start() && largest[1] >= *sizes[1].start()
        })
        .await;
        assert!(sizes[0].contains(&largest[0]) && sizes[1].contains(&largest[1]), "{largest:?}");
    }

    // With nothing left to discover, only the first size can make large packets.
    let env = [("FELIX_INITIAL_MTU", "5000"), ("FELIX_MTU_UPPER_BOUND", "1200")];
    let [up, _] = watch(&broker, &["pub", "s", &"x".repeat(SIZE)], &env).await;
    assert_eq!(up.into_iter().max(), Some(5000));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_peer_is_asked_to_ack_less_often_unless_that_is_disabled() {
    let acks = async |variable, value| {
        let broker = setup("").env(variable, value).env("FELIX_MTU_UPPER_BOUND", "1200").start();
        let raw = Raw::subscriber(&broker, "s", 1 << 30).await;
        connect(&broker).await.publish("s", "x").await.unwrap();
        raw.deliveries().await.events().await;
        raw.quic.stats().frame_rx.ack_frequency
    };
    assert!(acks("FELIX_ACK_ELICITING_THRESHOLD", "20").await > 0);
    assert_eq!(acks("FELIX_ACK_FREQ_DISABLE", "1").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn keep_alives_are_sent_and_a_silent_peer_is_dropped() {
    let broker = setup("").env("FELIX_KEEPALIVE_MS", "5").start();
    let raw = Raw::connect(&broker, Role::Event).await;
    // The default would take over three minutes.
    until(async || raw.quic.stats().frame_rx.ping > 100).await;

    let broker = setup("").env("FELIX_MAX_IDLE_TIMEOUT_MS", "2000").start();
    let mut frozen = subscriber(&broker, &["s"], &[("FELIX_MAX_IDLE_TIMEOUT_MS", "0")]);
    frozen.signal(Signal::STOP);
    until(async || broker.metric("felix_connections") == Some(0.0)).await;
}

#[test]
#[cfg(target_os = "linux")]
fn io_threads_are_as_many_as_asked_on_both_sides() {
    for count in [0, 3] {
        let variable = ("FELIX_IO_RUNTIME_THREADS", count.to_string());
        let broker = setup("").env(variable.0, &variable.1).start();
        let reader = subscriber(&broker, &["s", "--count", "5000"], &[(variable.0, &variable.1)]);
        let threads =
            [&*broker, &reader].map(|process| crate::ingress::threads(process, "felix-io").len());
        assert_eq!(threads, [count; 2]);
        broker.client(["pub", "s"]).stdin(lines(5000, 1)).run().success();
        assert_eq!(reader.finish().success(), lines(5000, 1));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_clamped_socket_buffer_gives_one_warning() {
    let broker = setup("").env("FELIX_UDP_RECV_BUFFER", "1000000000").start();
    assert_eq!(broker.stderr().matches("sysctl -w net.core.rmem_max=1000000000").count(), 1);
}
