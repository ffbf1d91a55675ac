//! Answering what other nodes ask, beyond Raft and heartbeats.

use bytes::Bytes;
use felix_fila_wire::fila::{Code, WireError};
use fila_replication::{
    MemberId, NodeId, Service,
    transport::{Stream, encode},
};
use serde_json::Value;

use crate::{
    operations::Operations,
    peer_calls::{Asker, PeerCall, PeerPurpose},
};

/// What a node serves to its peers.
pub struct Peers(pub(crate) Operations);

impl Service for Peers {
    fn is_removed(&self, member: MemberId, rebuilding: Option<NodeId>) -> bool {
        let (meta, members) = (&self.0.meta, self.0.meta.members());
        // Unlike a member id, a node id can be added again, so an old registry must not judge by it.
        members.retired.contains(&member)
            || rebuilding.is_some_and(|id| meta.is_fresh() && members.removed.contains(&id))
    }

    async fn answer(&self, from: MemberId, call: &[u8], raw: Bytes) -> Result<Bytes, WireError> {
        let Operations { meta, admin, .. } = &self.0;
        let unknown = |error| WireError::refused(Code::MALFORMED, format!("unknown call: {error}"));
        match serde_json::from_slice(call).map_err(unknown)? {
            PeerCall::ReadIndex => encode(meta.read_index_for(from).await?),
            PeerCall::Propose => encode(meta.commit(raw).await?),
            PeerCall::CatchUp(index) => encode(meta.enforce(index).await?),
            PeerCall::Draw(draw) => encode(meta.grantor.answer(draw).await?),
            PeerCall::BrokerReport => admin.control_plane.answer_relayed(&raw).await,
            PeerCall::Standings => encode(admin.control_plane.standings().await?),
            PeerCall::Admin => admin.answer_relayed(&raw, &Asker::default()).await,
            PeerCall::AdminFor(asker) => admin.answer_relayed(&raw, &asker).await,
        }
    }

    async fn serve(&self, purpose: Value, stream: Stream) -> anyhow::Result<()> {
        match serde_json::from_value(purpose)? {
            PeerPurpose::Session => self.0.pool.routing.serve_relayed(stream).await,
            PeerPurpose::Export(number) => self.0.backups.export(number, stream).await?,
        }
        Ok(())
    }
}
