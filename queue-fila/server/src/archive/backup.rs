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
use fila_core::Side;
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use super::staging::{Staging, Totals};
use crate::{
    admin::storage,
    format::{
        checked::{CheckedReader, CheckedWriter},
        entry,
    },
    mesh::{Purpose, Stream, blocking},
    meta,
    node::{self, Node},
    queue::QueueMachine,
    raft::{Captured, Replica},
    session::Reply,
};

const MAGIC: &[u8; 8] = b"FILABACK";
const VERSION: u32 = 1;
/// How long a client may take no bytes. While a backup runs, no disk space is freed.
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

/// The meta group and then every queue that it names: as of now where this node leads it, and
/// otherwise to be fetched from its leader when its turn comes.
async fn gather(node: &Node) -> Result<Vec<(u64, Option<Captured>)>, Fault> {
    node.sync().await?;
    let (meta, numbers) = {
        let mut replica = node.meta.replica().lock();
        (replica.capture(), replica.machine.numbers())
    };
    let mut groups = vec![(meta::GROUP, Some(meta))];
    for (_, number) in numbers.map_err(storage)? {
        groups.push((number, capture(node, number).await.ok()));
    }
    Ok(groups)
}

/// A queue with all that has been confirmed of it, if this node leads it.
async fn capture(node: &Node, number: u64) -> anyhow::Result<Captured> {
    let queue = node.queue_numbered(number).context("this node does not keep the queue")?;
    if node.mesh().is_alone() {
        queue.report(Side::Main).await?;
    }
    queue.group.confirm().await?;
    Ok(queue.group.replica().lock().capture())
}

/// Sends one queue to the node that is taking a backup.
pub(crate) async fn export(node: &Node, number: u64, stream: Stream) -> anyhow::Result<()> {
    let (_pin, log) = (node.log.pin(), node.log.clone());
    let queue = capture(node, number).await?;
    blocking::write(stream, move |out| queue.export(&log, out)).await?;
    Ok(())
}

/// Copies what [`export`] sends. Blocks.
fn fetch(node: &Node, number: u64, out: &mut dyn Write) -> io::Result<()> {
    let failed = |why: &dyn std::fmt::Display| {
        io::Error::other(format!("queue number {number} is out of reach, or was deleted: {why}"))
    };
    let (leader, _) = node.mesh().leader_of(number).ok_or_else(|| failed(&"it has no leader"))?;
    let (stream, down) = Handle::current()
        .block_on(leader.connect(node.mesh(), Purpose::Export(number)))
        .map_err(|why| failed(&why))?;
    io::copy(&mut CheckedReader::new(blocking::Bridge::new(stream, down), 0), out)
        .map(drop)
        .map_err(|why| failed(&why))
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
    out.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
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
        VERSION => {}
        version => bail!("it has format {version}, and this release reads format {VERSION}"),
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
