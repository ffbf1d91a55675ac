//! Bugs that the cluster simulation plants, to show that it would find them.
//!
//! Only a build with `--cfg fila_sim` has them.

use std::cell::Cell;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A node does not tell its peers how much of its log is left, so they cannot see that it was wiped.
    WipedNodeVotes,
    /// A new grantor does not wait for the tokens of the last to run out.
    GrantorDoesNotWait,
    /// An enqueue that is sent again is taken for a new one.
    ResendIsNotRecognised,
    /// A queue's snapshot lacks its leases.
    SnapshotOmitsLeases,
    /// A numbered publish that is sent again is taken for a new one.
    PublishIsNotRecognised,
    /// A binding commits its position after its messages, not with them.
    PositionFollowsMessages,
    /// A reader's page does not say that records before it were trimmed.
    GapIsNotShown,
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

/// Gives `bug` to every node on this thread.
pub fn plant(bug: Bug) {
    PLANTED.set(Some(bug));
}

pub(crate) fn is_planted(bug: Bug) -> bool {
    cfg!(fila_sim) && PLANTED.get() == Some(bug)
}
