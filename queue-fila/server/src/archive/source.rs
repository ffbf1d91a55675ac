//! Where a backup gets each group: from its leader, which is this node or another.

use std::io::{self, Write};

use felix_fila_wire::fila::{Code, Fault};
use fila_core::Side;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, timeout},
};

use crate::{
    admin::storage,
    format::checked::CheckedReader,
    limits,
    mesh::{PULSE, Purpose, Stream, blocking, read_json, write_json},
    meta,
    node::{self, Node},
    raft::{Captured, Deposed},
};

enum Source {
    Here(Captured),
    /// A leader that has captured the queue, and is about to send it.
    Peer(blocking::Bridge),
}

/// The meta group and then every queue that it names: as of now where this node leads it, and
/// otherwise to be fetched from its leader when its turn comes.
pub(super) async fn gather(node: &Node) -> Result<Vec<(u64, Option<Captured>)>, Fault> {
    through_election(node, || node.sync()).await?;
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

/// Copies a queue from whichever node leads it by now. Blocks.
pub(super) fn fetch(node: &Node, number: u64, out: &mut dyn Write) -> io::Result<()> {
    let failed = |why: &dyn std::fmt::Display| {
        io::Error::other(format!("queue number {number} is out of reach, or was deleted: {why}"))
    };
    let source = Handle::current().block_on(through_election(node, || find(node, number)));
    match source.map_err(|why| failed(&why))? {
        Source::Here(queue) => queue.export(&node.log, out),
        Source::Peer(bridge) => {
            io::copy(&mut CheckedReader::new(bridge, 0), out).map(drop).map_err(|why| failed(&why))
        }
    }
}

/// Sends one queue to the node that is taking a backup, after saying whether it can.
pub(crate) async fn export(node: &Node, number: u64, mut stream: Stream) -> anyhow::Result<()> {
    let (_pin, log) = (node.log.pin(), node.log.clone());
    let queue = capture(node, number).await;
    write_json(&mut stream, queue.as_ref().map(drop).map_err(Fault::clone)).await?;
    if let Ok(queue) = queue {
        blocking::write(stream, move |out| queue.export(&log, out)).await?;
    }
    Ok(())
}

/// A queue with all that has been confirmed of it, if this node leads it.
async fn capture(node: &Node, number: u64) -> Result<Captured, Fault> {
    let queue = node.queue_numbered(number).ok_or_else(|| unavailable("its leader has changed"))?;
    if node.mesh().is_alone() {
        queue.report(Side::Main).await?;
    }
    queue.group.confirm().await.map_err(Deposed::refusal)?;
    Ok(queue.group.replica().lock().capture())
}

async fn find(node: &Node, number: u64) -> Result<Source, Fault> {
    let leader = node.locate_number(number, false).ok_or_else(|| node.mesh().leaderless("it"))?;
    let Some(peer) = leader else { return capture(node, number).await.map(Source::Here) };
    let (mut stream, down) = peer.connect(node.mesh(), Purpose::Export(number)).await?;
    let verdict = down.run_until_cancelled(timeout(limits::ELECTION, read_json::<()>(&mut stream)));
    verdict
        .await
        .and_then(Result::ok)
        .ok_or_else(|| unavailable("its leader does not answer"))??;
    Ok(Source::Peer(blocking::Bridge::new(stream, down)))
}

/// Tries until there is a leader. A backup is too long to start over for an election or a handover.
async fn through_election<T, F: Future<Output = Result<T, Fault>>>(
    node: &Node,
    attempt: impl Fn() -> F,
) -> Result<T, Fault> {
    let mut deadline = None;
    loop {
        let fault = match attempt().await {
            Err(fault) if fault.code == Code::UNAVAILABLE => fault,
            outcome => return outcome,
        };
        let now = Instant::now();
        if now > *deadline.get_or_insert(now + limits::ELECTION) {
            return Err(fault);
        }
        node.stopping.run_until_cancelled(sleep(PULSE / 4)).await.ok_or_else(node::stopping)?;
    }
}

fn unavailable(why: &str) -> Fault {
    Fault::refused(Code::UNAVAILABLE, why)
}
