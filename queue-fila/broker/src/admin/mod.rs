//! The admin calls.

mod cluster;
pub(crate) mod config;
mod inspect;
mod keys;
mod messages;
mod queues;
mod scripts;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_admission::{Room, check_json};
use felix_fila_auth::{MasterKey, Session};
use felix_fila_wire::fila::{
    Code, WireError,
    admin::{Call, Page},
    limits::PAYLOAD_BYTES,
};
use fila_replication::{Deposed, Peer, Storage, transport::encode};

use crate::{
    access::Operation,
    budgets::{Budgets, NODES},
    catalog::Catalog,
    control_plane::ControlPlane,
    definitions::Definitions,
    limits,
    peer_calls::PeerCall,
    registry::Definition,
};

pub(crate) struct Admin {
    pub(crate) definitions: Definitions,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) storage: Storage,
    pub(crate) budgets: Budgets,
    pub(crate) control_plane: ControlPlane,
    pub(crate) sqs_master_key: Option<MasterKey>,
}

impl Admin {
    /// The JSON result of `call`, if `caller` may make it, and the room that it holds in memory.
    pub(crate) async fn answer(
        &self,
        caller: &Session,
        call: Call,
    ) -> Result<(Bytes, Room), WireError> {
        let operation = Operation::of_call(&call);
        operation.check(caller)?;
        let audit = operation.audit(caller);
        let leader = self.locate(&call, false).await?;
        let pool = if leader.is_some() { &self.budgets.relayed } else { &self.budgets.answers };
        let mut room = pool.room(caller.peer().ip());
        room.reserve(match (&call, &leader) {
            (Call::Peek { .. }, Some(_)) => limits::PAGE_BYTES + PAYLOAD_BYTES,
            // It finds out how much it needs.
            (Call::Peek { .. }, None) => 0,
            _ => usize::from(is_page(&call)) * limits::PAGE_BYTES,
        })
        .await;
        let json = match leader {
            Some(peer) => relay(&peer, &call).await?,
            None => self.execute(caller, call, &mut room).await?,
        };
        audit();
        room.resize(json.len());
        Ok((json, room))
    }

    /// As [`answer`](Self::answer), for a call that another node has checked and passed on.
    pub(crate) async fn answer_relayed(&self, json: &[u8]) -> Result<Bytes, WireError> {
        let call =
            serde_json::from_slice(json).map_err(|why| WireError::invalid(why.to_string()))?;
        self.locate(&call, true).await?;
        self.execute_as_leader(call, &mut self.budgets.answers.room(NODES)).await
    }

    /// The peer that must answer `call`. If there is none, what this node has applied is at least as
    /// new as the call. One that was `relayed` goes no further.
    async fn locate(&self, call: &Call, relayed: bool) -> Result<Option<Arc<Peer>>, WireError> {
        let meta = &self.definitions.meta;
        match call {
            Call::InspectQueue { queue }
            | Call::Peek { queue, .. }
            | Call::Purge { queue, .. }
            | Call::PurgeAll { queue }
            | Call::Redrive { queue, .. } => self.leader_of(queue, relayed).await,
            Call::ClusterStatus {} => Ok(None),
            Call::ListBrokers {} => Ok(meta.leader().ok().flatten().filter(|_| !relayed)),
            Call::InspectThrottle { .. } | Call::ListThrottles { .. } if !relayed => {
                meta.sync().await.and_then(|()| meta.leader())
            }
            _ => meta.sync().await.map(|()| None),
        }
    }

    /// As [`locate`](Self::locate), for a call about one queue.
    async fn leader_of(&self, queue: &str, relayed: bool) -> Result<Option<Arc<Peer>>, WireError> {
        let peer = self.catalog.locate(queue, relayed).await?;
        if peer.is_none() && !self.definitions.meta.mesh.is_alone() {
            self.catalog.queue(queue)?.0.group.confirm().await.map_err(Deposed::refusal)?;
        }
        Ok(peer)
    }

