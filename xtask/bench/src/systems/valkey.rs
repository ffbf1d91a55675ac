//! Valkey Streams with a consumer group, syncing before every reply.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use felix_fila_harness::Command;

use super::{Server, Site, Tasks, VALKEY_SERVER, resp};
use crate::flow::Flow;

/// Snapshots and log rewrites are off, so that they take nothing from the run.
const SETTINGS: [[&str; 2]; 5] = [
    ["--bind", "127.0.0.1"],
    ["--appendonly", "yes"],
    ["--appendfsync", "always"],
    ["--auto-aof-rewrite-percentage", "0"],
    ["--save", ""],
];

pub(super) async fn queue(site: &Site, flow: &Arc<Flow>, tasks: &mut Tasks) -> Result<Server> {
    let dir = site.scratch()?;
    // Valkey cannot pick a port itself.
    let addr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let command = Command::new(VALKEY_SERVER).args(["--port", &addr.port().to_string()]);
    let process = command.args(SETTINGS.as_flattened()).dir(&dir).try_spawn()?;
    process.wait_for_stdout("Ready to accept connections");

    consume(addr, flow.clone(), tasks).await?;
    produce(addr, flow.clone(), tasks).await?;
    Ok(Server::Peer { process, _dir: dir })
}

async fn produce(addr: SocketAddr, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut requests, mut ids) = resp::connect(addr).await?;
    tasks.spawn(async move {
        loop {
            for payload in flow.next(flow.workload().window).await {
                requests.queue(&[b"XADD", b"jobs", b"*", b"p", &payload]);
            }
            requests.flush().await?;
        }
    });
    tasks.spawn(async move {
        loop {
            ids.bytes().await?;
        }
    });
    Ok(())
}

/// Acks have a connection of their own, since a blocked read would hold them up. An acked entry is
/// not deleted, which spares Valkey work that Fila does.
async fn consume(addr: SocketAddr, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut reads, mut entries) = resp::connect(addr).await?;
    let (mut acks, mut confirmations) = resp::connect(addr).await?;
    reads.send("XGROUP CREATE jobs workers $ MKSTREAM").await?;
    entries.ok().await?;

    let count = flow.workload().window;
    let read = format!("XREADGROUP GROUP workers one COUNT {count} BLOCK 0 STREAMS jobs >");
    let checker = flow.clone();
    tasks.spawn(async move {
        reads.send(&read).await?;
        loop {
            // [[stream, [[id, [field, payload]], ...]]]
            entries.array().await?;
            reads.send(&read).await?;
            entries.array().await?;
            entries.bytes().await?;
            let mut ack = String::from("XACK jobs workers");
            for _ in 0..entries.array().await? {
                entries.array().await?;
                ack.extend([" ", str::from_utf8(entries.bytes().await?)?]);
                entries.array().await?;
                entries.bytes().await?;
                checker.check(0, entries.bytes().await?)?;
            }
            acks.send(&ack).await?;
        }
    });
    tasks.spawn(async move {
        loop {
            flow.finish(0, confirmations.integer().await?);
        }
    });
    Ok(())
}
