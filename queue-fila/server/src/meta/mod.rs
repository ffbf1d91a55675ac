//! The meta group: which queues exist, their settings and throttles, the keys, and the runtime store.

mod change;
mod definition;
mod registry;
mod throttles;

pub(crate) use self::{
    change::{Change, Granted},
    definition::{Controls, Declaration, Definition},
    registry::Registry,
};
use crate::{
    format::entry,
    raft::{Deposed, Group},
};

/// The meta group's id in the log. Queues are numbered from 1.
pub(crate) const GROUP: u64 = 0;

impl Group<Registry> {
    /// Commits and applies a change.
    pub(crate) async fn commit(&self, change: &Change) -> Result<(), Deposed> {
        self.propose(entry::encode(entry::CHANGE, change)).await.await
    }

    /// Looks at the registry as this node has applied it.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Registry) -> T) -> T {
        look(&self.replica().lock().machine)
    }
}
