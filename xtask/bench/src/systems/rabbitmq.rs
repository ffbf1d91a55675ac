//! A RabbitMQ quorum queue, on one node or three.

use std::sync::Arc;

use anyhow::Result;
use felix_fila_harness::Command;

use super::site::{Program, free_addrs};
use super::{Server, Site, Tasks};
use crate::clients::amqp::{self, Channel};
use crate::flow::Flow;

/// What Debian puts on the `PATH` is a wrapper that starts the system's own node.
pub(super) const PROGRAM: Program = Program {
    name: "rabbitmq-server",
    debian: Some("/usr/lib/rabbitmq/bin"),
    install: "micromamba create -p DIR -c conda-forge rabbitmq-server; PATH=DIR/bin:$PATH",
};

/// Erlang's own listeners stay on loopback, and it starts no port mapper that would outlive the run.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";

pub(super) fn start(site: &Site, nodes: usize) -> Result<Server> {
    let mut server = site.server()?;
    let (dir, name) = (server.dir().to_owned(), |node| format!("bench{node}@localhost"));
    let member = |node| format!("cluster_formation.classic_config.nodes.{node} = {}\n", name(node));
    let members: String = (0..nodes).map(member).collect();
    let config = format!("cluster_formation.peer_discovery_backend = classic_config\n{members}");
    std::fs::write(dir.join("rabbitmq.conf"), config)?;
    std::fs::write(dir.join("plugins"), "[].")?;

    let [mapper, ports @ ..] = free_addrs::<7>()?.map(|addr| addr.port());
    let mapper = mapper.to_string();
    server.spawn(Command::new("epmd").args(["-address", "127.0.0.1", "-port", &mapper]))?;
    server.addr.set_port(ports[0]);
    for (node, ports) in ports.chunks(2).take(nodes).enumerate() {
        let command = (PROGRAM.find()?)
            .env("HOME", &dir)
            .env("ERL_FLAGS", ERLANG_FLAGS)
            // Not among those, which a node's helper for finding its peers inherits.
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-noinput")
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", &mapper)
            // With this the script becomes the server, so that its process is the one to end.
            .env("RABBITMQ_ALLOW_INPUT", "1")
            .env("RABBITMQ_ERLANG_COOKIE", dir.file_name().unwrap_or_default())
            .env("RABBITMQ_NODENAME", name(node))
            .env("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODE_PORT", ports[0].to_string())
            .env("RABBITMQ_DIST_PORT", ports[1].to_string())
            .env("RABBITMQ_CONF_ENV_FILE", dir.join("none"))
            .env("RABBITMQ_CONFIG_FILE", dir.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", dir.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", &dir)
            .env("RABBITMQ_LOG_BASE", &dir)
            .env("RABBITMQ_LOGS", "-");
        server.spawn(command)?;
    }
    server.processes[1..].iter().for_each(|node| node.wait_for_stdout("Server startup complete"));
    Ok(server)
}

/// Both clients are on the node that leads the queue. RabbitMQ confirms no ack, so a message counts
/// as finished once its ack is sent, which spares it a wait that the others have.
pub(super) async fn queue(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let mut producer = Channel::open(server.addr).await?;
    producer.declare().await?;
    // Only a node that holds a copy of the queue logs its name.
    server.processes[1..].iter().for_each(|node| node.wait_for_stdout("queue 'jobs'"));
    let mut consumer = Channel::open(server.addr).await?;
    // The flow's window is the only limit: acks that are on their way must not hold back more.
    consumer.consume((4 * flow.workload.window).try_into()?).await?;

    let checker = flow.clone();
    tasks.spawn(async move {
        let mut acked = 0;
        for count in 1.. {
            checker.check(0, consumer.delivery().await?)?;
            if consumer.replies.unread().is_empty() {
                consumer.ack_up_to(count).await?;
                checker.finish(0, count - std::mem::replace(&mut acked, count));
            }
        }
        Ok(())
    });
    let Channel { mut requests, mut replies } = producer;
    tasks.spawn(async move {
        loop {
            amqp::confirmation(&mut replies).await?;
        }
    });
    tasks.spawn(async move {
        loop {
            for payload in flow.next(flow.workload.window).await {
                amqp::put_publish(&mut requests.queued, &payload);
            }
            requests.flush().await?;
        }
    });
    Ok(())
}
