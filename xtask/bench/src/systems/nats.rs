//! Core NATS over TLS, through async-nats.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_nats::{ConnectOptions, Subject};
use felix_fila_harness::Command;
use futures_util::StreamExt;

use super::{NATS_SERVER, Server, Site, Tasks};
use crate::flow::Flow;

const SUBJECT: &str = "bench";

pub(super) async fn fanout(site: &Site, flow: &Arc<Flow>, tasks: &mut Tasks) -> Result<Server> {
    let dir = site.scratch()?;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    std::fs::write(dir.path().join("cert.pem"), identity.cert.pem())?;
    std::fs::write(dir.path().join("key.pem"), identity.signing_key.serialize_pem())?;
    let args = "--addr 127.0.0.1 --port -1 --tls --tlscert cert.pem --tlskey key.pem";
    let process = Command::new(NATS_SERVER).args(args.split(' ')).dir(&dir).try_spawn()?;
    process.wait_for_stderr("Server is ready");
    let log = process.stderr();
    let addr = log.lines().find_map(|line| Some(line.split_once("client connections on ")?.1));
    let addr = addr.context("nats-server logged no address")?;

    let workload = flow.workload();
    let connect = || {
        ConnectOptions::new()
            .require_tls(true)
            .add_root_certificates(dir.path().join("cert.pem"))
            .skip_subject_validation(true)
            // A fuller subscription drops messages.
            .subscription_capacity(workload.window as usize)
            .connect(addr)
    };
    for receiver in 0..workload.receivers {
        let (client, flow) = (connect().await?, flow.clone());
        let mut subscription = client.subscribe(SUBJECT).await?;
        // `flush` only writes. An answer, here "no responders", shows that the server has read.
        let _ = client.request("nobody", "".into()).await;
        tasks.spawn(async move {
            let _open = client;
            while let Some(message) = subscription.next().await {
                flow.deliver(receiver, &message.payload)?;
            }
            Ok(())
        });
    }
    let (client, flow) = (connect().await?, flow.clone());
    tasks.spawn(async move {
        // There is no batch call: the client joins whatever is queued into one write.
        loop {
            for payload in flow.next(workload.batch).await {
                client.publish(Subject::from_static(SUBJECT), payload).await?;
            }
        }
    });
    Ok(Server::Peer { process, _dir: dir })
}
