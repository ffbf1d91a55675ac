//! Making a sound data directory out of all that is intact in a damaged one.
//!
//! Where it cannot tell whether a message was acked, it keeps the message.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use felix_fila_wire::fila::topics::{MAX_BYTES, MAX_RETENTION_MS};
use fila_core::{Key, Seq, Submission};
use fila_log::{Error, Image, Location, Log, Vote};
use fila_replication::{IDENTITY, Machine, Replica, format::entry};

use super::{
    replay::{self, Repair, append},
    staging::{self, Staging, Totals},
    topics,
};
use crate::{
    format,
    format::RESULT,
    queue::QueueMachine,
    registry::{Change, Definition, Registry, TopicDefinition},
};

/// What a repair did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Repaired {
    /// Nothing is lost, and nothing was changed.
    Nothing,
    /// It finished moving the files of an earlier restore or repair into place.
    Resumed,
    /// It changed nothing, since the directory is a member's, which heals from the other nodes.
    LeftToPeers {
        /// What is damaged, a line each.
        findings: Vec<String>,
    },
    /// It rebuilt the directory.
    Rebuilt {
        /// What was saved.
        saved: Totals,
        /// What was damaged and what followed from it, a line each.
        findings: Vec<String>,
        /// Where the old files are now.
        originals: PathBuf,
    },
}

/// Checks all of `dir`, and rebuilds it if anything is damaged. No server may be using it.
pub fn repair(dir: &Path) -> anyhow::Result<Repaired> {
    rebuild(dir, false)
}

/// Makes `dir`, a stopped member of a cluster, a cluster of one with all that it has. The other
/// members can then only join it empty.
pub fn recover(dir: &Path) -> anyhow::Result<Repaired> {
    rebuild(dir, true)
}

fn rebuild(dir: &Path, alone: bool) -> anyhow::Result<Repaired> {
    if staging::lock(dir).and_then(|_lock| staging::finish_install(dir))? {
        return Ok(Repaired::Resumed);
    }
    let (log, recovery) = Log::salvage(dir)?;
    let damage: Vec<String> = recovery.lost.iter().map(|loss| describe(&loss.error)).collect();
    let mut repair = Repair { log, staging: Staging::begin(dir)?, findings: damage.clone() };
    let mut damaged: Vec<_> = recovery.lost.into_iter().filter_map(|loss| loss.entry).collect();
    let is_for_another = |vote: Vote| vote.node != repair.log.incarnation();
    let mut votes = recovery.groups.iter().filter_map(|group| repair.log.group(group.id).vote());
    let has_joined = votes.any(is_for_another);
    for group in recovery.groups.into_iter().filter(|group| group.id != IDENTITY) {
        let own =
            damaged.extract_if(.., |(id, _)| *id == group.id).map(|(_, entry)| entry).collect();
        replay::group(&mut repair, group, own)?;
    }
    let nodes = repair.staging.registry.machine.members().nodes.len();
    if !alone && (nodes > 1 || (nodes == 0 && has_joined && !repair.findings.is_empty())) {
        repair.findings = damage;
        repair.drop_damaged("damaged", |id, first, last| {
            format!("messages {id}-{first} to {id}-{last} are damaged")
        })?;
        let findings = repair.findings;
        return Ok(if findings.is_empty() {
            Repaired::Nothing
        } else {
            Repaired::LeftToPeers { findings }
        });
    }
    repair.name_orphans(recovery.cold_blobs)?;
    repair.drop_damaged("lost", replay::lost)?;
    let Repair { log, mut staging, mut findings, .. } = repair;
    if alone {
        findings.push(
            "what the other nodes confirmed and this one had not received is lost: its last messages \
             may be missing, and messages that were acked may come again"
                .into(),
        );
        let queues = staging.registry.machine.definitions().iter();
        let missing = queues.filter(|(_, queue)| log.group(queue.number).last().is_none());
        findings.extend(missing.map(|(name, definition)| {
            format!("{} \"{name}\": this node had no copy, so it is now empty", definition.kind())
        }));
    }
    if findings.is_empty() {
        return Ok(Repaired::Nothing);
    }
    for queue in staging.queues.values_mut() {
        queue.capture().read_blobs(&log, &mut |key, from, content| {
            queue.machine.relocate(key, from, staging.blobs.put(&content?)?);
            Ok(())
        })?;
    }
    for topic in staging.topics.values_mut() {
        topic.capture().read_blobs(&log, &mut |key, from, content| {
            topic.machine.relocate(key, from, staging.blobs.put(&content?)?);
            Ok(())
        })?;
    }
    let originals = staging::originals(dir, 1)?;
    Ok(Repaired::Rebuilt { saved: staging.install(Some(&originals))?, findings, originals })
}

