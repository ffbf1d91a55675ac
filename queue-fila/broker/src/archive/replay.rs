//! Bringing a group through a log that has holes and damaged entries, for a repair.

use std::io::Read;

use fila_core::{Batch, Body, Command, Extra, Ledger, Seq, Submission};
use fila_log::{Entry, GroupId, Log, RecoveredGroup};
use fila_replication::{META_GROUP, Machine, Replica, format::entry};

use super::staging::Staging;
use crate::{
    clock,
    format::{self, batch},
    queue::QueueMachine,
    topic::TopicMachine,
};

/// A repair under way.
pub(super) struct Repair {
    pub(super) log: Log,
    pub(super) staging: Staging,
    pub(super) findings: Vec<String>,
}

/// Brings a group to its checkpoint and through every entry that is left, `damaged` ones included.
pub(super) fn group(
    Repair { log, staging, findings }: &mut Repair,
    RecoveredGroup { id, applied, mut state }: RecoveredGroup,
    mut damaged: Vec<Entry>,
) -> anyhow::Result<()> {
    let (group, mut next) = (log.group(id), applied.map_or(0, |id| id.index + 1));
    let mut read = || -> fila_log::Result<Option<Vec<Entry>>> {
        let entries = group.entries(next..u64::MAX, 4 << 20)?;
        next = entries.last().map_or(next, |last| last.id.index + 1);
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    };
    let has_work = |entry: &&Entry| !matches!(entry.data[..], [entry::BLANK | entry::MEMBERS, ..]);

    if id == META_GROUP {
        let registry = &mut staging.registry;
        state.iter_mut().try_for_each(|state| registry.load(applied, state))?;
        while let Some(entries) = read()? {
            for entry in entries.iter().filter(has_work) {
                registry.machine.apply(entry.id.term, &entry.data, entry.location.at)?;
            }
        }
        let lost = "a change to the queues, the runtime store or the API keys is lost";
        findings.extend(damaged.iter().map(|_| lost.to_owned()));
        return Ok(());
    }

    // The registry may have lost its definition, so its own data says which kind it is.
    let mut stored = Vec::new();
    state.iter_mut().try_for_each(|state| state.read_to_end(&mut stored).map(drop))?;
    let mut topic = Replica::new(TopicMachine::default());
    let is_topic = match state {
        Some(_) => topic.load(applied, &mut stored.as_slice()).is_ok(),
        None => {
            let first = group.entries(0..u64::MAX, 4 << 20)?;
            first.iter().find(has_work).is_some_and(|entry| entry.data[0] == format::TOPIC_BATCH)
                || super::topics::numbers(&staging.registry.machine).contains(&id)
        }
    };
    if is_topic {
        let ledger = &mut topic.machine.ledger;
        let mut note = |finding| findings.push(format!("topic {id}: {finding}"));
        while let Some(entries) = read()? {
            entries
                .iter()
                .filter(has_work)
                .try_for_each(|it| apply_to_topic(ledger, it, &mut note))?;
        }
        if !damaged.is_empty() {
            note(format!("{} batches are damaged, and their records are lost", damaged.len()));
        }
        staging.topics.insert(id, topic);
        return Ok(());
    }
    let mut replica = Replica::new(QueueMachine::default());
    state.iter().try_for_each(|_| replica.load(applied, &mut stored.as_slice()))?;
    let ledger = &mut replica.machine.ledger;
    let mut queue = Queue { id, ledger, findings, strays: Vec::new() };
    damaged.sort_by_key(|entry| std::cmp::Reverse(entry.id.index));
    while let Some(entries) = read()? {
        for entry in entries.iter().filter(has_work) {
            while let Some(earlier) = damaged.pop_if(|one| one.id.index < entry.id.index) {
                queue.salvage(&earlier);
            }
            queue.apply(entry)?;
        }
    }
    damaged.iter().rev().for_each(|entry| queue.salvage(entry));
    if !queue.strays.is_empty() {
        let count = queue.strays.len();
        queue.note(format!(
            "{count} messages were saved under new ids; their old ones count as lost"
        ));
        append(queue.ledger, queue.strays.into_iter());
    }
    staging.queues.insert(id, replica);
    Ok(())
}

