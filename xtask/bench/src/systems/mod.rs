//! The brokers under test: how each is started, and how its clients carry a [`Flow`].

mod echo;
mod felix;
pub(crate) mod fila;
mod ideal_share;
mod jetstream;
mod link;
mod log;
mod nats;
mod python;
mod rabbitmq;
pub(crate) mod relay;
mod site;
pub(crate) mod topic;
mod valkey;
mod valkey_streams;

use std::sync::Arc;

use anyhow::Result;
pub(crate) use site::{Server, Site};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
pub(crate) use valkey_streams::Durability;

use crate::clients::Writer;
use crate::flow::Flow;
use crate::workload::{Job, Network, Workload};

/// A run's clients. They run until they are aborted, so any end is a failure.
pub(crate) type Tasks = tokio::task::JoinSet<Result<()>>;

/// A server together with the client that drives it. A number is how many nodes it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum System {
    Felix,
    /// Felix's NATS port, over plain TCP.
    FelixNats,
    Nats,
    /// The same server without TLS.
    PlainNats,
    Valkey,
    /// Raw quinn streams through one process: what QUIC allows Felix.
    Relay,
    Fila(usize),
    JetStream,
    /// The same server, whose replay is asked for in batches.
    JetStreamPull,
    RabbitMq(usize),
    ValkeyStreams(Durability),
    /// Writes and syncs with no server: what the disk allows Fila.
    Log,
    /// Workers that take two tenants' jobs in turn, with no server: what fairness allows Fila.
    IdealShare,
    /// Round trips to an echo: what a long link allows a cluster.
    BareLink,
    /// Python's subscribers and workers, each with the server that it is made for.
    PythonFelix,
    PythonFila,
    NatsPy,
    Celery,
}

