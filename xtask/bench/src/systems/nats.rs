//! Core NATS over TLS.

use std::sync::Arc;

use anyhow::Result;

use super::site::{CERTIFICATE, KEY, Program};
use super::{Server, Site, Tasks, send_framed};
use crate::clients::nats::{connect, message};
use crate::flow::Flow;

pub(super) const PROGRAM: Program = Program {
    name: "nats-server",
    debian: Some("/usr/sbin"),
    install: "apt-get install nats-server",
};

pub(super) fn start(mut server: Server, args: &[&str]) -> Result<Server> {
    let port = server.addr.port().to_string();
    let command = PROGRAM.find()?.args(["--addr", "127.0.0.1", "--port", &port]).args(args);
    server.spawn(command)?.wait_for_stderr("Server is ready");
    Ok(server)
}

pub(super) fn start_with_tls(site: &Site) -> Result<Server> {
    let mut server = site.server()?;
    server.issue_certificate();
    start(server, &["--tls", "--tlscert", CERTIFICATE, "--tlskey", KEY])
}

pub(super) async fn fanout(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    for receiver in 0..flow.workload.receivers {
        let (open, mut messages) = connect(server.addr, server.ca.as_deref(), Some("b")).await?;
        let flow = flow.clone();
        tasks.spawn(async move {
            let _open = open;
            loop {
                flow.deliver(receiver, message(&mut messages, |_| ()).await?)?;
            }
        });
    }
    let (requests, _) = connect(server.addr, server.ca.as_deref(), None).await?;
    let opening = format!("PUB b {}\r\n", flow.workload.size);
    send_framed(requests, opening.into(), flow, tasks);
    Ok(())
}