impl Repair {
    /// Gives a queue to messages whose own is lost, and drops the groups of deleted queues.
    fn name_orphans(&mut self, mut unowned: Vec<Location>) -> anyhow::Result<()> {
        let (registry, queues) = (&mut self.staging.registry.machine, &mut self.staging.queues);
        let named: HashSet<u64> =
            registry.definitions().values().map(|queue| queue.number).collect();
        if self.findings.is_empty() {
            queues.retain(|id, _| named.contains(id));
        }
        let topics = &mut self.staging.topics;
        topics.retain(|id, topic| {
            let has_records = topic.machine.ledger.image().blocks.records() > 0;
            named.contains(id) || (has_records && !self.findings.is_empty())
        });
        for id in topics.keys().filter(|id| !named.contains(id)) {
            // It must trim nothing before its owner has set it up again.
            let mut topic = TopicDefinition::new(0, 1);
            (topic.retention_ms, topic.max_bytes) = (MAX_RETENTION_MS, MAX_BYTES);
            let name = define(registry, *id, Some(topic.into()))?;
            self.findings.push(format!(
                "topic {id}: its name, settings and bindings are lost, and it is now \"{name}\""
            ));
        }
        if !unowned.is_empty() {
            let mut owned = HashSet::new();
            queues
                .values_mut()
                .for_each(|queue| queue.capture().blobs(&mut |_, blob| _ = owned.insert(blob.at)));
            let is_block = |blob| self.log.read(blob).is_ok_and(|it| topics::is_block(&it));
            unowned.retain(|blob| !owned.contains(&blob.at) && !is_block(*blob));
            let id = queues.keys().map(|id| id + 1).fold(registry.next_number(), u64::max);
            let queue = queues.entry(id).or_insert(Replica::new(QueueMachine::default()));
            let bare = |blob| Submission {
                key: Key::default(),
                weight: None,
                extra: None,
                seen: None,
                body: format::body(blob),
            };
            append(&mut queue.machine.ledger, unowned.into_iter().map(bare));
        }
        queues.retain(|id, queue| named.contains(id) || queue.machine.ledger.live_bytes() > 0);
        for id in queues.keys().filter(|id| !named.contains(id)) {
            let name = define(registry, *id, None)?;
            self.findings.push(format!(
                "queue {id}: its name and settings are lost, and its messages are now in \"{name}\""
            ));
        }
        Ok(())
    }

    /// `describe` words the finding for a queue's messages from one number to another, and `verb` that
    /// for a topic's records.
    fn drop_damaged(
        &mut self,
        verb: &str,
        describe: fn(u64, Seq, Seq) -> String,
    ) -> anyhow::Result<()> {
        for (id, queue) in &mut self.staging.queues {
            let mut lost: Vec<Seq> = Vec::new();
            queue.capture().read_blobs(&self.log, &mut |seq, _, content| match content {
                Err(error) if error.is_loss() || matches!(error, Error::Moved) => {
                    lost.push(seq);
                    Ok(())
                }
                other => other.map(drop).map_err(Into::into),
            })?;
            let (results, mut lost): (Vec<_>, Vec<_>) =
                lost.into_iter().partition(|id| id & RESULT > 0);
            for seq in results.into_iter().map(|id| id & !RESULT) {
                self.findings.push(format!("queue {id}: the outcome of job {id}-{seq} is lost"));
                queue.machine.ledger.erase(seq);
            }
            lost.sort_unstable();
            for run in lost.chunk_by(|a, b| a + 1 == *b) {
                let lost = describe(*id, run[0], run[run.len() - 1]);
                self.findings.push(format!("queue {id}: {lost}"));
            }
            lost.into_iter().for_each(|seq| queue.machine.ledger.erase(seq));
        }
        self.findings.extend(topics::drop_damaged_blocks(
            &self.log,
            &mut self.staging.topics,
            verb,
        )?);
        self.name_findings();
        Ok(())
    }

    /// Puts each queue's name in place of its number.
    fn name_findings(&mut self) {
        let registry = &self.staging.registry.machine;
        for (name, definition) in registry.definitions().iter() {
            let kind = definition.kind();
            let prefix = format!("{kind} {}:", definition.number);
            for finding in self.findings.iter_mut().filter(|finding| finding.starts_with(&prefix)) {
                finding.replace_range(..prefix.len(), &format!("{kind} \"{name}\":"));
            }
        }
    }
}

/// The error, without its advice to run a repair.
fn describe(error: &Error) -> String {
    match error {
        Error::Damaged { file, what } => format!("{file:?} is damaged: {what}"),
        error => error.to_string(),
    }
}

fn define(
    registry: &mut Registry,
    number: u64,
    topic: Option<Box<TopicDefinition>>,
) -> anyhow::Result<String> {
    let mut name = format!("recovered-{number}");
    while registry.named(&name).is_some() {
        name.push('_');
    }
    let change = Change::PutQueue(Box::new(Definition {
        name: name.clone(),
        number,
        topic,
        ..Definition::default()
    }));
    registry.apply(0, &entry::encode(format::CHANGE, &change), 0)?;
    Ok(name)
}
