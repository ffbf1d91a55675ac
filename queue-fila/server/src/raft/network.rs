//! openraft's way to the other members of a group.

use bytes::Bytes;
use felix_fila_wire::fila::Fault;
use openraft::{
    AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};

use super::{
    Host,
    rpc::{Id, RaftAnswer, RaftCall, failed},
    snapshot::{self, Parcel},
    types::{LogId, Snapshot, Types, Vote},
};
use crate::mesh::{Call, MemberId};

/// The way from one group to one member.
#[derive(Clone)]
pub(super) struct Network {
    pub(super) group: u64,
    pub(super) host: Host,
    pub(super) target: MemberId,
}

impl Network {
    pub(super) fn new(group: u64, host: &Host) -> Self {
        Self { group, host: host.clone(), target: host.mesh.me }
    }

    async fn call(
        &self,
        call: RaftCall,
        data: Vec<Bytes>,
    ) -> Result<RaftAnswer, Unreachable<Types>> {
        let peer = self.host.mesh.reach(self.target).await.map_err(unreachable)?;
        let cluster = self.host.mesh.cluster.get().copied();
        peer.call(&Call::Raft { cluster, group: self.group, call }, data).await.map_err(unreachable)
    }

    async fn ask_vote(
        &self,
        request: &VoteRequest<Types>,
        trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(RaftCall::vote(request, trial), Vec::new()).await? {
            RaftAnswer::Voted { vote, last, granted } => {
                Ok(VoteResponse::new(Vote::from(vote), last.map(LogId::from), granted))
            }
            _ => Err(misanswered()),
        }
    }
}

fn unreachable(fault: Fault) -> Unreachable<Types> {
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
    type SnapshotData = Parcel;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let (call, data) = RaftCall::append(request);
        match self.call(call, data).await? {
            RaftAnswer::Done => Ok(AppendEntriesResponse::Success),
            RaftAnswer::Partial(last) => {
                Ok(AppendEntriesResponse::PartialSuccess(last.map(LogId::from)))
            }
            RaftAnswer::Conflict => Ok(AppendEntriesResponse::Conflict),
            RaftAnswer::Higher(vote) => Ok(AppendEntriesResponse::HigherVote(vote.into())),
            RaftAnswer::Voted { .. } => Err(misanswered()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(&request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(&request, true).await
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
        snapshot: Snapshot<Parcel>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = snapshot::send(self, vote, snapshot.snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
        }
    }
}
