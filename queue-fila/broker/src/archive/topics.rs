//! What a restore and a repair do with topics, which may have lost their last records.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use bytes::Bytes;
use felix_fila_wire::{codec::Reader, name::check_stream, topic::Run};
use fila_log::{Error, GroupId, Log};
use fila_replication::{Machine, Replica, format::entry};
use fila_topic::Ledger;

use crate::{
    clock::system_time,
    format,
    queue::QueueMachine,
    registry::{Binding, Change, Definition, Registry, RetiredNames, unused_position},
    topic::TopicMachine,
};

/// The positions that a topic skips even if the clock is wrong.
const SKIPPED_POSITIONS: u64 = 1_000_000_000;

type Topics = BTreeMap<GroupId, Replica<TopicMachine>>;

/// The groups that are topics.
pub(super) fn numbers(registry: &Registry) -> BTreeSet<GroupId> {
    let topics = registry.definitions().values().filter(|definition| definition.topic.is_some());
    topics.map(|topic| topic.number).collect()
}

/// Gives every topic a new epoch, positions that it cannot have given out, and its bindings' progress
/// as their `queues` have it.
pub(super) fn begin_anew(
    registry: &mut Registry,
    topics: &mut Topics,
    queues: &BTreeMap<GroupId, Replica<QueueMachine>>,
) -> io::Result<()> {
    let apply = |registry: &mut Registry, change| {
        registry.apply(0, &entry::encode(format::CHANGE, &change), 0).map(drop)
    };
    // Topics may have been made since, whose names are not known here.
    if registry.level() >= 2 {
        apply(registry, Change::RetiredTopics(RetiredNames(None)))?;
    }
    let now = system_time();
    for definition in registry.definitions().clone().values() {
        let Some(mut topic) = definition.topic.clone() else { continue };
        let replica =
            topics.entry(definition.number).or_insert(Replica::new(TopicMachine::default()));
        let mut image = replica.machine.ledger.image().clone();
        let progress = |(queue, binding): (&String, &Binding)| {
            let ledger = &queues.get(&registry.queue(queue)?.number)?.machine.ledger;
            Some((binding.id, *ledger.image().bindings.get(&binding.id)?))
        };
        image.bindings = registry.bindings(&definition.name).filter_map(progress).collect();
        let given = image.bindings.values().map(|it| it.next).fold(image.next, u64::max);
        let first = unused_position(now).max(given.max(topic.first_position) + SKIPPED_POSITIONS);
        topic.begin_anew(registry.next_epoch(now), first);
        replica.machine.ledger = Ledger::restore(image);
        let renewed = Definition { topic: Some(topic), ..Definition::clone(definition) };
        apply(registry, Change::PutQueue(renewed.into()))?;
    }
    Ok(())
}

/// Makes holes of the blocks that cannot be read, and gives a finding for each run of them.
pub(super) fn drop_damaged_blocks(
    log: &Log,
    topics: &mut Topics,
    verb: &str,
) -> io::Result<Vec<String>> {
    let mut findings = Vec::new();
    for (id, topic) in topics {
        let mut lost = Vec::new();
        topic.capture().read_blobs(log, &mut |key, _, content| match content {
            Err(error) if error.is_loss() || matches!(error, Error::Moved) => {
                lost.extend(topic.machine.ledger.erase(key));
                Ok(())
            }
            other => other.map(drop).map_err(Into::into),
        })?;
        for run in lost.chunk_by(|one, next| one.end() == next.first) {
            let (first, last) = (run[0].first, run[run.len() - 1].end() - 1);
            findings.push(format!("topic {id}: the records at {first} to {last} are {verb}"));
        }
    }
    Ok(findings)
}

/// Whether a blob that nothing names has a topic's records, and so is no message.
pub(super) fn is_block(content: &Bytes) -> bool {
    let mut runs = Vec::new();
    Run::decode_all(&mut Reader::new(content), |_| true, &mut runs).is_ok()
        && runs.first().is_some_and(|run| run.position > 0 && check_stream(&run.stream).is_ok())
}
