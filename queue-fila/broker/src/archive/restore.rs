//! Restoring a backup.

use std::{io::Read, path::Path};

use anyhow::{Context, bail};
use fila_log::FORMAT;
use fila_replication::{
    META_GROUP, Replica,
    format::{checked::CheckedReader, entry},
};

use super::staging::{Staging, Totals};
use crate::{format::BACKUP_MAGIC, queue::QueueMachine, topic::TopicMachine};

/// Makes `dir`, which must be empty or missing, the data directory that `backup` was taken of. If
/// the backup is damaged, `dir` stays empty.
pub fn restore(mut backup: impl Read, dir: &Path) -> anyhow::Result<Totals> {
    let mut head = [[0; 4]; 3];
    if backup.read_exact(head.as_flattened_mut()).is_err()
        || !head.as_flattened().starts_with(BACKUP_MAGIC)
    {
        bail!("it is not a Fila backup");
    }
    match u32::from_le_bytes(head[2]) {
        1..=FORMAT => {}
        version => bail!("it has format {version}, and this release reads up to {FORMAT}"),
    }
    let (mut staging, _lock) = Staging::in_empty(dir)?;
    read(CheckedReader::new(backup, 12), &mut staging)?;
    staging.install(None)
}

fn read(mut input: CheckedReader<impl Read>, staging: &mut Staging) -> anyhow::Result<()> {
    let mut groups: Vec<u64> = Vec::new();
    entry::read_json(&mut input, |id| groups.push(id))?;
    let queues =
        groups.strip_prefix(&[META_GROUP]).context("it does not start with the meta group")?;
    staging.registry.import(None, &mut input, &mut staging.blobs)?;
    let topics = super::topics::numbers(&staging.registry.machine);
    for id in queues {
        let is_repeated = if topics.contains(id) {
            let mut replica = Replica::new(TopicMachine::default());
            replica.import(None, &mut input, &mut staging.blobs)?;
            staging.topics.insert(*id, replica).is_some()
        } else {
            let mut replica = Replica::new(QueueMachine::default());
            replica.import(None, &mut input, &mut staging.blobs)?;
            staging.queues.insert(*id, replica).is_some()
        };
        if is_repeated || *id == META_GROUP {
            bail!("it has group {id} twice");
        }
    }
    Ok(input.finish()?)
}