fn apply_to_topic(
    ledger: &mut fila_topic::Ledger,
    entry: &Entry,
    note: &mut impl FnMut(String),
) -> anyhow::Result<()> {
    let (planned_in, batch) = format::topic::decode(&entry.data, entry.location.at)?;
    let (serial, next) = (ledger.image().serial, ledger.image().next);
    if planned_in == entry.id.term && batch.serial > serial {
        if batch.serial > serial + 1 {
            note(format!(
                "{} batches are missing from position {next} on",
                batch.serial - serial - 1
            ));
        }
        ledger.apply_unchecked(batch);
    }
    Ok(())
}

struct Queue<'a> {
    id: GroupId,
    ledger: &'a mut Ledger,
    findings: &'a mut Vec<String>,
    /// Intact messages whose numbers cannot be trusted.
    strays: Vec<Submission<Body>>,
}

impl Queue<'_> {
    fn apply(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let (planned_in, batch) = batch::decode(&entry.data, entry.location.at)?;
        let serial = self.ledger.image().serial;
        if planned_in != entry.id.term || batch.serial <= serial {
            return Ok(());
        }
        if batch.serial > serial + 1 {
            let missing = batch.serial - serial - 1;
            self.note(format!("{missing} batches are missing; messages they acked come again"));
        }
        if let Some(first) = batch.commands.iter().find_map(enqueued) {
            self.note_gap(first);
        }
        self.ledger.apply_unchecked(batch);
        Ok(())
    }

    /// Takes the new messages out of an entry that fails its checksum, since each has its own.
    /// Nothing else in it can be trusted, so its acks, delays and idempotency keys are dropped.
    fn salvage(&mut self, entry: &Entry) {
        let found = batch::salvage(&entry.data, entry.location.at);
        let claims: Vec<Seq> = found.iter().map(|(seq, _)| *seq).collect();
        let serial = self.ledger.image().serial;
        for (position, (seq, new)) in found.into_iter().enumerate() {
            let group = new.extra.and_then(|extra| extra.group);
            let extra = Extra { group, ..Extra::default() }.boxed();
            let new = Submission { weight: None, extra, seen: None, ..new };
            // Under a wrong number it would take another message's ack, or its place.
            let last = self.ledger.image().last_seq;
            let in_step = seq == last + 1
                || claims.get(position + 1) == Some(&(seq + 1))
                || position.checked_sub(1).is_some_and(|before| claims[before] + 1 == seq);
            if in_step && seq > last {
                self.note_gap(seq);
                apply(self.ledger, serial, vec![Command::Enqueue(seq, new)]);
            } else {
                self.strays.push(new);
            }
        }
        execute(self.ledger, Vec::new());
        self.note(format!(
            "{} messages were read from a damaged batch; any others in it are lost, and messages \
             it acked come again",
            claims.len()
        ));
    }

    fn note_gap(&mut self, next: Seq) {
        let first = self.ledger.image().last_seq + 1;
        if next > first {
            self.note(lost(self.id, first, next - 1));
        }
    }

    fn note(&mut self, finding: String) {
        self.findings.push(format!("queue {}: {finding}", self.id));
    }
}

/// Says that the messages of queue `id` from `first` to `last` are lost.
pub(super) fn lost(id: GroupId, first: Seq, last: Seq) -> String {
    match first == last {
        true => format!("message {id}-{first} is lost"),
        false => format!("messages {id}-{first} to {id}-{last} are lost"),
    }
}

fn enqueued(command: &Command<Body>) -> Option<Seq> {
    if let Command::Enqueue(seq, _) = command { Some(*seq) } else { None }
}

/// Adds messages under the next numbers.
pub(super) fn append(ledger: &mut Ledger, messages: impl Iterator<Item = Submission<Body>>) {
    let numbered = (ledger.image().last_seq + 1..).zip(messages);
    execute(ledger, numbered.map(|(seq, message)| Command::Enqueue(seq, message)).collect());
}

/// Applies `commands` as the next batch.
pub(super) fn execute(ledger: &mut Ledger, commands: Vec<Command<Body>>) {
    apply(ledger, ledger.image().serial + 1, commands);
}

fn apply(ledger: &mut Ledger, serial: u64, commands: Vec<Command<Body>>) {
    let time = Some(ledger.image().time).filter(|time| *time > 0);
    let time = time.unwrap_or_else(clock::system_time);
    ledger.apply_unchecked(Batch { serial, time, commands });
}
