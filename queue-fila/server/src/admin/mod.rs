//! The admin calls.

mod cluster;
pub(crate) mod config;
mod inspect;
mod keys;
mod messages;
mod queues;
mod scripts;

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use felix_fila_auth::Session;
use felix_fila_wire::fila::{
    Code, Fault,
    admin::{Call, Page},
};
use serde::Serialize;

pub(crate) use self::queues::{create_queue, edit_queue};
use crate::{
    access::{self, Operation},
    limits,
    mesh::{self, Peer},
    meta::Definition,
    node::Node,
    raft::Deposed,
};

/// The JSON result of the call in `json`, if `caller` may make it.
pub(crate) async fn answer(
    node: &Arc<Node>,
    caller: &Session,
    json: &[u8],
) -> Result<Bytes, Fault> {
    answer_call(node, caller, parse(json)?).await
}

pub(crate) fn parse(json: &[u8]) -> Result<Call, Fault> {
    if json.len() > limits::ADMIN_BYTES {
        let message =
            format!("the call has {} bytes, over the limit of {}", json.len(), limits::ADMIN_BYTES);
        return Err(Fault::invalid(message));
    }
    serde_json::from_slice(json).map_err(|error| Fault::invalid(format!("bad admin call: {error}")))
}

/// The JSON result of `call`, if `caller` may make it.
pub(crate) async fn answer_call(
    node: &Arc<Node>,
    caller: &Session,
    call: Call,
) -> Result<Bytes, Fault> {
    let operation = Operation::of_call(&call);
    operation.check(caller)?;
    let audit = operation.audit(caller);
    execute(node, caller, call, false).await.inspect(|_| audit())
}

/// As [`answer`], for a call that the node at `from` has checked and passed on.
pub(crate) async fn answer_relayed(
    node: &Arc<Node>,
    from: SocketAddr,
    json: &[u8],
) -> Result<Bytes, Fault> {
    let call = serde_json::from_slice(json).map_err(|error| Fault::invalid(error.to_string()))?;
    execute(node, &access::trusted(from)?, call, true).await
}

/// Has `peer` answer a call.
async fn relay(peer: &Peer, call: &Call) -> Result<Bytes, Fault> {
    peer.call_raw(&mesh::Call::Admin, vec![encode(call)?]).await
}

/// The peer that must answer a call about a queue. If there is none, this node leads the queue, and
/// what it has applied is at least as new as the call.
async fn leader(node: &Node, queue: &str, relayed: bool) -> Result<Option<Arc<Peer>>, Fault> {
    let peer = node.locate(queue, relayed).await?;
    if peer.is_none() && !node.mesh().is_alone() {
        node.queue(queue)?.0.group.confirm().await.map_err(Deposed::refusal)?;
    }
    Ok(peer)
}

async fn execute(
    node: &Arc<Node>,
    caller: &Session,
    call: Call,
    relayed: bool,
) -> Result<Bytes, Fault> {
    let elsewhere = match &call {
        Call::InspectQueue { queue }
        | Call::Peek { queue, .. }
        | Call::Purge { queue, .. }
        | Call::PurgeAll { queue }
        | Call::Redrive { queue, .. } => leader(node, queue, relayed).await?,
        Call::ClusterStatus {} => None,
        Call::ListBrokers {} => node.meta_leader().ok().flatten().filter(|_| !relayed),
        Call::InspectThrottle { .. } | Call::ListThrottles { .. } if !relayed => {
            node.sync().await.and_then(|()| node.meta_leader())?
        }
        // Whatever the call reads is then at least as new as the call.
        _ => node.sync().await.map(|()| None)?,
    };
    if let Some(peer) = elsewhere {
        return relay(&peer, &call).await;
    }
    match call {
        Call::CreateQueue { queue, settings } => {
            let draft = Definition { name: queue, settings: *settings, ..Definition::default() };
            encode(create_queue(node, draft).await?)
        }
        Call::UpdateQueue { queue, settings, unset, request } => {
            encode(queues::update(node, caller, &queue, *settings, unset, request).await?)
        }
        Call::DeleteQueue { queue } => encode(queues::delete(node, caller, queue).await?),
        Call::Pause { queue, key, request } => {
            encode(queues::set_paused(node, &queue, key, true, request).await?)
        }
        Call::Resume { queue, key, request } => {
            encode(queues::set_paused(node, &queue, key, false, request).await?)
        }
        Call::ListQueues { after } => encode(inspect::list(node, after).await?),
        Call::InspectQueue { queue } => encode(inspect::queue(node, &queue).await?),
        Call::InspectThrottle { name } => encode(inspect::throttle(node, name).await?),
        Call::ListThrottles { after } => encode(inspect::throttles(node, after).await?),
        Call::Peek { queue, count, key, after } => {
            encode(messages::peek(node, &queue, count, key, after).await?)
        }
        Call::Purge { queue, key } => encode(messages::purge(node, &queue, key).await?),
        Call::PurgeAll { queue } => encode(messages::purge_all(node, &queue).await?),
        Call::Redrive { queue, count, key } => {
            encode(messages::redrive(node, &queue, count, key).await?)
        }
        Call::TryScript { source, sample } => encode(scripts::trial(node, source, *sample).await?),
        Call::SetConfig { key, value, request } => {
            encode(config::set(node, key, value, request).await?)
        }
        Call::GetConfig { key } => encode(node.runtime_store.get(&key).as_deref()),
        Call::DeleteConfig { key } => encode(config::delete(node, key).await?),
        Call::ListConfig { prefix, after } => encode(config::list(node, &prefix, after)),
        Call::CreateKey { name, grants, certificate, sqs } => {
            encode(keys::create(node, caller, &name, &grants, certificate, sqs).await?)
        }
        Call::ClusterStatus {} => encode(cluster::status(node)),
        Call::ListBrokers {} => encode(crate::control_plane::brokers(node)),
        Call::AddNode { id, addr } => encode(cluster::add(node, id, addr).await?),
        Call::RemoveNode { id } => encode(cluster::remove(node, id).await?),
        Call::ListKeys { after } => encode(keys::list(node, after)),
        Call::GrantKey { id, add, remove, request } => {
            encode(keys::grant(node, caller, id, &add, &remove, request).await?)
        }
        Call::RevokeKey { id } => encode(keys::revoke(node, caller, id).await?),
    }
}

pub(crate) fn encode(result: impl Serialize) -> Result<Bytes, Fault> {
    serde_json::to_vec(&result).map(Bytes::from).map_err(storage)
}

pub(crate) fn storage(error: impl ToString) -> Fault {
    Fault::refused(Code::STORAGE, error.to_string())
}

/// A page of `items`, which goes on after the last one's name if `more` follow.
fn page<T>(items: Vec<T>, more: bool, name: impl Fn(&T) -> String) -> Page<T> {
    Page { next: items.last().filter(|_| more).map(name), items }
}
