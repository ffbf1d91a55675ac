//! The admin calls.

mod cluster;
pub(crate) mod config;
mod history;
mod inspect;
mod jobs;
mod keys;
mod messages;
mod queues;
mod schedules;
mod scripts;
mod topics;

use std::{ops::Bound, sync::Arc};

use bytes::Bytes;
use felix_fila_admission::{Room, check_json};
use felix_fila_auth::{MasterKey, Session};
use felix_fila_wire::fila::{
    Code, WireError,
    admin::{Call, Page},
    limits::PAYLOAD_BYTES,
};
use fila_replication::{Deposed, Peer, Storage, stopping, transport::encode};

use crate::{
    access::Operation,
    budgets::{Budgets, NODES},
    catalog::Catalog,
    control_plane::ControlPlane,
    definitions::Definitions,
    levels, limits,
    peer_calls::{Asker, PeerCall},
    registry::{Definition, Registry},
    routing::Pool,
    schedules::Edit,
};

pub(crate) struct Admin {
    pub(crate) definitions: Definitions,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) storage: Storage,
    pub(crate) budgets: Budgets,
    pub(crate) control_plane: ControlPlane,
    pub(crate) sqs_master_key: Option<MasterKey>,
    pub(crate) pool: Arc<Pool>,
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
        let asker = queue_of_job_call(&call).map(|queue| Asker::new(caller, queue));
        // A key may lose its grant during a wait.
        let wait = matches!(call, Call::WaitJob { .. }).then(|| call.clone());
        let leader = self.locate(&call, false).await?;
        let _place =
            wait.as_ref().filter(|_| leader.is_some()).map(|_| self.place_to_wait()).transpose()?;
        let pool = if leader.is_some() { &self.budgets.relayed } else { &self.budgets.answers };
        let mut room = pool.room(caller.peer().ip());
        room.reserve(match (&call, &leader) {
            (Call::Peek { .. }, Some(_)) => limits::PAGE_BYTES + PAYLOAD_BYTES,
            // It finds out how much it needs.
            (Call::Peek { .. } | Call::ListJobs { .. }, None) => 0,
            _ => usize::from(is_page(&call)) * limits::PAGE_BYTES,
        })
        .await;
        let json = match (leader, asker) {
            (Some(peer), None) => relay(&peer, &call).await?,
            (Some(peer), Some(asker)) => self.relay_for(asker, &peer, &call).await?,
            (None, None) => self.execute(caller, call, &mut room).await?,
            (None, Some(asker)) => self.execute_as_leader(call, &asker, &mut room).await?,
        };
        wait.iter().try_for_each(|call| Operation::of_call(call).check(caller))?;
        audit();
        room.resize(json.len());
        Ok((json, room))
    }

    /// As [`answer`](Self::answer), for a call that another node has checked and passed on.
    pub(crate) async fn answer_relayed(
        &self,
        json: &[u8],
        asker: &Asker,
    ) -> Result<Bytes, WireError> {
        let call =
            serde_json::from_slice(json).map_err(|why| WireError::invalid(why.to_string()))?;
        self.locate(&call, true).await?;
        self.execute_as_leader(call, asker, &mut self.budgets.answers.room(NODES)).await
    }

    /// Has `peer` answer a call about jobs or schedules.
    async fn relay_for(&self, asker: Asker, peer: &Peer, call: &Call) -> Result<Bytes, WireError> {
        let relayed =
            async { peer.call_raw(&PeerCall::AdminFor(asker), vec![encode(call)?]).await };
        let Call::WaitJob { .. } = call else { return relayed.await };
        let answer =
            self.storage.shutdown.run_until_cancelled(relayed).await.ok_or_else(stopping)?;
        answer.map_err(jobs::repeatable)
    }

    /// The peer that must answer `call`. If there is none, what this node has applied is at least as
    /// new as the call. One that was `relayed` goes no further.
    async fn locate(&self, call: &Call, relayed: bool) -> Result<Option<Arc<Peer>>, WireError> {
        let meta = &self.definitions.meta;
        if let Some(queue) = queue_of_job_call(call) {
            queues::main_side(queue, "reached for jobs and schedules")?;
            levels::require("a call about jobs or schedules", meta.level())?;
            return self.leader_of(queue, relayed).await;
        }
        match call {
            Call::History { queue: Some(_) } if meta.level() < 2 => Ok(None),
            Call::History { queue: None } => Ok(None),
            Call::InspectQueue { queue }
            | Call::History { queue: Some(queue) }
            | Call::Peek { queue, .. }
            | Call::Purge { queue, .. }
            | Call::PurgeAll { queue }
            | Call::Redrive { queue, .. } => self.leader_of(queue, relayed).await,
            Call::InspectTopic { topic } => self.catalog.locate_topic(topic, relayed).await,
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
            Call::CreateTopic { topic, settings } => {
                encode(self.create_topic(caller, &topic, settings).await?)
            }
            Call::UpdateTopic { topic, settings, request } => {
                encode(self.update_topic(caller, &topic, settings, request).await?)
            }
            Call::DeleteTopic { topic } => encode(self.delete_topic(topic).await?),
            Call::ListTopics { after } => encode(self.list_topics(after).await?),
            Call::Bind { topic, queue, stream, from } => {
                encode(self.bind(caller, topic, &queue, stream, from).await?)
            }
            Call::Unbind { topic, queue } => encode(self.unbind(&topic, &queue).await?),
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
            Call::History { queue: None } => encode(self.history_of_all().await),
            call => self.execute_as_leader(call, &Asker::default(), room).await,
        }
    }

    /// The calls that only the leader of a queue, or of the meta group, can answer.
    async fn execute_as_leader(
        &self,
        call: Call,
        asker: &Asker,
        room: &mut Room,
    ) -> Result<Bytes, WireError> {
        let catalog = &*self.catalog;
        match call {
            Call::InspectQueue { queue } => encode(self.inspect_here(&queue).await?),
            Call::InspectTopic { topic } => encode(self.inspect_topic_here(&topic).await?),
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
            Call::History { queue } => encode(self.history_here(queue.as_deref())),
            Call::GetJob { queue, id } => {
                encode(self.job(&queue, id, asker, room).await?.report().await?)
            }
            Call::WaitJob { queue, id, wait_ms } => {
                encode(self.job(&queue, id, asker, room).await?.wait(wait_ms).await?)
            }
            Call::CancelJob { queue, id } => {
                encode(self.job(&queue, id, asker, room).await?.cancel().await?)
            }
            Call::RedriveJob { queue, id } => {
                encode(self.job(&queue, id, asker, room).await?.redrive().await?)
            }
            Call::RescheduleJob { queue, id, at, delay_ms } => {
                encode(self.job(&queue, id, asker, room).await?.reschedule(at, delay_ms).await?)
            }
            Call::ListJobs { queue, state, key, header, count, after } => {
                let filter = jobs::Filter { state, key, header };
                encode(self.list_jobs(&queue, filter, count, after, room).await?)
            }
            Call::CreateSchedule { queue, name, terms } => encode(
                self.edit_schedule(&queue, &name, Edit::Create(terms, asker.key.clone())).await?,
            ),
            Call::UpdateSchedule { queue, name, terms } => {
                encode(self.edit_schedule(&queue, &name, Edit::Update(terms)).await?)
            }
            Call::PauseSchedule { queue, name } => {
                encode(self.edit_schedule(&queue, &name, Edit::SetPaused(true)).await?)
            }
            Call::ResumeSchedule { queue, name } => {
                encode(self.edit_schedule(&queue, &name, Edit::SetPaused(false)).await?)
            }
            Call::RunSchedule { queue, name } => {
                encode(self.ask_schedule(&queue, &name, Edit::Run).await?)
            }
            Call::DeleteSchedule { queue, name } => {
                encode(self.ask_schedule(&queue, &name, Edit::Delete).await?)
            }
            Call::GetSchedule { queue, name } => encode(self.schedule(&queue, &name)?),
            Call::ListSchedules { queue, after } => encode(self.list_schedules(&queue, after)?),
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
    use Call::{ListConfig, ListJobs, ListKeys, ListQueues, ListSchedules, ListThrottles, Peek};
    matches!(
        call,
        Peek { .. }
            | ListQueues { .. }
            | Call::ListTopics { .. }
            | ListThrottles { .. }
            | ListConfig { .. }
            | ListKeys { .. }
            | ListJobs { .. }
            | ListSchedules { .. }
    )
}

/// The queue of a call about jobs or schedules.
fn queue_of_job_call(call: &Call) -> Option<&str> {
    match call {
        Call::GetJob { queue, .. }
        | Call::WaitJob { queue, .. }
        | Call::CancelJob { queue, .. }
        | Call::RedriveJob { queue, .. }
        | Call::RescheduleJob { queue, .. }
        | Call::ListJobs { queue, .. }
        | Call::CreateSchedule { queue, .. }
        | Call::UpdateSchedule { queue, .. }
        | Call::PauseSchedule { queue, .. }
        | Call::ResumeSchedule { queue, .. }
        | Call::GetSchedule { queue, .. }
        | Call::RunSchedule { queue, .. }
        | Call::DeleteSchedule { queue, .. }
        | Call::ListSchedules { queue, .. } => Some(queue),
        _ => None,
    }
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

/// The first `most` names past `after` whose definitions are `wanted`, and the last if more follow.
fn names(
    registry: &Registry,
    after: Option<String>,
    most: usize,
    wanted: fn(&Definition) -> bool,
) -> (Vec<String>, Option<String>) {
    let later = registry
        .definitions()
        .range((Bound::Excluded(after.unwrap_or_default()), Bound::Unbounded));
    let mut names =
        later.filter(|(_, definition)| wanted(definition)).map(|(name, _)| name.clone());
    let page: Vec<String> = names.by_ref().take(most).collect();
    let next = page.last().filter(|_| names.next().is_some()).cloned();
    (page, next)
}
