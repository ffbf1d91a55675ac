//! Valkey over TLS, for fanout and as a cache.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::site::{CERTIFICATE, KEY, Program};
use super::{Server, Site, Tasks, send_framed};
use crate::clients::{connect, resp};
use crate::flow::Flow;
use crate::workload::{CACHE_KEYS, Job};

pub(super) const PROGRAM: Program = Program {
    name: "valkey-server",
    debian: None,
    install: "micromamba create -p DIR -c conda-forge valkey-server; PATH=DIR/bin:$PATH",
};

/// Adds a node to `server`. Snapshots are off, so that they take nothing from the run.
pub(super) fn spawn(server: &mut Server, addr: SocketAddr, settings: &str) -> Result<()> {
    let dir = server.dir().join(addr.port().to_string());
    std::fs::create_dir(&dir)?;
    let command = PROGRAM.find()?.args(["--bind", "127.0.0.1", "--save", "", "--dir"]).args([dir]);
    let node = server.spawn(command.args(settings.split_whitespace()))?;
    node.wait_for_stdout("Ready to accept connections");
    Ok(())
}

pub(super) fn start(site: &Site) -> Result<Server> {
    let mut server = site.server()?;
    let addr = server.addr;
    spawn(&mut server, addr, &format!("--port {}", addr.port()))?;
    Ok(server)
}

pub(super) fn start_with_tls(site: &Site) -> Result<Server> {
    let mut server = site.server()?;
    server.issue_certificate();
    let addr = server.addr;
    let settings = format!(
        "--port 0 --tls-port {} --tls-auth-clients no --tls-cert-file ../{CERTIFICATE} \
         --tls-key-file ../{KEY} --client-output-buffer-limit pubsub 0 0 0",
        addr.port()
    );
    spawn(&mut server, addr, &settings)?;
    Ok(server)
}

pub(super) async fn fanout(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    // A message has the form of a command, and all but its payload is known beforehand.
    let (size, opening) = (flow.workload.size, resp::opening("message b", flow.workload.size));
    for receiver in 0..flow.workload.receivers {
        let (mut requests, mut messages) = connect(server.addr, server.ca.as_deref()).await?;
        resp::send(&mut requests, "SUBSCRIBE b").await?;
        while messages.line().await? != b":1" {}
        let (flow, opening) = (flow.clone(), opening.clone());
        tasks.spawn(async move {
            let _open = requests;
            loop {
                let message = messages.take(opening.len() + size + 2).await?;
                flow.deliver(receiver, &message[opening.len()..][..size])?;
            }
        });
    }
    let (mut requests, _) = connect(server.addr, server.ca.as_deref()).await?;
    resp::send(&mut requests, "CLIENT REPLY OFF").await?;
    send_framed(requests, resp::opening("PUBLISH b", size), flow, tasks);
    Ok(())
}

/// One connection, whose requests are encoded beforehand.
pub(super) async fn cache(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut requests, mut replies) = connect(server.addr, server.ca.as_deref()).await?;
    let (values, puts) = (flow.payloads.make(0..CACHE_KEYS), flow.workload.job == Job::Puts);
    let mut commands = Vec::new();
    for (key, value) in values.iter().enumerate() {
        let (mut set, get) = (Vec::new(), resp::command(&format!("GET key:{key}")));
        resp::put(&mut set, &[b"SET", format!("key:{key}").as_bytes(), value]);
        requests.put(&set);
        commands.push(if puts { set } else { get });
    }
    requests.flush().await?;
    for _ in &values {
        resp::ok(&mut replies).await?;
    }
    let sender = flow.clone();
    tasks.spawn(async move {
        loop {
            // Several writes are in flight, so that the server never waits for the client.
            for number in sender.take(sender.workload.window / 4).await {
                requests.put(&commands[(number % CACHE_KEYS) as usize]);
            }
            requests.flush().await?;
        }
    });
    tasks.spawn(async move {
        for value in values.iter().cycle() {
            match puts {
                true => resp::ok(&mut replies).await?,
                false => ensure!(resp::bytes(&mut replies).await? == value, "a value has changed"),
            }
            flow.answered();
        }
        Ok(())
    });
    Ok(())
}
