//! One Raft group on openraft, over the node's shared log.
//!
//! A single node is a cluster of one: its groups elect it, and commit through the same path that a
//! larger cluster would use.

mod log_store;
mod network;
mod replica;
mod transfer;
mod types;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;
use bytes::Bytes;
use openraft::{Config, ReadPolicy, ServerState, SnapshotPolicy, impls::ProgressResponder};

pub(crate) use self::replica::{Captured, Machine, Replica, Shared, View};
use self::{
    log_store::LogStore,
    network::Alone,
    replica::StateMachine,
    types::{Proposal, Types},
};

/// The id of a node that has no peers.
const NODE: u64 = 1;

/// A running group. Clones share it.
pub(crate) struct Group<M: Machine> {
    raft: openraft::Raft<Types, StateMachine<M>>,
    log: fila_log::Group,
    replica: Shared<M>,
}

/// A proposal may or may not be committed: the node stopped leading, or is stopping.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Deposed(String);

fn deposed(why: impl ToString) -> Deposed {
    Deposed(why.to_string())
}

impl<M: Machine> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { raft: self.raft.clone(), log: self.log.clone(), replica: self.replica.clone() }
    }
}

impl<M: Machine> Group<M> {
    /// Starts the group, founding it if its log is empty, and stands for election.
    pub(crate) async fn start(log: fila_log::Group, replica: Shared<M>) -> anyhow::Result<Self> {
        let config = Config {
            // Thousands of idle groups must cost nothing, so none runs timers of its own.
            enable_tick: false,
            // The commit index is not stored, so only an election can tell what it was.
            enable_leader_restore: Some(false),
            // The node's checkpoints decide when logs are cut.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let (store, machine) = (LogStore::new(log.clone()), StateMachine::new(replica.clone()));
        let raft =
            openraft::Raft::new(NODE, Arc::new(config.validate()?), Alone, store, machine).await?;
        if raft.is_initialized().await? && raft.voter_ids().next().is_some() {
            raft.trigger().elect(false).await?;
        } else {
            raft.initialize(BTreeSet::from([NODE])).await.context("cannot found a Raft group")?;
        }
        Ok(Self { raft, log, replica })
    }

    /// Its applied state.
    pub(crate) fn replica(&self) -> &Shared<M> {
        &self.replica
    }

    /// Waits until this node leads and has applied all that was ever proposed. Gives the term.
    pub(crate) async fn lead(&self) -> Result<u64, Deposed> {
        self.raft.wait(None).state(ServerState::Leader, "lead").await.map_err(deposed)?;
        Ok(self.raft.write_blank().await.map_err(deposed)?.log_id.leader_id.term)
    }

    /// Puts an entry in the log, behind those proposed before. The future that it gives ends when
    /// the entry is on disk and applied.
    pub(crate) async fn propose(
        &self,
        data: Bytes,
    ) -> impl Future<Output = Result<(), Deposed>> + use<M> {
        let (responder, applied) = ProgressResponder::complete_only();
        let sent = self.raft.client_write_ff(Proposal::new(data), Some(responder)).await;
        async move {
            sent.map_err(deposed)?;
            match applied
                .await
                .map_err(|_| deposed("the Raft group has stopped"))?
                .map_err(deposed)?
                .data
            {
                true => Ok(()),
                false => Err(deposed("the entry was planned under an earlier leader")),
            }
        }
    }

    /// Confirms with a quorum that this node still leads, and that its state is current.
    pub(crate) async fn confirm(&self) -> Result<(), Deposed> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map(drop).map_err(deposed)
    }

    /// Lets the log drop the entries that have been applied.
    pub(crate) async fn cut_log(&self) {
        let applied = self.replica.lock().applied();
        if applied.map(|id| id.index) > self.log.purged().map(|id| id.index) {
            // This fails only when the group has stopped, and then there is nothing to cut.
            _ = self.raft.trigger().snapshot().await;
        }
    }

    /// Stops the group and waits for it.
    pub(crate) async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "a Raft group did not stop cleanly");
        }
    }
}

#[cfg(test)]
mod tests;
