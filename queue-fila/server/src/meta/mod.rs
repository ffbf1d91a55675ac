//! The meta group: which queues exist, their settings and throttles, the keys, the runtime store,
//! and Felix's brokers.

mod brokers;
mod change;
mod definition;
mod registry;
mod roster;
mod sqs;
mod throttles;

pub(crate) use self::{
    brokers::Brokers,
    change::{Change, Granted},
    definition::{Declaration, Definition},
    registry::{Registry, Verbatim},
    roster::{Phase, Placement, Roster, Seat},
    sqs::{Move, MoveState, SqsSettings},
};
use crate::raft::Group;

/// The meta group's id in the log. Queues are numbered from 1.
pub(crate) const GROUP: u64 = 0;

impl Group<Registry> {
    /// Looks at the registry as this node has applied it.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Registry) -> T) -> T {
        look(&self.replica().lock().machine)
    }
}
