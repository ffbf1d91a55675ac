//! openraft's way to the other members of a group.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use felix_fila_wire::fila::WireError;
use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use openraft::{
    AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};

use super::{
    rpc::{Ballot, Id, RaftAnswer, RaftCall, SnapshotHead, failed},
    state_machine::SnapshotData,
    types::{LogId, Snapshot, Types, Vote},
};
use crate::{
    storage::Storage,
    transport::{Call, MemberId, Mesh, Purpose, bulk, read_json},
};

/// How many appends may await one member's answers.
const WINDOW: usize = 16;
/// The wait after a snapshot has failed, as it does for as long as the member's disk is too full.
const AFTER_FAILED_SNAPSHOT: Duration = Duration::from_secs(1);

/// The way from one group to one member.
#[derive(Clone)]
pub(super) struct Network {
    group: u64,
    storage: Storage,
    mesh: Arc<Mesh>,
    target: MemberId,
}

impl Network {
    pub(super) fn new(group: u64, storage: Storage, mesh: Arc<Mesh>) -> Self {
        Self { group, storage, target: mesh.me, mesh }
    }

    /// Streams a snapshot and its blobs over a connection of their own, and gives the member's vote
    /// once it is installed.
    async fn send_snapshot(&self, vote: Vote, data: SnapshotData) -> Result<Vote, WireError> {
        let (group, storage) = (self.group, self.storage.clone());
        let peer = self.mesh.reach(self.target).await?;
        let _turn = self.storage.snapshots.acquire().await;
        let applied = data.captured.meta.last_log_id.map(Id::from);
        let head = SnapshotHead { group: self.group, vote: vote.into(), applied };
        let (mut stream, peer_down) = peer.connect(Purpose::Snapshot(head)).await?;
        let chunks = self.storage.executor.produce(move |out| {
            // All of it, not only the field, so that the blobs stay until they are read.
            let data = data;
            data.captured.export(group, &storage, out)
        });
        let send = async {
            bulk::send(&mut stream, chunks).await.map_err(failed)?;
            read_json::<Ballot>(&mut stream).await.map(Vote::from)
        };
        peer_down.run_until_cancelled(send).await.ok_or_else(|| failed("the node went down"))?
    }

    async fn call(
        &self,
        call: RaftCall,
        data: Vec<Bytes>,
    ) -> Result<RaftAnswer, Unreachable<Types>> {
        let peer = self.mesh.reach(self.target).await.map_err(unreachable)?;
        let cluster = self.mesh.cluster.get().copied();
        peer.call(&Call::Raft { cluster, group: self.group, call }, data).await.map_err(unreachable)
    }

    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let (call, data) = RaftCall::append(request);
        match self.call(call, data).await? {
            RaftAnswer::Done => Ok(Ok(last)),
            RaftAnswer::Conflict => {
                let log_id = previous.ok_or_else(misanswered)?;
                Ok(Err(AppendError::Conflict { log_id, hint: None }))
            }
            RaftAnswer::Higher(vote) => Ok(Err(AppendError::HigherVote(vote.into()))),
            RaftAnswer::Voted { .. } => Err(misanswered()),
        }
    }
}

fn unreachable(fault: WireError) -> Unreachable<Types> {
    Unreachable::new(&AnyError::new(&fault))
}

fn misanswered() -> RPCError<Types> {
    unreachable(failed("the answer does not fit the call")).into()
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Self;

    async fn new_client(&mut self, target: MemberId, _: &EmptyNode) -> Self {
        Self { target, ..self.clone() }
    }
}

impl RaftNetworkV2<Types> for Network {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await
    }

    /// Sends each append without waiting for the answers to those before it. The member takes them
    /// in order. The answers end with the first that is no success.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let network = &*self;
        let answers = requests.map(move |request| network.append(request)).buffered(WINDOW);
        let until_failure = futures_util::stream::unfold(Some(answers), |answers| async {
            let mut answers = answers?;
            let answer = answers.next().await?;
            let rest = matches!(answer, Ok(Ok(_))).then_some(answers);
            Some((answer, rest))
        });
        ready(Ok(until_failure.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(RaftCall::vote(&request), Vec::new()).await? {
            RaftAnswer::Voted { vote, last, granted } => {
                Ok(VoteResponse::new(Vote::from(vote), last.map(LogId::from), granted))
            }
            _ => Err(misanswered()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) =
            ((*request.from_leader()).into(), request.last_log_id().copied().map(Id::from));
        self.call(RaftCall::HandOver { vote, last, successor: *request.to_node_id() }, Vec::new())
            .await?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot<SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let sent = self.send_snapshot(vote, snapshot.snapshot).await;
            if sent.is_err() {
                tokio::time::sleep(AFTER_FAILED_SNAPSHOT).await;
            }
            sent.map_err(unreachable)
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => Ok(SnapshotResponse::new(sent?)),
        }
    }
}
