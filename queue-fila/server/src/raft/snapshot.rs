//! Bringing a member that is too far behind up to date: the state and its blobs, streamed from one
//! log into the other over a connection of their own.

use std::io;

use felix_fila_wire::fila::Fault;
use fila_log::{Image, Log};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{
    Captured, Consensus, Machine, Replica,
    network::Network,
    rpc::{Ballot, Id, failed},
    types::{Snapshot, Vote},
};
use crate::mesh::{Purpose, Stream, blocking, read_json, write_json};

/// How many snapshots a node sends at a time. Each takes a thread, and its share of the disk.
static SENDING: Semaphore = Semaphore::const_new(8);

/// A snapshot, and what keeps its blobs in this node's log.
pub(super) struct Parcel {
    pub(super) captured: Captured,
    pub(super) _kept: Box<dyn Send + Sync>,
}

/// What a snapshot's connection says first.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SnapshotHead {
    pub(crate) group: u64,
    vote: Ballot,
    applied: Option<Id>,
}

/// Sends a snapshot, and gives the member's vote once it is installed.
pub(super) async fn send(network: &Network, vote: Vote, parcel: Parcel) -> Result<Vote, Fault> {
    let (mesh, log) = (&network.host.mesh, network.host.log.clone());
    let peer = mesh.reach(network.target).await?;
    let _turn = SENDING.acquire().await;
    let applied = parcel.captured.applied().map(|id| super::types::log_id(id).into());
    let head = SnapshotHead { group: network.group, vote: vote.into(), applied };
    let (stream, peer_down) = peer.connect(mesh, Purpose::Snapshot(head)).await?;
    let send = async {
        let (mut stream, ()) = blocking::write(stream, move |out| {
            let parcel = parcel;
            parcel.captured.export(&log, out)
        })
        .await
        .map_err(|error| failed(network.host.housekeeper.review(error)))?;
        read_json::<Ballot>(&mut stream).await.map(Vote::from)
    };
    peer_down.run_until_cancelled(send).await.ok_or_else(|| failed("the node went down"))?
}

impl Consensus {
    /// Installs the snapshot that `stream` brings, and answers its sender. It is first read into
    /// `spare`, while the group goes on with the state it has.
    pub(crate) async fn receive(
        &self,
        log: Log,
        head: SnapshotHead,
        stream: Stream,
        spare: impl Machine,
    ) -> io::Result<()> {
        let (mut stream, parcel) = blocking::read(stream, move |input| {
            let (mut spare, mut blobs) = (Replica::new(spare), log.import());
            spare.import(head.applied.map(Into::into), input, &mut blobs)?;
            Ok(Parcel { captured: spare.capture(), _kept: Box::new(blobs.finish()?) })
        })
        .await?;
        let snapshot = Snapshot { meta: parcel.captured.meta().clone(), snapshot: parcel };
        let installed = self.raft.install_full_snapshot(head.vote.into(), snapshot).await;
        let vote = installed.map(|response| Ballot::from(response.vote)).map_err(failed);
        write_json(&mut stream, vote).await.map_err(io::Error::other)
    }
}
