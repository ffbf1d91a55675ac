//! `fila cluster`.

use anyhow::Result;
use felix_fila::fila::{BrokerReport, NodeReport};
use felix_fila_cli::{note, print, table};
use serde_json::{Value, json};

use super::{Connection, archive::Place, show};

const EXAMPLES: &str = "\
Examples:
  fila cluster status
  fila cluster brokers
  fila cluster add 4=fila-4:5557
  fila cluster remove 2   # moves node 2's queues to the others, and deletes its copies";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub(super) enum Command {
    /// Show each node as the one that answers sees it
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the Felix brokers that have this cluster as their control plane
    Brokers {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a node that is running with an empty data directory, and wait until it has caught up
    Add {
        /// Its cluster.node_id, and where other nodes reach it
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_node)]
        node: (u64, String),
    },
    /// Move a node's queues to the others, and take it out of the cluster
    Remove {
        /// Its cluster.node_id
        id: u64,
    },
    /// Make a stopped node a cluster of one, when most of the others are gone for good
    Recover(Place),
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Status { json } => {
                let nodes = connection.admin().await?.cluster_status().await?;
                if json {
                    return show::print_json(&nodes.iter().map(node_json).collect::<Value>());
                }
                let header = ["NODE", "ADDRESS", "STATE", "META", "QUEUES", "LEADS", "NOTE"];
                print(table(header, nodes.into_iter().map(row)))?;
            }
            Self::Brokers { json } => {
                let brokers = connection.admin().await?.felix_brokers().await?;
                if json {
                    return show::print_json(&brokers.iter().map(broker_json).collect::<Value>());
                }
                let header =
                    ["BROKER", "VERSION", "CONNECTIONS", "SUBSCRIBERS", "PUBLISHED", "DROPPED"];
                print(table(header, brokers.into_iter().map(broker_row)))?;
            }
            Self::Add { node: (id, addr) } => {
                show::with_progress("catching up", connection.admin().await?.add_node(id, &addr))
                    .await?;
                note(format_args!("added node {id}"));
            }
            Self::Remove { id } => {
                show::with_progress("moving its queues", connection.admin().await?.remove_node(id))
                    .await?;
                note(format_args!("removed node {id}"));
            }
            Self::Recover(place) => place.rebuild("recovering", fila_server::recover).await?,
        }
        Ok(())
    }
}

fn parse_node(text: &str) -> Result<(u64, String), &'static str> {
    let node =
        text.split_once('=').and_then(|(id, addr)| Some((id.parse().ok()?, addr.to_owned())));
    node.ok_or("expected ID=HOST:PORT, such as 4=fila-4:5557")
}

fn row(node: NodeReport) -> [String; 7] {
    let version = node.server.map(|server| format!("{server}, level {}", node.level.unwrap_or(1)));
    let scrub = node.scrub.into_iter().flat_map(|scrub| {
        let counts = [(scrub.healed, "healed"), (scrub.waiting, "damaged"), (scrub.lost, "lost")];
        let found = counts.into_iter().filter(|(count, _)| *count > 0);
        let found = found.map(|(count, what)| format!("{} {what}", show::messages(count)));
        scrub.percent.map(|percent| format!("scrubbing, {percent}%")).into_iter().chain(found)
    });
    let note: Vec<String> = node.error.or(version).into_iter().chain(scrub).collect();
    [
        node.id.to_string(),
        node.addr.unwrap_or_else(|| "-".into()),
        node.state.as_str().replace('_', " "),
        if node.meta_leader { "leader" } else { "-" }.into(),
        node.queues_kept.to_string(),
        node.queues_led.to_string(),
        note.join("; "),
    ]
}

fn broker_row(broker: BrokerReport) -> [String; 6] {
    let counts = broker.load.map(|l| [l.connections, l.subscribers, l.published, l.dropped]);
    let count = |at: usize| counts.map_or_else(|| "-".into(), |counts| counts[at].to_string());
    [broker.addr, broker.version, count(0), count(1), count(2), count(3)]
}

fn broker_json(broker: &BrokerReport) -> Value {
    let load = broker.load.as_ref().map(|load| {
        json!({
            "age_ms": load.age.as_millis() as u64,
            "uptime_ms": load.uptime.as_millis() as u64,
            "connections": load.connections,
            "streams": load.streams,
            "subscribers": load.subscribers,
            "published": load.published,
            "dropped": load.dropped,
        })
    });
    json!({
        "addr": broker.addr,
        "external_addr": broker.external_addr,
        "version": broker.version,
        "load": load,
    })
}

fn node_json(node: &NodeReport) -> Value {
    let scrub = node.scrub.map(|scrub| {
        json!({
            "finished": scrub.finished,
            "percent": scrub.percent,
            "healed": scrub.healed,
            "waiting": scrub.waiting,
            "lost": scrub.lost,
        })
    });
    json!({
        "id": node.id,
        "addr": node.addr,
        "state": node.state.as_str(),
        "meta_leader": node.meta_leader,
        "queues_kept": node.queues_kept,
        "queues_led": node.queues_led,
        "server": node.server,
        "level": node.level,
        "scrub": scrub,
        "error": node.error,
    })
}
