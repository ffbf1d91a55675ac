//! Brokers to test against, and ways to watch them.

mod fleet;
mod joined;
mod keys;
mod nats;
mod plane;
mod raw;
mod relay;
mod web;

use std::path::PathBuf;
use std::time::Duration;

use felix_fila::felix::{
    Batch, Client, ClientConfig, Event, Events, Received, Stats, Subscription,
};
use felix_fila_harness::{Broker, BrokerBuilder, PATIENCE, Process};
pub(crate) use fleet::Fleet;
pub(crate) use joined::Joined;
pub(crate) use keys::{Guarded, ROOT};
pub(crate) use nats::{NATS, Nats};
pub(crate) use plane::{Plane, Renewals};
pub(crate) use raw::{Raw, publish_frame};
pub(crate) use relay::Relay;
pub(crate) use web::{HTTP, Web};

/// Settings under which every event is its own batch, so that queues can be counted in events.
pub(crate) const SINGLES: &str = "event_batch_max_events: 1\n";

/// A broker with these lines in its file.
pub(crate) fn setup(yaml: &str) -> BrokerBuilder {
    Broker::felix(env!("CARGO_BIN_EXE_felix")).config(yaml)
}

pub(crate) fn start(yaml: &str) -> Broker {
    setup(yaml).start()
}

/// A file of the repository.
pub(crate) fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub(crate) fn profile(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("deploy/felix-{name}.yml"))).unwrap()
}

pub(crate) fn certificate(broker: &Broker) -> PathBuf {
    broker.setup().data_dir().join("dev-cert.pem")
}

pub(crate) fn trusting(broker: &Broker) -> ClientConfig {
    ClientConfig::default().ca_file(certificate(broker))
}

pub(crate) async fn connect(broker: &Broker) -> Client {
    connect_with(broker, |_| ()).await
}

pub(crate) async fn connect_with(
    broker: &Broker,
    change: impl FnOnce(&mut ClientConfig),
) -> Client {
    let mut config = trusting(broker);
    change(&mut config);
    Client::connect(broker.addr().to_string(), config).await.unwrap()
}

/// `felix sub` with these arguments and variables, once it is live.
pub(crate) fn subscriber(broker: &Broker, args: &[&str], env: &[(&str, &str)]) -> Process {
    let command = broker.client(["sub"]).args(args);
    let process =
        env.iter().fold(command, |command, (name, value)| command.env(name, value)).spawn();
    process.wait_for_stderr("subscribed");
    process
}

/// Numbered lines of `size` bytes or more, from 1.
pub(crate) fn lines(count: usize, size: usize) -> String {
    (1..=count).map(|number| format!("{number:0size$}\n")).collect()
}

pub(crate) async fn patiently<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the wait ends")
}

/// Whether `future` is still waiting after a moment. A slow machine can only make this true, so
/// it must be followed by proof that the future ends for the right reason.
pub(crate) async fn stays_pending(future: &mut (impl Future + Unpin)) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    patiently(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// The first statistics that satisfy `condition`.
pub(crate) async fn stats_when(client: &Client, condition: impl Fn(&Stats) -> bool) -> Stats {
    until(async || condition(&client.admin().stats().await.unwrap())).await;
    client.admin().stats().await.unwrap()
}

pub(crate) async fn next(subscription: &mut Subscription) -> Received {
    patiently(subscription.next()).await.expect("the subscription goes on").unwrap()
}

pub(crate) async fn next_event(subscription: &mut Subscription) -> Event {
    match next(subscription).await {
        Received::Event(event) => event,
        Received::Gap(gap) => panic!("expected an event, got {gap:?}"),
    }
}

pub(crate) async fn next_events(subscription: &mut Subscription) -> Events {
    match patiently(subscription.next_batch()).await.unwrap().unwrap() {
        Batch::Events(events) => events,
        Batch::Gap(gap) => panic!("expected events, got {gap:?}"),
    }
}

/// One stream's events and gaps as runs, such as `1-4 (5-9) 10-10`, checked to be in order.
#[derive(Debug, Default)]
pub(crate) struct Timeline(Vec<(bool, u64, u64)>);

impl Timeline {
    pub(crate) fn note(&mut self, is_gap: bool, first: u64, count: u64) {
        assert!(self.0.is_empty() || first == self.last() + 1, "{first} comes after {self}");
        match self.0.last_mut() {
            Some((kind, _, last)) if *kind == is_gap => *last += count,
            _ => self.0.push((is_gap, first, first + count - 1)),
        }
    }

    pub(crate) fn last(&self) -> u64 {
        self.0.last().map_or(0, |&(_, _, last)| last)
    }

    pub(crate) fn missed(&self) -> u64 {
        self.0.iter().filter(|run| run.0).map(|(_, first, last)| last - first + 1).sum()
    }

    /// Reads until event `last` is accounted for.
    pub(crate) async fn read(subscription: &mut Subscription, last: u64) -> Self {
        let mut timeline = Self::default();
        while timeline.last() < last {
            match next(subscription).await {
                Received::Event(event) => timeline.note(false, event.position().seq, 1),
                Received::Gap(gap) => {
                    timeline.note(true, gap.position().unwrap().seq, gap.missed().unwrap())
                }
            }
        }
        timeline
    }

    /// What `felix sub --json` has printed of `stream`, which was new when it subscribed.
    pub(crate) fn printed(process: &Process, stream: &str) -> Self {
        let mut timeline = Self::default();
        for line in process.stdout().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            match line["seq"].as_u64() {
                _ if line["stream"] != stream => {}
                Some(seq) => timeline.note(false, seq, 1),
                None => timeline.note(true, timeline.last() + 1, line["gap"].as_u64().unwrap()),
            }
        }
        timeline
    }
}

impl std::fmt::Display for Timeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |&(is_gap, first, last): &(bool, u64, u64)| match is_gap {
            true => format!("({first}-{last})"),
            false => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join(" "))
    }
}
