//! Telling a client which node leads a queue, so that it can spare its requests the hop.

use std::time::Duration;

use felix_fila_wire::fila::Leader;
use fila_replication::{Peer, transport::Addresses};
use foldhash::HashSet;
use tokio::time::Instant;

/// How soon a client that stays where it is gets told again.
const REPEAT: Duration = Duration::from_secs(5);

/// What one client has been told.
pub(super) struct LeaderHints {
    external: bool,
    /// Queues and their leaders, since `since`.
    told: HashSet<(String, u64)>,
    since: Instant,
}

impl LeaderHints {
    pub(super) fn new(external: bool) -> Self {
        Self { external, told: HashSet::default(), since: Instant::now() }
    }

    /// What to tell a client whose request for `queue` is being passed on to `peer`.
    pub(super) fn hint(&mut self, queue: &str, peer: &Peer) -> Option<Leader> {
        if self.since.elapsed() > REPEAT {
            *self = Self::new(self.external);
        }
        let member = peer.member()?;
        self.told.insert((queue.into(), member)).then_some(())?;
        let address = peer.status(|status| {
            let Addresses { internal, external } = &status.addresses;
            if self.external { external } else { internal }.clone().filter(|_| !status.stopping)
        })??;
        Some(Leader { queue: queue.into(), member, address })
    }
}
