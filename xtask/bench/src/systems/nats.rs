//! `nats-server`, and the loads of core NATS, which Felix's NATS port gets too.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;

use super::site::{CERTIFICATE, KEY, Program};
use super::{Server, Site, Tasks, send_framed};
use crate::clients::nats::{connect, has_message, message};
use crate::flow::Flow;
use crate::workload::{Job, Workload};

/// As long as those that NATS's clients make, as is each new inbox.
const INBOX: &str = "_INBOX.benchbenchbenchbenchbe";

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
    publish(server, flow, tasks).await
}

pub(super) async fn publish(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (requests, _) = connect(server.addr, server.ca.as_deref(), None).await?;
    let opening = format!("PUB b {}\r\n", flow.workload.size);
    send_framed(requests, opening.into(), flow, tasks);
    Ok(())
}

/// One connection asks, and another answers each request with its payload.
pub(super) async fn requests(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let Workload { job, size, window, .. } = flow.workload;
    let (ca, inbox) = (server.ca.as_deref(), format!("{INBOX}.*"));
    let (mut answers, mut questions) = connect(server.addr, ca, Some("echo")).await?;
    let (mut requests, mut replies) = connect(server.addr, ca, Some(&inbox)).await?;
    tasks.spawn(async move {
        loop {
            answers.put(b"PUB ");
            let payload = message(&mut questions, |reply_to| answers.put(reply_to)).await?;
            write!(answers.queued, " {}\r\n", payload.len())?;
            answers.put(payload);
            answers.put(b"\r\n");
            if !has_message(&questions) {
                answers.flush().await?;
            }
        }
    });
    let receiver = flow.clone();
    tasks.spawn(async move {
        loop {
            receiver.deliver(0, message(&mut replies, |_| ()).await?)?;
        }
    });
    tasks.spawn(async move {
        loop {
            for number in flow.take(window).await {
                let out = &mut requests.queued;
                if job == Job::MixedRequests && number % 2 == 1 {
                    // The shared inbox is subscription 1.
                    let (inbox, sid) = (format!("_INBOX.{number:022}"), number + 1);
                    write!(out, "SUB {inbox} {sid}\r\nUNSUB {sid} 1\r\n")?;
                    write!(out, "PUB echo {inbox} {size}\r\n")?;
                } else {
                    write!(out, "PUB echo {INBOX}.{number} {size}\r\n")?;
                }
                flow.payloads.put(number, out);
                requests.put(b"\r\n");
            }
            requests.flush().await?;
        }
    });
    Ok(())
}
