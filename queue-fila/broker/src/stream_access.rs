//! The grants for a topic's records: its own, and those that Felix would ask for its claimed streams.
//!
//! A key that may join as a Felix broker reaches every claimed stream, since it checks its own clients.

use felix_fila_auth::{Kind, Session};
use felix_fila_wire::{
    fila::WireError,
    headers::{REPLY_PROOF, REPLY_TO},
    name::Pattern,
    topic::{Publish, Read},
};

use crate::{
    access::{Operation, refusal},
    catalog::no_such_topic,
    meta::Meta,
    registry::{Registry, TopicDefinition},
};

/// Refuses a publish that `caller` may not make, and marks the appends whose streams it lacks. Those
/// keep their places, so that the others in a batch go ahead.
pub(crate) async fn check_publish(
    caller: &Session,
    meta: &Meta,
    publish: &mut Publish,
) -> Result<(), WireError> {
    let Publish { topic: name, appends, .. } = publish;
    let is_broker = caller.has_any(Kind::Broker);
    let may_produce = may_use(caller, "publish", Kind::Produce, name, is_broker)?;
    learn_of(meta, name).await?;
    meta.read(|registry| {
        let topic = registry.topic(name).ok_or_else(|| no_such_topic(registry, name))?;
        if is_broker && may_produce {
            return Ok(());
        }
        for append in appends {
            let stream = append.stream.as_deref().unwrap_or(name);
            append.is_denied |= match topic.claims_stream(stream) {
                true if is_broker => false,
                true => {
                    // Whoever answers a request publishes on its sender's word.
                    let replies =
                        append.records.having(REPLY_TO, REPLY_PROOF).map(|(address, _)| address);
                    replies
                        .chain([stream])
                        .any(|it| caller.check("publish", Kind::Publish, it).is_err())
                }
                // A broker's claims may be out of date, and the leader then says so.
                false => !may_produce && (topic.streams.is_empty() || stream == name),
            };
        }
        Ok(())
    })
}

/// Refuses a read that `caller` may not make, by the registry as this node has it.
pub(crate) fn check_read(
    caller: &Session,
    registry: &Registry,
    read: &Read,
) -> Result<(), WireError> {
    let (name, topic) = (&read.topic, registry.topic(&read.topic));
    if read.binding.is_some() {
        return Err(WireError::invalid("only a node reads for a binding"));
    }
    let is_broker = caller.has_any(Kind::Broker) && topic.is_none_or(|it| !it.streams.is_empty());
    let may_consume = may_use(caller, "read", Kind::Consume, name, is_broker)?;
    let (topic, pattern) = (topic.ok_or_else(|| no_such_topic(registry, name))?, read.check());
    let pattern = pattern.map_err(WireError::invalid)?;
    match read.is_for_felix && is_broker {
        true => Ok(()),
        false if !may_consume => Operation::naming("read", Kind::Consume, name).check(caller),
        false => check_streams(caller, "read", name, topic, pattern.as_ref()),
    }
}

/// Refuses a `pattern` outside those of the topic called `name`, or one whose claimed streams `caller`
/// may not subscribe to. Without one it takes all of them.
pub(crate) fn check_streams(
    caller: &Session,
    operation: &str,
    name: &str,
    topic: &TopicDefinition,
    pattern: Option<&Pattern>,
) -> Result<(), WireError> {
    let check =
        |it: &Pattern| caller.check(operation, Kind::Subscribe, it.as_str()).map_err(refusal);
    match pattern {
        None => topic.streams.iter().try_for_each(check),
        Some(pattern) if topic.streams.iter().any(|claim| claim.covers(pattern)) => check(pattern),
        Some(pattern) if topic.streams.is_empty() || pattern.as_str() == name => Ok(()),
        Some(pattern) => {
            Err(WireError::invalid(topic.outside(name, &format!("{:?}", pattern.as_str()))))
        }
    }
}

/// Refuses to claim streams that `caller` may not both publish and subscribe to.
pub(crate) fn check_claims(caller: &Session, patterns: &[Pattern]) -> Result<(), WireError> {
    let needs =
        patterns.iter().flat_map(|it| [Kind::Publish, Kind::Subscribe].map(|kind| (kind, it)));
    let check = |(kind, it): (Kind, &Pattern)| caller.check("claim_streams", kind, it.as_str());
    needs.into_iter().try_for_each(check).map_err(refusal)
}

/// Catches up with the registry if this node knows of no topic called `name`.
pub(crate) async fn learn_of(meta: &Meta, name: &str) -> Result<(), WireError> {
    if meta.read(|registry| registry.topic(name).is_some()) { Ok(()) } else { meta.sync().await }
}

/// Whether `caller` has a `kind` of grant for the topic. Only a broker may go on without.
fn may_use(
    caller: &Session,
    operation: &'static str,
    kind: Kind,
    name: &str,
    is_broker: bool,
) -> Result<bool, WireError> {
    felix_fila_wire::fila::limits::check_name("topic", name).map_err(WireError::invalid)?;
    match is_broker {
        true => Ok(caller.allows(kind, name)),
        false => Operation::naming(operation, kind, name).check(caller).map(|()| true),
    }
}
