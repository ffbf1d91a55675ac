//! What a run is to do, chosen before it starts.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Everything that decides a run's faults and workload.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) case: Case,
    pub(crate) seed: u64,
    pub(crate) seconds: u64,
    pub(crate) felix: bool,
    pub(crate) moves: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Case {
    /// Faults of every kind, as the seed has them
    Random,
    /// Entries that only A and B have survive B being wiped while A is cut off
    WipedWitness,
    /// Two empty nodes that join a full one never found a cluster of their own
    BlankPair,
    /// Enqueues resume within 3 s of each SIGKILL of a leader
    Failover,
    /// Rolling restarts fail no call
    Rolling,
    /// Subscribers receive again within 15 s of each SIGKILL of a Felix broker
    FelixFailover,
}

impl Plan {
    /// Scripted cases are about three nodes.
    pub(crate) fn nodes(&self) -> u64 {
        if self.case == Case::Random && self.seed.is_multiple_of(3) { 5 } else { 3 }
    }

    pub(crate) fn has_felix(&self) -> bool {
        self.felix && matches!(self.case, Case::Random | Case::FelixFailover)
    }

    pub(crate) fn has_auth(&self) -> bool {
        self.seed % 2 == 1
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let case = self.case.to_possible_value().ok_or(fmt::Error)?;
        let auth = if self.has_auth() { "on" } else { "off" };
        write!(f, "{} seed {} ({} nodes, auth {auth})", case.get_name(), self.seed, self.nodes())
    }
}
