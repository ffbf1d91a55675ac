//! Making sure that every live broker treats the streams of topics as durable.

use felix_fila_wire::fila::{Code, WireError};
use fila_replication::{HEARTBEAT, stopping};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::ControlPlane;
use crate::{limits::CLAIM_PATIENCE, peer_calls::PeerCall};

/// Where one live broker stands on the current claims.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    /// The meta group's leader is new, and has had no report from it.
    Unheard,
    TooOld,
    Behind,
    Enforcing,
}

impl ControlPlane {
    /// Refuses to claim streams while a live broker is too old for that.
    pub(crate) async fn require_current_brokers(&self) -> Result<(), WireError> {
        let standings = self.standings_without(&[Standing::Unheard]).await?;
        let too_old = standings.into_iter().find(|(_, standing)| *standing == Standing::TooOld);
        too_old.map_or(Ok(()), |(broker, _)| Err(too_old_for_topics(&broker)))
    }

    /// Waits until every live broker enforces the claims as they are now.
    pub(crate) async fn wait_enforced(&self) -> Result<(), WireError> {
        // One that is too old gets no lease while there are claims, and has none to obey otherwise.
        let has_claims = self.meta.read(|registry| !registry.claims().is_empty());
        let pending = [Standing::Unheard, Standing::Behind, Standing::TooOld];
        self.standings_without(&pending[..2 + usize::from(has_claims)]).await.map(drop).map_err(
            |fault| {
                let why =
                    format!("the change is saved, but may not be in force everywhere: {fault}");
                WireError::unknown(fault.code, why)
            },
        )
    }

    /// On the meta group's leader, where each live broker stands.
    pub(crate) async fn standings(&self) -> Result<Vec<(String, Standing)>, WireError> {
        self.meta.sync().await?;
        let (brokers, claims) = self.meta.read(|it| (it.brokers().clone(), it.claims().clone()));
        let (heartbeats, digest) = (self.heartbeats.lock(), claims.digest());
        let standing = |id: &String| match heartbeats.claims(id) {
            None => Standing::Unheard,
            Some(None) => Standing::TooOld,
            Some(Some(enforced)) if enforced == digest => Standing::Enforcing,
            Some(Some(_)) => Standing::Behind,
        };
        Ok(brokers.live.keys().map(|id| (id.clone(), standing(id))).collect())
    }

    /// The standings, once none is among the `pending`. A broker that is down is soon expired.
    async fn standings_without(
        &self,
        pending: &[Standing],
    ) -> Result<Vec<(String, Standing)>, WireError> {
        let deadline = Instant::now() + CLAIM_PATIENCE;
        let ask = async || match self.meta.leader()? {
            Some(leader) => leader.call(&PeerCall::Standings, Vec::new()).await,
            None => self.standings().await,
        };
        loop {
            let why = match ask().await {
                Ok(standings) => match standings.iter().find(|(_, it)| pending.contains(it)) {
                    Some((broker, _)) => {
                        format!("Felix broker {broker} has not confirmed the claims")
                    }
                    None => return Ok(standings),
                },
                Err(fault) => fault.message,
            };
            if Instant::now() > deadline {
                return Err(WireError::refused(Code::UNAVAILABLE, why));
            }
            self.meta
                .shutdown
                .run_until_cancelled(sleep(HEARTBEAT / 4))
                .await
                .ok_or_else(stopping)?;
        }
    }
}

pub(super) fn too_old_for_topics(broker: &str) -> WireError {
    WireError::invalid(format!("Felix broker {broker} is too old for durable streams; upgrade it"))
}