    async fn execute(
        &self,
        caller: &Session,
        call: Call,
        room: &mut Room,
    ) -> Result<Bytes, WireError> {
        let (definitions, meta) = (&self.definitions, &*self.definitions.meta);
        match call {
            Call::CreateQueue { queue, settings } => {
                let draft =
                    Definition { name: queue, settings: *settings, ..Definition::default() };
                encode(self.create_queue(draft).await?)
            }
            Call::UpdateQueue { queue, settings, unset, request } => {
                encode(self.update_queue(caller, &queue, *settings, unset, request).await?)
            }
            Call::DeleteQueue { queue } => encode(queues::delete(meta, caller, queue).await?),
            Call::Pause { queue, key, request } => {
                encode(self.set_paused(&queue, key, true, request).await?)
            }
            Call::Resume { queue, key, request } => {
                encode(self.set_paused(&queue, key, false, request).await?)
            }
            Call::ListQueues { after } => encode(self.list_queues(after).await?),
            Call::TryScript { source, sample } => {
                encode(scripts::trial(definitions, &self.storage.executor, source, *sample).await?)
            }
            Call::SetConfig { key, value, request } => {
                encode(config::set(meta, key, value, request).await?)
            }
            Call::GetConfig { key } => encode(meta.store.get(&key).as_deref()),
            Call::DeleteConfig { key } => encode(config::delete(meta, key).await?),
            Call::ListConfig { prefix, after } => encode(config::list(meta, &prefix, after)),
            Call::CreateKey { name, grants, certificate, sqs } => {
                let master = self.sqs_master_key.as_ref();
                encode(keys::create(meta, master, caller, &name, &grants, certificate, sqs).await?)
            }
            Call::ListKeys { after } => encode(keys::list(meta, after)),
            Call::GrantKey { id, add, remove, request } => {
                encode(keys::grant(meta, caller, id, &add, &remove, request).await?)
            }
            Call::RevokeKey { id } => encode(keys::revoke(meta, caller, id).await?),
            Call::ClusterStatus {} => encode(cluster::status(meta)),
            Call::AddNode { .. } if definitions.settings.peers.is_empty() => {
                Err(WireError::invalid(
                    "this node has no cluster.listen_addr; set it and cluster.peers, and restart it",
                ))
            }
            Call::AddNode { id, addr } => encode(cluster::add(meta, id, addr).await?),
            Call::RemoveNode { id } => encode(cluster::remove(meta, id).await?),
            call => self.execute_as_leader(call, room).await,
        }
    }

    /// The calls that only the leader of a queue, or of the meta group, can answer.
    async fn execute_as_leader(&self, call: Call, room: &mut Room) -> Result<Bytes, WireError> {
        let catalog = &*self.catalog;
        match call {
            Call::InspectQueue { queue } => encode(self.inspect_here(&queue).await?),
            Call::InspectThrottle { name } => encode(self.inspect_throttle(name).await?),
            Call::ListThrottles { after } => encode(self.list_throttles(after).await?),
            Call::ListBrokers {} => encode(self.control_plane.brokers()),
            Call::Peek { queue, count, key, after } => encode(
                messages::peek(catalog, &self.storage, &queue, count, key, after, room).await?,
            ),
            Call::Purge { queue, key } => encode(messages::purge(catalog, &queue, key).await?),
            Call::PurgeAll { queue } => {
                encode(messages::purge_all(catalog, &queue, self.definitions.meta.level()).await?)
            }
            Call::Redrive { queue, count, key } => {
                encode(messages::redrive(catalog, &queue, count, key).await?)
            }
            _ => Err(WireError::invalid("nodes do not pass that call on")),
        }
    }
}

pub(crate) fn parse(json: &[u8]) -> Result<Call, WireError> {
    if json.len() > limits::ADMIN_BYTES {
        let message =
            format!("the call has {} bytes, over the limit of {}", json.len(), limits::ADMIN_BYTES);
        return Err(WireError::invalid(message));
    }
    let invalid =
        |why: &dyn std::fmt::Display| WireError::invalid(format!("bad admin call: {why}"));
    check_json(json, limits::ADMIN_VALUES).map_err(|why| invalid(&why))?;
    serde_json::from_slice(json).map_err(|why| invalid(&why))
}

/// Whether a call's result is a page of a listing, which may be long.
pub(crate) fn is_page(call: &Call) -> bool {
    use Call::{ListConfig, ListKeys, ListQueues, ListThrottles, Peek};
    matches!(
        call,
        Peek { .. }
            | ListQueues { .. }
            | ListThrottles { .. }
            | ListConfig { .. }
            | ListKeys { .. }
    )
}

/// Has `peer` answer a call.
async fn relay(peer: &Peer, call: &Call) -> Result<Bytes, WireError> {
    peer.call_raw(&PeerCall::Admin, vec![encode(call)?]).await
}

/// The error for what is this node's fault.
pub(crate) fn internal(error: impl ToString) -> WireError {
    WireError::refused(Code::STORAGE, error.to_string())
}

/// A page of `items`, which goes on after the last one's name if `more` follow.
fn page<T>(items: Vec<T>, more: bool, name: impl Fn(&T) -> String) -> Page<T> {
    Page { next: items.last().filter(|_| more).map(name), items }
}
