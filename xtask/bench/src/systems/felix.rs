//! Felix at its defaults or with a shipped profile, through the SDK at its defaults.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use felix_fila::felix::{Batch, ClientConfig, Subscription};
use felix_fila::{Client, Received};
use felix_fila_config::Env;
use felix_fila_harness::{Broker, Kind};
use felix_fila_quic::Transport;
use futures_util::future::try_join_all;

use super::{Server, Site, Tasks, confirm, topic};
use crate::flow::Flow;
use crate::workload::{CACHE_KEYS, Job, Network, Workload};

const THROUGHPUT: &str = include_str!("../../../../deploy/felix-throughput.yml");
const LATENCY: &str = include_str!("../../../../deploy/felix-latency.yml");

pub(super) fn start(site: &Site, workload: Workload) -> Result<Server> {
    let broker = match (workload.tuned, workload.period) {
        (false, _) => site.felix(),
        (true, None) => site.felix().config(THROUGHPUT),
        (true, Some(_)) => site.felix().config(LATENCY),
    };
    let settings = network_settings(workload).into_iter();
    with_broker(site.server()?, settings.fold(broker, |it, (k, v)| it.env(k, v)).start())
}

/// A broker at its defaults, whose control plane has a topic that claims some streams.
pub(super) async fn start_with_topic(site: &Site) -> Result<Server> {
    let server = topic::start(site, &["durable.*"]).await?;
    let http = server.brokers[0].listener(Kind::FILA.http_key).context("Fila has no HTTP port")?;
    with_broker(
        server,
        site.felix().env("FELIX_CONTROLPLANE_URL", format!("http://{http}")).start(),
    )
}

/// A broker at its defaults, whose clients connect to its NATS port.
pub(super) fn start_with_nats(site: &Site) -> Result<Server> {
    let mut server = site.server()?;
    let broker =
        server.brokers.push_mut(site.felix().env("FELIX_NATS_BIND", "127.0.0.1:0").start());
    server.addr = broker.listener("nats_bind").context("Felix has no NATS port")?;
    Ok(server)
}

fn with_broker(mut server: Server, broker: Broker) -> Result<Server> {
    let certificate = server.dir().join("cert.pem");
    std::fs::write(&certificate, broker.client(["cert"]).run().success())?;
    (server.addr, server.ca) = (broker.addr(), Some(certificate));
    server.brokers.push(broker);
    Ok(server)
}

/// The variables that fit QUIC to the workload's network, for a server and its clients alike.
pub(super) fn network_settings(workload: Workload) -> Vec<(&'static str, &'static str)> {
    let ethernet = [("FELIX_MTU_UPPER_BOUND", "1452"), ("FELIX_MAX_UDP_PAYLOAD", "1452")];
    let buffers = [("FELIX_UDP_SEND_BUFFER", "212992"), ("FELIX_UDP_RECV_BUFFER", "212992")];
    match workload.network {
        Network::Loopback | Network::FarNodes => Vec::new(),
        Network::Ethernet | Network::FarClients => ethernet.into(),
        Network::Stock => [ethernet, buffers].concat(),
    }
}

/// A client's transport settings: this process's, and then the network's.
pub(super) fn transport(workload: Workload) -> Result<Transport> {
    let network = network_settings(workload).into_iter().map(|(k, v)| (k.into(), v.into()));
    Ok(Transport::load(&std::env::vars_os().chain(network).collect::<Env>())?.config)
}

async fn connect(server: &Server, workload: Workload) -> Result<Client> {
    let config = ClientConfig::from_env()?.ca_file(server.ca.as_ref().context("no certificate")?);
    let config = config.transport(transport(workload)?);
    Ok(Client::builder().felix(server.addr.to_string()).felix_config(config).connect().await?)
}

fn streams(Workload { job, lanes, .. }: Workload) -> Vec<String> {
    let prefix = if job == (Job::Acked { durable: true }) { "durable" } else { "bench" };
    (0..lanes).map(|lane| format!("{prefix}.{lane}")).collect()
}

pub(super) async fn fanout(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let streams = streams(flow.workload);
    for receiver in 0..flow.workload.receivers {
        let client = connect(server, flow.workload).await?;
        let subscribe = streams.iter().map(|stream| client.subscribe(stream).into_future());
        for subscription in try_join_all(subscribe).await? {
            let (client, flow) = (client.clone(), flow.clone());
            tasks.spawn(async move {
                let _open = client;
                match flow.workload.reads_batches {
                    true => read_batches(subscription, &flow, receiver).await,
                    false => read_events(subscription, &flow, receiver).await,
                }
            });
        }
    }
    publish(server, flow, tasks).await
}

async fn read_events(mut subscription: Subscription, flow: &Flow, receiver: usize) -> Result<()> {
    while let Some(received) = subscription.next().await {
        match received? {
            Received::Event(event) => flow.deliver(receiver, event.payload())?,
            Received::Gap(gap) => bail!("a subscriber lost events: {gap:?}"),
        }
    }
    Ok(())
}

async fn read_batches(mut subscription: Subscription, flow: &Flow, receiver: usize) -> Result<()> {
    while let Some(batch) = subscription.next_batch().await {
        match batch? {
            Batch::Events(all) => all.payloads().try_for_each(|it| flow.deliver(receiver, it))?,
            Batch::Gap(gap) => bail!("a subscriber lost events: {gap:?}"),
        }
    }
    Ok(())
}

pub(super) async fn publish(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (Workload { job, batch, .. }, streams) = (flow.workload, streams(flow.workload));
    let client = connect(server, flow.workload).await?;
    // The first publish opens a connection, which a paced flow would count against its schedule.
    client.publish("warm-up", "").await?;
    let sent = confirm(tasks, |_| Ok(()));
    tasks.spawn(async move {
        for stream in streams.iter().cycle() {
            let payloads = flow.next(batch).await;
            if job == Job::Singles {
                for payload in payloads {
                    client.publish(stream, payload).no_ack().await?;
                }
            } else if matches!(job, Job::Acked { .. }) {
                let publish = client.publish_batch(stream, payloads).at_least_once();
                let _ = sent.send(publish.send().await?);
            } else {
                client.publish_batch(stream, payloads).no_ack().await?;
            }
        }
        Ok(())
    });
    Ok(())
}

/// As many tasks as the window has room for, each making one call after another.
pub(super) async fn cache(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let client = connect(server, flow.workload).await?;
    let values = flow.payloads.make(0..CACHE_KEYS);
    let entries: Arc<[_]> = (0..CACHE_KEYS).map(|key| format!("key:{key}")).zip(values).collect();
    let put = |(key, value): &(String, bytes::Bytes)| client.cache().put(key, value.clone());
    try_join_all(entries.iter().map(|entry| put(entry).into_future())).await?;
    for _ in 0..flow.workload.window {
        let (client, entries, flow) = (client.clone(), entries.clone(), flow.clone());
        tasks.spawn(async move {
            let cache = client.cache();
            loop {
                let (key, value) = &entries[(flow.take(1).await.start % CACHE_KEYS) as usize];
                if flow.workload.job == Job::Puts {
                    cache.put(key, value.clone()).await?;
                } else {
                    ensure!(cache.get(key).await?.as_ref() == Some(value), "{key} has changed");
                }
                flow.answered();
            }
        });
    }
    Ok(())
}
