//! Valkey Streams with a consumer group. An acked entry is not deleted and the log is never
//! rewritten, which spares Valkey work that Fila does.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::site::free_addrs;
use super::{Server, Site, Tasks, send_framed, valkey};
use crate::clients::{Reader, connect, resp};
use crate::flow::Flow;
use crate::workload::{HEAVY, JOB_TIME, WORKERS};

/// What has happened to a write when it is confirmed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// It will be synced within a second.
    EverySecond,
    /// It is synced.
    Always,
    /// It is synced on the primary, and on one of two replicas.
    Majority,
}

pub(super) async fn start(site: &Site, durability: Durability) -> Result<Server> {
    let mut server = site.server()?;
    let fsync = if durability == Durability::EverySecond { "everysec" } else { "always" };
    let settings = format!(
        "--appendonly yes --appendfsync {fsync} --auto-aof-rewrite-percentage 0 \
         --repl-diskless-sync-delay 0 --port"
    );
    let primary = server.addr;
    valkey::spawn(&mut server, primary, &format!("{settings} {}", primary.port()))?;
    let (mut requests, mut replies) = connect(primary, None).await?;
    resp::send(&mut requests, "XGROUP CREATE jobs workers $ MKSTREAM").await?;
    resp::ok(&mut replies).await?;
    if durability == Durability::Majority {
        for addr in free_addrs::<2>()? {
            let replica = format!("{settings} {} --replicaof 127.0.0.1", addr.port());
            valkey::spawn(&mut server, addr, &format!("{replica} {}", primary.port()))?;
        }
        server.processes[1..].iter().for_each(|node| node.wait_for_stdout("Finished with success"));
        resp::send(&mut requests, "SET ready yes").await?;
        resp::send(&mut requests, "WAITAOF 1 2 30000").await?;
        resp::ok(&mut replies).await?;
        ensure!(synced_replicas(&mut replies).await? == 2, "the replicas did not catch up");
    }
    Ok(server)
}

/// Acks have a connection of their own, since a blocked read would hold them up.
///
/// With replicas, only the acks wait for them. That covers the enqueues before, and is faster than
/// also confirming those apart, as Fila does.
pub(super) async fn queue(
    server: &Server,
    durability: Durability,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let (mut reads, mut entries) = connect(server.addr, None).await?;
    let (mut acks, mut confirmations) = connect(server.addr, None).await?;
    let (read, checker, finisher) = (read(flow.workload.window), flow.clone(), flow.clone());
    let waits = durability == Durability::Majority;
    tasks.spawn(async move {
        resp::send(&mut reads, &read).await?;
        loop {
            let count = count_entries(&mut entries).await?;
            resp::send(&mut reads, &read).await?;
            let mut ack = String::from("XACK jobs workers");
            for _ in 0..count {
                checker.check(0, entry(&mut entries, &mut ack).await?)?;
            }
            acks.put(&resp::command(&ack));
            if waits {
                // Asked at once, a replica answers before it has synced, and again a second later.
                acks.put(&["WAIT 1 0", "WAITAOF 1 1 0"].map(resp::command).concat());
            }
            acks.flush().await?;
        }
    });
    tasks.spawn(async move {
        loop {
            let count = resp::integer(&mut confirmations).await?;
            if waits {
                resp::integer(&mut confirmations).await?;
                ensure!(synced_replicas(&mut confirmations).await? > 0, "no replica synced");
            }
            finisher.finish(0, count as u64);
        }
    });
    produce(server, flow, tasks).await
}

/// Each worker takes one job at a time. Each job of the heavy tenant adds another, so `heavy` wait.
pub(super) async fn tenants(
    server: &Server,
    heavy: u64,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let add = [&resp::opening("XADD jobs * p", HEAVY.len()), HEAVY, b"\r\n"].concat();
    let (mut requests, mut ids) = connect(server.addr, None).await?;
    requests.put(&add.repeat(heavy as usize));
    requests.flush().await?;
    for _ in 0..heavy {
        resp::bytes(&mut ids).await?;
    }
    for _ in 0..WORKERS {
        let (mut requests, mut replies) = connect(server.addr, None).await?;
        let (flow, add, read) = (flow.clone(), add.clone(), read(1));
        tasks.spawn(async move {
            resp::send(&mut requests, &read).await?;
            loop {
                let mut ack = String::from("XACK jobs workers");
                count_entries(&mut replies).await?;
                let payload = entry(&mut replies, &mut ack).await?;
                let is_heavy = payload == HEAVY;
                if is_heavy {
                    requests.put(&add)
                } else {
                    flow.deliver(0, payload)?
                }
                sleep(JOB_TIME).await;
                requests.put(&resp::command(&ack));
                resp::send(&mut requests, &read).await?;
                if is_heavy {
                    resp::bytes(&mut replies).await?;
                }
                resp::integer(&mut replies).await?;
            }
        });
    }
    produce(server, flow, tasks).await
}

async fn produce(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (requests, mut ids) = connect(server.addr, None).await?;
    send_framed(requests, resp::opening("XADD jobs * p", flow.workload.size), flow, tasks);
    tasks.spawn(async move {
        loop {
            resp::bytes(&mut ids).await?;
        }
    });
    Ok(())
}

fn read(count: u64) -> String {
    format!("XREADGROUP GROUP workers one COUNT {count} BLOCK 0 STREAMS jobs >")
}

/// Starts on the answer to a read, `[[stream, [entry, ...]]]`.
async fn count_entries(replies: &mut Reader) -> Result<usize> {
    resp::array(replies).await?;
    resp::array(replies).await?;
    resp::bytes(replies).await?;
    resp::array(replies).await
}

/// Reads `[id, [field, payload]]`, adds the id to `ack`, and gives the payload.
async fn entry<'a>(replies: &'a mut Reader, ack: &mut String) -> Result<&'a [u8]> {
    resp::array(replies).await?;
    ack.extend([" ", str::from_utf8(resp::bytes(replies).await?)?]);
    resp::array(replies).await?;
    resp::bytes(replies).await?;
    resp::bytes(replies).await
}

/// Reads the answer to a `WAITAOF`.
async fn synced_replicas(replies: &mut Reader) -> Result<usize> {
    resp::array(replies).await?;
    resp::integer(replies).await?;
    resp::integer(replies).await
}
