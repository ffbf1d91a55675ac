//! The backup file: writing one from a running node, and restoring one.
//!
//! After the magic and the version, everything is in checksummed pieces: the list of groups, then
//! each group with its blobs, the meta group first.

use std::{
    io::{self, Read, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use bytes::Bytes;
use felix_fila_wire::fila::{Code, Fault, Response};
use fila_log::FORMAT;
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use super::{
    source::{fetch, gather},
    staging::{Staging, Totals},
};
use crate::{
    format::{
        checked::{CheckedReader, CheckedWriter},
        entry,
    },
    meta,
    node::{self, Node},
    queue::QueueMachine,
    raft::{Captured, Replica},
    session::Reply,
};

const MAGIC: &[u8; 8] = b"FILABACK";
/// How long a client may take over one chunk. While a backup runs, no disk space is freed.
const STALL: Duration = Duration::from_secs(120);

/// Answers `reply` with a backup, in chunks, as fast as its client takes them.
pub(crate) async fn stream(node: Arc<Node>, reply: Reply) {
    let pin = node.log.pin();
    let groups = match gather(&node).await {
        Ok(groups) => groups,
        Err(fault) => return reply.fail(fault),
    };
    let runtime = Handle::current();
    let send = move || {
        let chunk = |bytes: &[u8]| {
            let chunk = node
                .stopping
                .run_until_cancelled(reply.part(Response::Chunk(Bytes::copy_from_slice(bytes))));
            match runtime.block_on(async { timeout(STALL, chunk).await }) {
                Ok(Some(true)) => Ok(()),
                Ok(_) => Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => Err(io::Error::other(format!("the backup was not read for {STALL:?}"))),
            }
        };
        match write(&node, &groups, Chunks(chunk)) {
            Ok(()) => reply.send(Response::Done),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => reply.fail(node::stopping()),
            Err(error) => reply.fail(Fault::refused(Code::STORAGE, error.to_string())),
        }
        drop(pin);
    };
    // Should this fail, dropping the reply tells the client.
    _ = spawn_blocking(send).await;
}

struct Chunks<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for Chunks<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(node: &Node, groups: &[(u64, Option<Captured>)], mut out: impl Write) -> io::Result<()> {
    out.write_all(&[MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat())?;
    let mut out = CheckedWriter::new(out);
    entry::write_json(&mut out, groups.iter().map(|(id, _)| Ok(id)))?;
    for (id, group) in groups {
        match group {
            Some(group) => group.export(&node.log, &mut out)?,
            None => fetch(node, *id, &mut out)?,
        }
    }
    out.finish()
}

/// Makes `dir`, which must be empty or missing, the data directory that `backup` was taken of. If
/// the backup is damaged, `dir` stays empty.
pub fn restore(mut backup: impl Read, dir: &Path) -> anyhow::Result<Totals> {
    let mut head = [[0; 4]; 3];
    if backup.read_exact(head.as_flattened_mut()).is_err()
        || !head.as_flattened().starts_with(MAGIC)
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
        groups.strip_prefix(&[meta::GROUP]).context("it does not start with the meta group")?;
    staging.registry.import(None, &mut input, &mut staging.blobs)?;
    for id in queues {
        let mut replica = Replica::new(QueueMachine::new(Arc::default()));
        replica.import(None, &mut input, &mut staging.blobs)?;
        if *id == meta::GROUP || staging.queues.insert(*id, replica).is_some() {
            bail!("it has group {id} twice");
        }
    }
    Ok(input.finish()?)
}
