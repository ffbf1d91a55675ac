//! Taking a backup of a running cluster. Each group comes from its leader, on this node or another.
//!
//! After the magic and the version, everything is in checksummed pieces: the list of groups, then
//! each group with its blobs, the meta group first.

use std::{
    io::{self, Write},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use felix_fila_wire::fila::{Code, Response, WireError};
use fila_log::FORMAT;
use fila_replication::{
    Captured, Chunks, Deposed, HEARTBEAT, META_GROUP, Storage,
    format::{checked::CheckedWriter, entry},
    stopping,
    transport::{Stream, bulk, read_json, write_json},
};
use futures_util::{TryStreamExt, future::OptionFuture};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    catalog::Catalog, format::BACKUP_MAGIC, limits, meta::Meta, move_pause::MovePause,
    outbox::Reply, peer_calls::PeerPurpose,
};

/// How long a client may take over one chunk. While a backup runs, no disk space is freed.
const STALL: Duration = Duration::from_secs(120);

pub(crate) struct Backups {
    pub(crate) meta: Arc<Meta>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) storage: Storage,
}

enum Source {
    Here(Captured),
    /// A leader that has captured the queue and is about to send it, and a token of its going down.
    Peer(Stream, CancellationToken),
}

/// A backup on its way to a client.
struct Output<'a> {
    pieces: CheckedWriter<Vec<u8>>,
    reply: &'a Reply,
}

impl Backups {
    /// Answers `reply` with a backup, in chunks, as fast as its client takes them.
    pub(crate) async fn stream(&self, reply: Reply) {
        let _pin = self.storage.log.pin();
        let write = async {
            // Until every node has level 2, some would not know of the pause.
            self.through_election(|| self.meta.sync()).await?;
            let pause = (self.meta.level() >= 2).then(|| MovePause::new(self.meta.clone()));
            let written = self.write(&reply, pause.as_ref()).await;
            OptionFuture::from(pause.map(MovePause::end)).await;
            written
        };
        match self.storage.shutdown.run_until_cancelled(write).await {
            Some(Ok(())) => reply.send(Response::Done),
            Some(Err(fault)) => reply.fail(fault),
            None => reply.fail(stopping()),
        }
    }

    /// Sends one queue to the node that is taking a backup, after saying whether it can.
    pub(crate) async fn export(&self, number: u64, mut stream: Stream) -> anyhow::Result<()> {
        let _pin = self.storage.log.pin();
        let queue = self.capture(number).await;
        write_json(&mut stream, queue.as_ref().map(drop).map_err(WireError::clone)).await?;
        if let Ok(queue) = queue {
            bulk::send(&mut stream, self.read(number, queue)).await?;
        }
        Ok(())
    }

