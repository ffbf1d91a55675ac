//! The admin calls.

mod config;
mod inspect;
mod keys;
mod messages;
mod queues;
mod scripts;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_auth::Session;
use felix_fila_wire::fila::{
    Code, Fault,
    admin::{Call, Page},
};
use serde::Serialize;

pub(crate) use self::queues::edit_queue;
use crate::{access::Operation, limits, node::Node};

/// The JSON result of the call in `json`, if `caller` may make it.
pub(crate) async fn answer(
    node: &Arc<Node>,
    caller: &Session,
    json: &[u8],
) -> Result<Bytes, Fault> {
    if json.len() > limits::ADMIN_BYTES {
        let message =
            format!("the call has {} bytes, over the limit of {}", json.len(), limits::ADMIN_BYTES);
        return Err(Fault::invalid(message));
    }
    let call = serde_json::from_slice(json)
        .map_err(|error| Fault::invalid(format!("bad admin call: {error}")))?;
    let operation = Operation::of_call(&call);
    operation.check(caller)?;
    let audit = operation.audit(caller);
    execute(node, caller, call).await.inspect(|_| audit())
}

async fn execute(node: &Arc<Node>, caller: &Session, call: Call) -> Result<Bytes, Fault> {
    // Whatever the call reads is then at least as new as the call.
    node.meta.confirm().await.map_err(|why| Fault::refused(Code::UNAVAILABLE, why.to_string()))?;
    match call {
        Call::CreateQueue { queue, settings } => {
            encode(queues::create(node, queue, *settings).await?)
        }
        Call::UpdateQueue { queue, settings, unset } => {
            encode(queues::update(node, &queue, *settings, unset).await?)
        }
        Call::DeleteQueue { queue } => encode(queues::delete(node, queue).await?),
        Call::Pause { queue, key } => encode(queues::set_paused(node, &queue, key, true).await?),
        Call::Resume { queue, key } => encode(queues::set_paused(node, &queue, key, false).await?),
        Call::ListQueues { after } => encode(inspect::list(node, after).await?),
        Call::InspectQueue { queue } => encode(inspect::queue(node, &queue).await?),
        Call::InspectThrottle { name } => encode(inspect::throttle(node, name).await?),
        Call::Peek { queue, count, key, after } => {
            encode(messages::peek(node, &queue, count, key, after).await?)
        }
        Call::Purge { queue, key } => encode(messages::purge(node, &queue, key).await?),
        Call::Redrive { queue, count, key } => {
            encode(messages::redrive(node, &queue, count, key).await?)
        }
        Call::TryScript { source, sample } => encode(scripts::trial(node, source, *sample).await?),
        Call::SetConfig { key, value } => encode(config::set(node, key, value).await?),
        Call::GetConfig { key } => encode(node.runtime_store.get(&key).as_deref()),
        Call::DeleteConfig { key } => encode(config::delete(node, key).await?),
        Call::ListConfig { prefix, after } => encode(config::list(node, &prefix, after)),
        Call::CreateKey { name, grants, certificate } => {
            encode(keys::create(node, caller, &name, &grants, certificate).await?)
        }
        Call::ListKeys { after } => encode(keys::list(node, after)),
        Call::GrantKey { id, add, remove } => {
            encode(keys::grant(node, caller, id, &add, &remove).await?)
        }
        Call::RevokeKey { id } => encode(keys::revoke(node, caller, id).await?),
    }
}

fn encode(result: impl Serialize) -> Result<Bytes, Fault> {
    serde_json::to_vec(&result).map(Bytes::from).map_err(storage)
}

fn storage(error: impl ToString) -> Fault {
    Fault::refused(Code::STORAGE, error.to_string())
}

/// A page of `items`, which goes on after the last one's name if `more` follow.
fn page<T>(items: Vec<T>, more: bool, name: impl Fn(&T) -> String) -> Page<T> {
    Page { next: items.last().filter(|_| more).map(name), items }
}
