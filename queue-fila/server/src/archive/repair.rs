//! Making a sound data directory out of all that is intact in a damaged one.
//!
//! Where it cannot tell whether a message was acked, it keeps the message.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use fila_core::{Batch, Body, Command, Key, Ledger, Seq, Submission};
use fila_log::{Entry, GroupId, Image, Location, Log, Loss, RecoveredGroup};

use super::staging::{self, Staging, Totals};
use crate::{
    clock,
    format::{self, batch, entry},
    meta::{self, Change, Definition, Registry},
    queue::QueueMachine,
    raft::{Machine, Replica},
};

/// What a repair did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Repaired {
    /// Every record and message is intact, and nothing was changed.
    Nothing,
    /// It finished moving the files of an earlier restore or repair into place.
    Resumed,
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
    if staging::finish_install(dir)? {
        return Ok(Repaired::Resumed);
    }
    let (log, recovery) = Log::salvage(dir)?;
    let findings = recovery.lost.iter().map(|loss| loss.error.to_string()).collect();
    let mut repair = Repair { log, staging: Staging::begin(dir)?, losses: recovery.lost, findings };
    for group in recovery.groups {
        repair.replay(group)?;
    }
    repair.name_orphans(recovery.cold_blobs)?;
    repair.drop_damaged_messages()?;
    let Repair { log, mut staging, findings, .. } = repair;
    if findings.is_empty() {
        return Ok(Repaired::Nothing);
    }
    for queue in staging.queues.values_mut() {
        queue.capture().read_blobs(&log, &mut |key, from, content| {
            queue.machine.relocate(key, from, staging.blobs.put(&content?)?);
            Ok(())
        })?;
    }
    let originals = staging::originals(dir, 1)?;
    Ok(Repaired::Rebuilt { saved: staging.install(Some(&originals))?, findings, originals })
}

struct Repair {
    log: Log,
    staging: Staging,
    losses: Vec<Loss>,
    findings: Vec<String>,
}

impl Repair {
    /// Brings a group to its checkpoint and through every entry that is left.
    fn replay(
        &mut self,
        RecoveredGroup { id, applied, state }: RecoveredGroup,
    ) -> anyhow::Result<()> {
        if id != meta::GROUP {
            self.staging.queues.insert(id, Replica::new(QueueMachine::new(Arc::default())));
        }
        if let Some(mut state) = state {
            match self.staging.queues.get_mut(&id) {
                Some(queue) => queue.load(applied, &mut state)?,
                None => self.staging.registry.load(applied, &mut state)?,
            }
        }
        let damaged =
            self.losses.iter_mut().filter_map(|loss| loss.entry.take_if(|(group, _)| *group == id));
        let mut damaged: Vec<Entry> = damaged.map(|(_, entry)| entry).collect();
        damaged.sort_by_key(|entry| std::cmp::Reverse(entry.id.index));
        let (group, mut next) = (self.log.group(id), applied.map_or(0, |id| id.index + 1));
        loop {
            let entries = group.entries(next..u64::MAX, 4 << 20)?;
            let upcoming = entries.iter().map(Some).chain(entries.is_empty().then_some(None));
            for entry in upcoming {
                while let Some(earlier) =
                    damaged.pop_if(|one| entry.is_none_or(|entry| one.id.index < entry.id.index))
                {
                    self.salvage_entry(id, &earlier);
                }
                let Some(entry) = entry else { return Ok(()) };
                self.apply(id, entry)?;
                next = entry.id.index + 1;
            }
        }
    }

    fn apply(&mut self, id: GroupId, entry: &Entry) -> anyhow::Result<()> {
        match (entry.data.first(), self.staging.queues.get_mut(&id)) {
            (Some(&entry::BLANK | &entry::MEMBERS), _) => {}
            (_, None) => {
                _ = self.staging.registry.machine.apply(
                    entry.id.term,
                    &entry.data,
                    entry.location.at,
                )?
            }
            (_, Some(queue)) => {
                let (planned_in, batch) = batch::decode(&entry.data, entry.location.at)?;
                let ledger = &mut queue.machine.ledger;
                if planned_in == entry.id.term && batch.serial > ledger.image().serial {
                    let missing = batch.serial - ledger.image().serial - 1;
                    let skipped = first_enqueued(&batch)
                        .map_or(0, |first| first.saturating_sub(ledger.image().last_seq + 1));
                    if missing > 0 || skipped > 0 {
                        let after = ledger.image().last_seq;
                        self.findings.push(format!(
                            "queue {id}: {missing} batches and {skipped} messages are missing after message {id}-{after}; \
                             messages that they acked will come again"
                        ));
                    }
                    ledger.apply_unchecked(batch);
                }
            }
        }
        Ok(())
    }