impl System {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Felix | Self::FelixNats | Self::PythonFelix => "Felix",
            Self::Nats | Self::PlainNats => "NATS",
            Self::Valkey => "Valkey",
            Self::Relay => "Bare quinn",
            Self::Fila(_) | Self::PythonFila => "Fila",
            Self::NatsPy => "nats-py",
            Self::Celery => "Celery",
            Self::JetStream => "JetStream",
            Self::JetStreamPull => "JetStream pull",
            Self::RabbitMq(_) => "RabbitMQ",
            Self::ValkeyStreams(Durability::Always) => "Valkey always",
            Self::ValkeyStreams(Durability::EverySecond) => "Valkey everysec",
            Self::ValkeyStreams(Durability::Majority) => "Valkey WAITAOF",
            Self::Log => "Bare log",
            Self::IdealShare => "Ideal share",
            Self::BareLink => "Bare link",
        }
    }

    /// How to install it, if it is a peer that is not installed.
    pub(crate) fn missing(self) -> Option<String> {
        match self {
            Self::Felix
            | Self::FelixNats
            | Self::Fila(_)
            | Self::Relay
            | Self::Log
            | Self::IdealShare
            | Self::BareLink => None,
            Self::Nats | Self::PlainNats | Self::JetStream | Self::JetStreamPull => {
                nats::PROGRAM.find().err()
            }
            Self::Valkey | Self::ValkeyStreams(_) => valkey::PROGRAM.find().err(),
            Self::RabbitMq(_) => rabbitmq::PROGRAM.find().err(),
            Self::PythonFelix | Self::PythonFila => python::find("felix-fila").err(),
            Self::NatsPy => python::find("python").and(nats::PROGRAM.find()).err(),
            Self::Celery => python::find("celery").and(valkey::PROGRAM.find()).err(),
        }
        .map(|error| format!("{} is left out: {error}", self.name()))
    }

    /// Whether one server has to do for all the runs of a row.
    pub(crate) fn starts_slowly(self) -> bool {
        matches!(self, Self::RabbitMq(_))
    }

    pub(crate) async fn start(self, site: &Site, workload: Workload) -> Result<Server> {
        let mut server = self.launch(site, workload).await?;
        if workload.network == Network::FarClients {
            let (addr, links) = (server.addr, server.links()?);
            let is_quic = matches!(self, Self::Felix | Self::Relay);
            server.addr = if is_quic { links.udp(addr)? } else { links.tcp(addr)? };
        }
        Ok(server)
    }

    async fn launch(self, site: &Site, workload: Workload) -> Result<Server> {
        match self {
            Self::Felix if matches!(workload.job, Job::Acked { .. }) => {
                felix::start_with_topic(site).await
            }
            Self::Felix | Self::PythonFelix => felix::start(site, workload),
            Self::FelixNats => felix::start_with_nats(site),
            Self::Nats => nats::start_with_tls(site),
            Self::PlainNats | Self::NatsPy => nats::start(site.server()?, &[]),
            Self::Valkey => valkey::start_with_tls(site),
            Self::Relay => relay::start(site, workload),
            Self::Fila(_) if matches!(workload.job, Job::Publish | Job::Replay) => {
                topic::start(site, &[]).await
            }
            Self::Fila(nodes) => fila::start(site, nodes, workload).await,
            Self::JetStream | Self::JetStreamPull => jetstream::start(site),
            Self::RabbitMq(nodes) => rabbitmq::start(site, nodes),
            Self::ValkeyStreams(durability) => valkey_streams::start(site, durability).await,
            Self::BareLink => echo::start(site).await,
            Self::PythonFila => fila::start(site, 1, workload).await,
            Self::Celery => valkey::start(site),
            Self::Log | Self::IdealShare => site.server(),
        }
    }

    /// Connects its clients to `server`, and leaves them in `tasks` carrying `flow`.
    pub(crate) async fn load(
        self,
        server: &Server,
        flow: &Arc<Flow>,
        tasks: &mut Tasks,
    ) -> Result<()> {
        let flow = flow.clone();
        match (self, flow.workload.job) {
            (Self::Felix, Job::Gets | Job::Puts) => felix::cache(server, flow, tasks).await,
            (Self::Felix, _) => felix::fanout(server, flow, tasks).await,
            (Self::FelixNats | Self::Nats | Self::PlainNats, job) => match job {
                Job::Requests | Job::MixedRequests => nats::requests(server, flow, tasks).await,
                _ => nats::fanout(server, flow, tasks).await,
            },
            (Self::Valkey, Job::Gets | Job::Puts) => valkey::cache(server, flow, tasks).await,
            (Self::Valkey, _) => valkey::fanout(server, flow, tasks).await,
            (Self::Relay, _) => relay::fanout(server, flow, tasks).await,
            (Self::Fila(_), Job::Tenants(heavy) | Job::Burst(heavy)) => {
                fila::tenants(server, heavy, flow, tasks).await
            }
            (Self::Fila(_), Job::Publish) => topic::publish(server, flow, tasks).await,
            (Self::Fila(_), Job::Replay) => topic::replay(server, flow, tasks).await,
            (Self::Fila(_), _) => fila::queue(server, flow, tasks).await,
            (Self::JetStream, Job::Replay) => jetstream::replay_pushed(server, flow, tasks).await,
            (Self::JetStreamPull, Job::Replay) => {
                jetstream::replay_pulled(server, flow, tasks).await
            }
            (Self::JetStream | Self::JetStreamPull, Job::Publish) => {
                jetstream::publish(server, flow, tasks).await
            }
            (Self::JetStream | Self::JetStreamPull, _) => {
                jetstream::queue(server, flow, tasks).await
            }
            (Self::RabbitMq(_), _) => rabbitmq::queue(server, flow, tasks).await,
            (Self::ValkeyStreams(_), Job::Tenants(heavy)) => {
                valkey_streams::tenants(server, heavy, flow, tasks).await
            }
            (Self::ValkeyStreams(durability), _) => {
                valkey_streams::queue(server, durability, flow, tasks).await
            }
            (Self::PythonFelix, _) => python::felix_subscriber(server, flow, tasks).await,
            (Self::NatsPy, _) => python::nats_subscriber(server, flow, tasks).await,
            (Self::PythonFila, _) => python::fila_worker(server, flow, tasks).await,
            (Self::Celery, _) => python::celery_worker(server, flow, tasks).await,
            (Self::BareLink, _) => echo::round_trips(server, flow, tasks).await,
            (Self::Log, _) => log::queue(server, flow, tasks),
            (Self::IdealShare, _) => ideal_share::burst(flow, tasks).await,
        }
    }
}

/// Takes calls that have been sent, and fails the run unless each is confirmed and passes `check`.
fn confirm<T, E: Into<anyhow::Error>, Call: Future<Output = Result<T, E>> + Send + 'static>(
    tasks: &mut Tasks,
    mut check: impl FnMut(T) -> Result<()> + Send + 'static,
) -> UnboundedSender<Call> {
    let (sent, mut unconfirmed) = unbounded_channel::<Call>();
    tasks.spawn(async move {
        while let Some(call) = unconfirmed.recv().await {
            check(call.await.map_err(Into::into)?)?;
        }
        Ok(())
    });
    sent
}

/// Sends the flow's messages for ever, each between `opening` and a line ending, as both NATS and
/// Valkey frame them.
fn send_framed(mut requests: Writer, opening: Vec<u8>, flow: Arc<Flow>, tasks: &mut Tasks) {
    let limit = (256 << 10) / flow.workload.size as u64;
    tasks.spawn(async move {
        loop {
            for number in flow.take(limit).await {
                requests.put(&opening);
                flow.payloads.put(number, &mut requests.queued);
                requests.put(b"\r\n");
            }
            requests.flush().await?;
        }
    });
}
