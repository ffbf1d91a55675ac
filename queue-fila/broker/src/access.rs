//! The grant that each request and admin call needs.
//!
//! Both matches name every variant, so a new operation does not compile until it is here.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use felix_fila_auth::{Denied, Kind, Session};
use felix_fila_wire::fila::{
    Action, Code, Request, Settlement, WireError,
    admin::Call,
    limits::DLQ_SUFFIX,
    settings::{QueueSettings, Throttle},
};

use crate::{catalog::split_name, meta::Meta, peer_calls::Asker, registry::Definition};

/// No valid name is this long. A longer one is cut, so that a refusal does not repeat all of it.
const NAME_BYTES: usize = 1024;

/// What a client asks for, as grants and the audit log see it.
pub(crate) struct Operation<'a> {
    name: &'static str,
    need: Need<'a>,
    /// Each needs a grant of its own, since one name binds every queue.
    throttles: &'a [Throttle],
    /// The queue that dead letters are to be moved into.
    target: Option<&'a str>,
    /// It goes into the audit log once it is done.
    audited: bool,
}

enum Need<'a> {
    /// Any key that is in force.
    Key,
    /// A grant for a queue. That of a queue covers its dead-letter queue.
    Queue(Kind, &'a str),
    /// Any grant for a queue.
    Sight(&'a str),
    /// A grant to put messages into a queue.
    Target(&'a str),
    /// `admin` for a queue, or else `produce`, which reaches only the key's own jobs.
    Job(&'a str),
    /// `admin` and `produce` for a queue.
    Schedule(&'a str),
    /// `admin` for a topic and for a queue.
    Binding(&'a str, &'a str),
    /// `admin:*`.
    Server,
    Config(&'a str),
    /// A `config` grant for every key that starts so.
    ConfigPrefix(&'a str),
}

impl Asker {
    pub(crate) fn new(caller: &Session, queue: &str) -> Self {
        Self {
            key: caller.key().map(Into::into),
            is_admin: caller.allows(Kind::Admin, clip(queue)),
        }
    }
}

impl<'a> Operation<'a> {
    pub(crate) fn of_request(request: &'a Request) -> Self {
        match request {
            Request::Hello(_) => Self::new("hello", Need::Key),
            Request::Ping => Self::new("ping", Need::Key),
            // It passes the queue's caps, as a redrive does.
            Request::Enqueue(enqueue) if enqueue.redriven => {
                Self::new("redrive", Need::Queue(Kind::Admin, &enqueue.queue))
            }
            Request::Enqueue(enqueue) => {
                Self::new("enqueue", Need::Queue(Kind::Produce, &enqueue.queue))
            }
            Request::Consume(terms) => {
                Self { throttles: &terms.throttles, ..Self::consuming(&terms.queue) }
            }
            Request::Cancel { queue, .. } => Self::new("cancel", Need::Queue(Kind::Consume, queue)),
            Request::Settle { queue, .. } => Self::settling(queue),
            Request::Backup => Self::new("backup", Need::Server),
            // These need the topic's claims, and `stream_access` checks them.
            Request::Publish(_) => Self::new("publish", Need::Key),
            Request::Read(_) => Self::new("read", Need::Key),
            // The call inside it is checked once it has been read.
            Request::Admin(_) => Self::new("admin", Need::Key),
        }
    }

    pub(crate) fn of_call(call: &'a Call) -> Self {
        let (admin, read) = (|queue| Need::Queue(Kind::Admin, queue), Self::new);
        let change = |name, need| Self { audited: true, ..Self::new(name, need) };
        let define = |name, queue, settings: &'a QueueSettings| Self {
            throttles: settings.throttles.as_deref().unwrap_or_default(),
            target: settings.dead_letter_queue.as_deref(),
            ..change(name, admin(queue))
        };
        match call {
            Call::CreateQueue { queue, settings } => define("create_queue", queue, settings),
            Call::UpdateQueue { queue, settings, .. } => define("update_queue", queue, settings),
            Call::DeleteQueue { queue } => change("delete_queue", admin(queue)),
            Call::Pause { queue, .. } => change("pause", admin(queue)),
            Call::Resume { queue, .. } => change("resume", admin(queue)),
            Call::Purge { queue, .. } => change("purge", admin(queue)),
            Call::PurgeAll { queue } => change("purge_all", admin(queue)),
            Call::Redrive { queue, .. } => change("redrive", admin(queue)),
            Call::InspectQueue { queue } => read("inspect_queue", admin(queue)),
            Call::Peek { queue, .. } => read("peek", admin(queue)),
            Call::GetJob { queue, .. } => read("get_job", Need::Job(queue)),
            Call::WaitJob { queue, .. } => read("wait_job", Need::Job(queue)),
            Call::CancelJob { queue, .. } => change("cancel_job", Need::Job(queue)),
            Call::RedriveJob { queue, .. } => change("redrive_job", Need::Job(queue)),
            Call::RescheduleJob { queue, .. } => change("reschedule_job", Need::Job(queue)),
            Call::ListJobs { queue, .. } => read("list_jobs", admin(queue)),
            Call::CreateSchedule { queue, .. } => change("create_schedule", Need::Schedule(queue)),
            Call::UpdateSchedule { queue, .. } => change("update_schedule", Need::Schedule(queue)),
            Call::ResumeSchedule { queue, .. } => change("resume_schedule", Need::Schedule(queue)),
            Call::RunSchedule { queue, .. } => change("run_schedule", Need::Schedule(queue)),
            Call::PauseSchedule { queue, .. } => change("pause_schedule", admin(queue)),
            Call::DeleteSchedule { queue, .. } => change("delete_schedule", admin(queue)),
            Call::GetSchedule { queue, .. } => read("get_schedule", admin(queue)),
            Call::ListSchedules { queue, .. } => read("list_schedules", admin(queue)),
            Call::CreateTopic { topic, .. } => change("create_topic", admin(topic)),
            Call::UpdateTopic { topic, .. } => change("update_topic", admin(topic)),
            Call::DeleteTopic { topic } => change("delete_topic", admin(topic)),
            Call::InspectTopic { topic } => read("inspect_topic", admin(topic)),
            Call::ListTopics { .. } => read("list_topics", Need::Server),
            Call::Bind { topic, queue, .. } => change("bind", Need::Binding(topic, queue)),
            Call::Unbind { topic, queue } => change("unbind", Need::Binding(topic, queue)),
            Call::History { queue } => {
                read("history", queue.as_deref().map_or(Need::Server, admin))
            }
            Call::ListQueues { .. } => read("list_queues", Need::Server),
            Call::InspectThrottle { .. } => read("inspect_throttle", Need::Server),
            Call::ListThrottles { .. } => read("list_throttles", Need::Server),
            Call::TryScript { .. } => read("try_script", Need::Server),
            Call::SetConfig { key, .. } => change("set_config", Need::Config(key)),
            Call::DeleteConfig { key } => change("delete_config", Need::Config(key)),
            Call::GetConfig { key } => read("get_config", Need::Config(key)),
            Call::ListConfig { prefix, .. } => read("list_config", Need::ConfigPrefix(prefix)),
            Call::ClusterStatus {} => read("cluster_status", Need::Server),
            Call::ListBrokers {} => read("list_brokers", Need::Server),
            Call::AddNode { .. } => change("add_node", Need::Server),
            Call::RemoveNode { .. } => change("remove_node", Need::Server),
            Call::ListKeys { .. } => read("list_keys", Need::Server),
            // These write their own audit lines, which name the key and the grants.
            Call::CreateKey { .. } => Self::new("create_key", Need::Server),
            Call::GrantKey { .. } => Self::new("grant_key", Need::Server),
            Call::RevokeKey { .. } => Self::new("revoke_key", Need::Server),
        }
    }

    /// Going on consuming from `queue`.
    pub(crate) fn consuming(queue: &'a str) -> Self {
        Self::new("consume", Need::Queue(Kind::Consume, queue))
    }

    /// Acting on leases of `queue`.
    pub(crate) fn settling(queue: &'a str) -> Self {
        Self::new("settle", Need::Queue(Kind::Consume, queue))
    }

    /// Producing to or consuming from `queue`.
    pub(crate) fn using(kind: Kind, queue: &'a str) -> Self {
        Self::new(
            if kind == Kind::Produce { "enqueue" } else { "consume" },
            Need::Queue(kind, queue),
        )
    }

    /// An operation that needs a `kind` of grant for a topic.
    pub(crate) fn naming(name: &'static str, kind: Kind, topic: &'a str) -> Self {
        Self::new(name, Need::Queue(kind, topic))
    }

    /// Seeing that `queue` exists, and its attributes and counts, as every SQS client must.
    pub(crate) fn finding(queue: &'a str) -> Self {
        Self::new("find_queue", Need::Sight(queue))
    }

    /// Whether [`finding`](Self::finding) is allowed. This logs nothing: it is for filtering a list.
    pub(crate) fn finds(caller: &Session, queue: &str) -> bool {
        let names = [queue, queue.strip_suffix(DLQ_SUFFIX).unwrap_or(queue)].map(clip);
        let kinds = [Kind::Produce, Kind::Consume, Kind::Admin];
        kinds.into_iter().any(|kind| names.iter().any(|name| caller.allows(kind, name)))
    }

    /// A change to `queue` that no admin call makes.
    pub(crate) fn changing(name: &'static str, queue: &'a str) -> Self {
        Self { audited: true, ..Self::new(name, Need::Queue(Kind::Admin, queue)) }
    }

    /// Refuses a change that would move messages into a queue that `caller` may not put them in.
    pub(crate) fn check_targets(
        caller: &Session,
        old: &Definition,
        new: &Definition,
    ) -> Result<(), WireError> {
        let check = |queue: &&String| Operation::new("move", Need::Target(queue)).check(caller);
        new.targets().difference(&old.targets()).try_for_each(check)
    }

    /// Refuses to change or remove a throttle that `caller` could not have set.
    pub(crate) fn check_lifted_throttles(
        caller: &Session,
        old: &QueueSettings,
        new: &QueueSettings,
    ) -> Result<(), WireError> {
        let kept = new.throttles.as_deref().unwrap_or_default();
        let mut lifted = old.throttles.iter().flatten().filter(|one| !kept.contains(one));
        let check = |one: &Throttle| caller.check("lift_throttle", Kind::Throttle, &one.name);
        lifted.try_for_each(check).map_err(refusal)
    }

    /// Refuses to hold a bucket, or to correct a cost, of a throttle that `caller` has no grant for.
    pub(crate) fn check_corrections(
        caller: &Session,
        meta: &Meta,
        queue: &str,
        settlements: &[Settlement],
    ) -> Result<(), WireError> {
        let check =
            |name: &str| caller.check("settle", Kind::Throttle, clip(name)).map_err(refusal);
        let actions = settlements.iter().map(|one| &one.action);
        actions.filter(|action| action.reaches_throttles()).try_for_each(|action| {
            let (name, side) = split_name(queue)?;
            meta.read(|registry| {
                let Some(definition) = registry.queue(name) else { return Ok(()) };
                let mut throttles = definition.throttles(side).map(|(throttle, _)| throttle);
                let Action::BackOff { throttle: Some(name), .. } = action else {
                    return throttles.filter(|one| one.cost).try_for_each(|one| check(&one.name));
                };
                check(name)?;
                let why =
                    || format!("throttle: queue \"{queue}\" has no throttle {:?}", clip(name));
                throttles
                    .any(|one| one.name == *name)
                    .then_some(())
                    .ok_or_else(|| WireError::invalid(why()))
            })
        })
    }

    fn new(name: &'static str, need: Need<'a>) -> Self {
        Self { name, need, throttles: &[], target: None, audited: false }
    }

    /// Refuses the operation, and logs that, unless `caller` may do it.
    pub(crate) fn check(&self, caller: &Session) -> Result<(), WireError> {
        let check = |kind, name| caller.check(self.name, kind, clip(name));
        let target = |name| match caller.allows(Kind::Admin, clip(name)) {
            true => Ok(()),
            false => check(Kind::Produce, name),
        };
        let allowed = match self.need {
            Need::Key => caller.check_live(self.name),
            Need::Queue(kind, name) => {
                let base = name.strip_suffix(DLQ_SUFFIX).map(clip);
                check(kind, base.filter(|base| caller.allows(kind, base)).unwrap_or(name))
            }
            Need::Sight(name) if Self::finds(caller, name) => Ok(()),
            Need::Sight(name) => check(Kind::Consume, name),
            Need::Target(name) | Need::Job(name) => target(name),
            Need::Schedule(name) => {
                check(Kind::Admin, name).and_then(|()| check(Kind::Produce, name))
            }
            Need::Binding(topic, queue) => {
                check(Kind::Admin, topic).and_then(|()| check(Kind::Admin, queue))
            }
            Need::Server => check(Kind::Admin, "*"),
            Need::Config(key) => check(Kind::Config, key),
            Need::ConfigPrefix(prefix) => {
                caller.check(self.name, Kind::Config, format!("{}*", clip(prefix)))
            }
        };
        let throttles =
            || self.throttles.iter().try_for_each(|one| check(Kind::Throttle, &one.name));
        let allowed = allowed.and_then(|()| self.target.map_or(Ok(()), target));
        allowed.and_then(|()| throttles()).map_err(refusal)
    }

    /// What to call once `caller` has done it.
    pub(crate) fn audit<'s>(&self, caller: &'s Session) -> impl FnOnce() + use<'s> {
        let subject = match self.need {
            Need::Queue(_, name) | Need::Config(name) | Need::ConfigPrefix(name) => clip(name),
            Need::Sight(name) | Need::Target(name) | Need::Job(name) | Need::Schedule(name) => {
                clip(name)
            }
            Need::Binding(topic, queue) => &format!("{} -> {}", clip(topic), clip(queue)),
            Need::Key | Need::Server => "*",
        };
        let (name, subject) = (self.name, self.audited.then(|| subject.to_owned()));
        move || subject.into_iter().for_each(|subject| caller.audit(name, subject))
    }
}

/// The key that `caller`'s jobs are recorded under.
pub(crate) fn owner(caller: &Session, meta: &Meta) -> Option<String> {
    caller.key().filter(|_| meta.level() >= 2).map(Into::into)
}

/// The error for a caller that lacks a grant, or whose key is revoked.
pub fn refusal(denied: Denied) -> WireError {
    let code = match denied {
        Denied::Revoked { .. } => Code::UNAUTHENTICATED,
        Denied::Lacks { .. } => Code::DENIED,
    };
    WireError::refused(code, denied.to_string())
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_BYTES)]
}
