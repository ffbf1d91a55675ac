//! Taking a group's whole state from another member: a leader's snapshot, or any member's applied
//! state in place of entries that are damaged here and purged there.

use std::io;

use fila_log::{EntryId, Image, Vote};
use tokio::sync::oneshot;

use super::{
    group::Consensus,
    rpc::{Ballot, Id, SnapshotHead, failed},
    state_machine::SnapshotData,
    types::Snapshot,
};
use crate::transport::{Peer, Purpose, Stream, bulk, read_json, write_json};

impl Consensus {
    /// Installs the snapshot that `stream` brings, and answers its sender.
    pub(crate) async fn receive_snapshot(
        &self,
        head: SnapshotHead,
        mut stream: Stream,
    ) -> io::Result<()> {
        let data = self.import(head.applied.map(Into::into), &mut stream).await?;
        let snapshot = Snapshot { meta: data.captured.meta.clone(), snapshot: data };
        let _turn = self.turn_if_blank().await;
        let raft = self.raft().map_err(io::Error::other)?;
        let installed = raft.install_full_snapshot(head.vote.into(), snapshot).await;
        let vote = installed.map(|response| Ballot::from(response.vote)).map_err(failed);
        write_json(&mut stream, vote).await.map_err(io::Error::other)
    }

    /// Sends what [`fetch_replica`](Self::fetch_replica) reads.
    pub(crate) async fn send_replica(&self, mut stream: Stream) -> io::Result<()> {
        let _turn = self.storage.snapshots.acquire().await;
        let (_pin, captured) = (self.storage.log.pin(), self.capture());
        let applied = captured.applied().map(Id::from);
        write_json(&mut stream, Ok(applied)).await.map_err(io::Error::other)?;
        let (id, storage) = (self.id, self.storage.clone());
        let chunks = self.storage.executor.produce(move |out| captured.export(id, &storage, out));
        bulk::send(&mut stream, chunks).await
    }

    /// Gives a damaged group the state that `peer` has applied, which must cover the entry `index`.
    /// Any member's will do, since only what is committed is applied. Later entries stay.
    pub(crate) async fn fetch_replica(&self, peer: &Peer, index: u64) -> anyhow::Result<()> {
        let (mut stream, down) = peer.connect(Purpose::<()>::Replica(self.id)).await?;
        let fetch = async {
            let applied = read_json::<Option<Id>>(&mut stream).await?.map(EntryId::from);
            let applied = applied.filter(|applied| applied.index >= index);
            let applied = applied.ok_or_else(|| failed("its state is too old"))?;
            anyhow::Ok((applied, self.import(Some(applied), &mut stream).await?))
        };
        let fetched = down.run_until_cancelled(fetch).await;
        let (applied, data) = fetched.ok_or_else(|| failed("the node went down"))??;
        if self.log.id_at(applied.index) != Some(applied) {
            self.log.truncate_after(Some(applied.index));
        }
        // No log may be later than its vote.
        let leader = Vote { term: applied.term, node: applied.node, committed: true };
        if self.log.vote().is_none_or(|own| (own.term, own.node) <= (leader.term, leader.node)) {
            let (done, synced) = oneshot::channel();
            self.log.save_vote(leader, move |result| drop(done.send(result)));
            synced.await??;
        }
        Ok(data.install(&self.replica, &self.storage).await?)
    }

    /// Reads a state into a spare machine, while the group goes on with the one that it has.
    async fn import(
        &self,
        applied: Option<EntryId>,
        stream: &mut Stream,
    ) -> io::Result<SnapshotData> {
        let (mut spare, log) = ((self.spare)(), self.storage.log.clone());
        let import = move |input: &mut dyn io::Read| {
            let mut blobs = log.import();
            spare.import(applied, input, &mut blobs)?;
            Ok(SnapshotData { captured: spare.capture(), _kept: Box::new(blobs.finish()?) })
        };
        self.storage.executor.consume(bulk::receive(stream), import).await
    }
}