    /// Takes the new messages out of an entry that fails its checksum, since each has its own.
    /// Nothing else in it can be trusted, so its acks, delays and idempotency keys are dropped.
    fn salvage_entry(&mut self, id: GroupId, entry: &Entry) {
        let Some(queue) = self.staging.queues.get_mut(&id) else {
            return self
                .findings
                .push("a change to a queue's settings or to the runtime store is lost".into());
        };
        let ledger = &mut queue.machine.ledger;
        let new =
            batch::decode_damaged(&entry.data, entry.location.at).filter_map(
                |command| match command {
                    Command::Enqueue(_, Submission { key, extra, body, .. }) => {
                        let extra = extra.and_then(|extra| {
                            fila_core::Extra { group: extra.group, ..Default::default() }.boxed()
                        });
                        Some(Submission { key, weight: None, extra, seen: None, body })
                    }
                    _ => None,
                },
            );
        let count = append(ledger, new);
        self.findings.push(format!("queue {id}: {count} messages were read from a damaged batch; messages that it acked will come again"));
    }

    /// Gives a queue to messages whose own is lost, and drops the groups of deleted queues.
    fn name_orphans(&mut self, mut unowned: Vec<Location>) -> anyhow::Result<()> {
        let (registry, queues) = (&mut self.staging.registry.machine, &mut self.staging.queues);
        let mut named = HashSet::new();
        for name in registry.names("") {
            named.extend(registry.queue(&name?)?.map(|definition| definition.number));
        }
        if self.findings.is_empty() {
            queues.retain(|id, _| named.contains(id));
        }
        if !unowned.is_empty() {
            let mut owned = HashSet::new();
            queues
                .values_mut()
                .for_each(|queue| queue.capture().blobs(&mut |_, blob| _ = owned.insert(blob.at)));
            unowned.retain(|blob| !owned.contains(&blob.at));
            let id = queues.keys().map(|id| id + 1).fold(registry.next_number(), u64::max);
            let queue = queues.entry(id).or_insert(Replica::new(QueueMachine::new(Arc::default())));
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
            let name = define(registry, *id)?;
            self.findings.push(format!(
                "queue {id}: its name and settings are lost, and its messages are now in \"{name}\""
            ));
        }
        Ok(())
    }

    fn drop_damaged_messages(&mut self) -> anyhow::Result<()> {
        for (id, queue) in &mut self.staging.queues {
            let mut lost: Vec<Seq> = Vec::new();
            queue.capture().read_blobs(&self.log, &mut |seq, _, content| match content {
                Err(fila_log::Error::Damaged { .. } | fila_log::Error::Moved) => {
                    lost.push(seq);
                    Ok(())
                }
                other => other.map(drop).map_err(Into::into),
            })?;
            lost.sort_unstable();
            for run in lost.chunk_by(|a, b| a + 1 == *b) {
                self.findings.push(match run {
                    [first, .., last] => {
                        format!("queue {id}: messages {id}-{first} to {id}-{last} are lost")
                    }
                    _ => format!("queue {id}: message {id}-{} is lost", run[0]),
                });
            }
            execute(&mut queue.machine.ledger, lost.into_iter().map(Command::Remove).collect());
        }
        self.name_findings()
    }

    /// Puts each queue's name in place of its number.
    fn name_findings(&mut self) -> anyhow::Result<()> {
        let registry = &self.staging.registry.machine;
        for name in registry.names("") {
            let Some(Definition { name, number, .. }) = registry.queue(&name?)? else { continue };
            let prefix = format!("queue {number}:");
            for finding in self.findings.iter_mut().filter(|finding| finding.starts_with(&prefix)) {
                finding.replace_range(..prefix.len(), &format!("queue \"{name}\":"));
            }
        }
        Ok(())
    }
}

fn first_enqueued(batch: &Batch<Body>) -> Option<Seq> {
    batch
        .commands
        .iter()
        .find_map(|command| if let Command::Enqueue(seq, _) = command { Some(*seq) } else { None })
}

/// Adds messages under the next numbers, and says how many.
fn append(ledger: &mut Ledger, messages: impl Iterator<Item = Submission<Body>>) -> usize {
    let numbered = (ledger.image().last_seq + 1..).zip(messages);
    let commands: Vec<_> = numbered.map(|(seq, message)| Command::Enqueue(seq, message)).collect();
    let count = commands.len();
    execute(ledger, commands);
    count
}

fn execute(ledger: &mut Ledger, commands: Vec<Command<Body>>) {
    let image = ledger.image();
    let time = if image.time == 0 { clock::now().wall } else { image.time };
    ledger.apply_unchecked(Batch { serial: image.serial + 1, time, commands });
}

fn define(registry: &mut Registry, number: u64) -> anyhow::Result<String> {
    let mut name = format!("recovered-{number}");
    while registry.queue(&name)?.is_some() {
        name.push('_');
    }
    let change = Change::PutQueue(Box::new(Definition {
        name: name.clone(),
        number,
        ..Definition::default()
    }));
    registry.apply(0, &entry::encode(entry::CHANGE, &change), 0)?;
    Ok(name)
}
