//! Answering what other nodes ask.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use felix_fila_wire::fila::{Code, Fault};
use tokio::time::timeout;

use super::listener;
use crate::{
    admin::{self, encode},
    mesh::{Call, Hello, Purpose, Stream},
    meta::{self, Verbatim},
    node::Node,
    queue::QueueMachine,
    raft::{Consensus, SnapshotHead},
};

/// How long a call waits for this node to hear of a queue that was only just made.
const NEW_GROUP: Duration = Duration::from_millis(500);

pub(super) async fn answer(
    node: Arc<Node>,
    hello: Arc<Hello>,
    from: SocketAddr,
    call: Call,
    raw: Bytes,
) -> Result<Bytes, Fault> {
    match call {
        Call::Pulse { cluster, leads_version } => {
            listener::check(&node, &Hello { cluster, purpose: Purpose::Calls, ..*hello })?;
            let status = node.mesh().status.lock().since(leads_version);
            encode(status)
        }
        Call::Raft { cluster, group: id, call } => {
            let group = group(&node, cluster, id).await?;
            // An idle group's leader sends nothing, so Raft's own lease cannot protect it.
            let led_by_other = || {
                node.mesh().leader_of(id).is_some_and(|(peer, _)| peer.member() != Some(hello.from))
            };
            if call.is_challenge() && (group.led_term().is_some() || led_by_other()) {
                return Err(Fault::refused(Code::UNAVAILABLE, "the group has a leader"));
            }
            encode(group.answer(call, raw).await?)
        }
        Call::ReadIndex => encode(node.read_index_for(hello.from).await?),
        Call::Propose => encode(node.commit(raw).await?),
        Call::CatchUp(index) => encode(node.heed(index).await?),
        Call::Draw(draw) => encode(node.tokens.answer(&node.meta, draw).await?),
        Call::BrokerReport => crate::control_plane::answer_relayed(&node, &raw).await,
        Call::Admin => admin::answer_relayed(&node, from, &raw).await,
    }
}

pub(super) async fn receive(
    node: &Node,
    hello: &Hello,
    head: SnapshotHead,
    stream: Stream,
) -> anyhow::Result<()> {
    let (id, log) = (head.group, node.log.clone());
    let group = group(node, hello.cluster, id).await?;
    match id {
        meta::GROUP => group.receive(log, head, stream, Verbatim::default()).await?,
        _ => group.receive(log, head, stream, QueueMachine::new(Arc::default())).await?,
    }
    tracing::info!(group = id, "installed a snapshot");
    Ok(())
}

/// The group that a Raft message is for. A blank node joins the cluster of the first that it gets.
async fn group(node: &Node, cluster: Option<u64>, id: u64) -> Result<Arc<Consensus>, Fault> {
    node.join(cluster).await?;
    let started = timeout(NEW_GROUP, node.when_caught_up(|| node.group(id))).await;
    started.map_err(|_| Fault::refused(Code::UNAVAILABLE, "the node has not started that group"))
}