    async fn write(&self, reply: &Reply, pause: Option<&MovePause>) -> Result<(), WireError> {
        if let Some(pause) = pause {
            self.through_election(|| pause.begin()).await?;
        }
        let groups = self.gather().await?;
        let head = [BACKUP_MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat();
        let mut out = Output { pieces: CheckedWriter::new(head), reply };
        entry::write_json(&mut out.pieces, groups.iter().map(|(id, _)| Ok(id))).map_err(failed)?;
        for (number, captured) in groups {
            let out_of_reach = |why: &dyn std::fmt::Display| {
                failed(format!(
                    "queue or topic number {number} is out of reach, or was deleted: {why}"
                ))
            };
            let source = match captured {
                Some(captured) => Ok(Source::Here(captured)),
                None => self.through_election(|| self.find(number)).await,
            };
            match source.map_err(|why| out_of_reach(&why))? {
                Source::Here(captured) => {
                    let mut chunks = self.read(number, captured);
                    while let Some(chunk) = chunks.next().await.map_err(failed)? {
                        out.write(&chunk).await?;
                    }
                }
                Source::Peer(mut stream, down) => {
                    let mut chunks = pin!(bulk::receive(&mut stream));
                    let lost = || Err(io::Error::other("its leader went down"));
                    while let Some(chunk) = (down.run_until_cancelled(chunks.try_next()).await)
                        .unwrap_or_else(lost)
                        .map_err(|why| out_of_reach(&why))?
                    {
                        out.write(&chunk).await?;
                    }
                }
            }
        }
        if let Some(pause) = pause {
            self.through_election(|| pause.check()).await?;
        }
        send(reply, out.pieces.finish().map_err(failed)?).await
    }

    /// The meta group and then every queue that it names: as of now where this node leads it, and
    /// otherwise to be fetched from its leader when its turn comes. The topics come last, each as of
    /// its turn, so that no binding is ahead of its topic.
    async fn gather(&self) -> Result<Vec<(u64, Option<Captured>)>, WireError> {
        let (meta, definitions) = {
            let mut replica = self.meta.group.replica();
            (replica.capture(), replica.machine.definitions().clone())
        };
        let mut groups = vec![(META_GROUP, Some(meta))];
        let (topics, queues): (Vec<_>, Vec<_>) =
            definitions.values().partition(|it| it.topic.is_some());
        for queue in queues {
            groups.push((queue.number, self.capture(queue.number).await.ok()));
        }
        groups.extend(topics.iter().map(|topic| (topic.number, None)));
        Ok(groups)
    }

    /// A queue or topic with all that has been confirmed of it, if this node leads it.
    async fn capture(&self, number: u64) -> Result<Captured, WireError> {
        let queue =
            self.catalog.part(number).ok_or_else(|| unavailable("its leader has changed"))?;
        if self.meta.mesh.is_alone() {
            queue.wait_led().await?;
        }
        queue.group().confirm().await.map_err(Deposed::refusal)?;
        Ok(queue.group().capture())
    }

    fn read(&self, group: u64, captured: Captured) -> Chunks {
        let storage = self.storage.clone();
        self.storage.executor.produce(move |out| captured.export(group, &storage, out))
    }

    async fn find(&self, number: u64) -> Result<Source, WireError> {
        let leader = self.catalog.locate_number(number, false);
        let Some(peer) = leader.ok_or_else(|| self.meta.mesh.leaderless(number, "it"))? else {
            return self.capture(number).await.map(Source::Here);
        };
        let (mut stream, down) = peer.connect(PeerPurpose::Export(number)).await?;
        let verdict = timeout(limits::ELECTION, read_json::<()>(&mut stream));
        let verdict = down.run_until_cancelled(verdict).await.and_then(Result::ok);
        verdict.ok_or_else(|| unavailable("its leader does not answer"))??;
        Ok(Source::Peer(stream, down))
    }

    /// Tries until there is a leader. A backup is too long to start over for an election or a
    /// handover. Its calls change nothing, so those of unknown outcome are made again too.
    async fn through_election<T, F: Future<Output = Result<T, WireError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, WireError> {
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
            sleep(HEARTBEAT / 4).await;
        }
    }
}

impl Output<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), WireError> {
        self.pieces.write_all(bytes).map_err(failed)?;
        match std::mem::take(self.pieces.get_mut()) {
            whole if whole.is_empty() => Ok(()),
            whole => send(self.reply, whole).await,
        }
    }
}

async fn send(reply: &Reply, chunk: Vec<u8>) -> Result<(), WireError> {
    let sent = timeout(STALL, reply.part(Response::Chunk(chunk.into()))).await;
    let is_there = sent.map_err(|_| failed(format!("the backup was not read for {STALL:?}")))?;
    is_there.then_some(()).ok_or_else(|| unavailable("the client has left"))
}

fn failed(why: impl ToString) -> WireError {
    WireError::refused(Code::STORAGE, why.to_string())
}

fn unavailable(why: &str) -> WireError {
    WireError::refused(Code::UNAVAILABLE, why)
}
