//! One run of a node's process.
//!
//! All nodes share a runtime, so a crash cannot end a node's tasks. It ends their life instead: from
//! then on nothing that they do reaches the disk, the network or a client, and they are shut down.

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub(crate) struct Life {
    /// The process is gone.
    pub(crate) ended: CancellationToken,
    /// Its peers can tell. After a power cut they cannot, until the machine is back.
    pub(crate) reset: CancellationToken,
}

impl Life {
    pub(crate) fn is_over(&self) -> bool {
        self.ended.is_cancelled()
    }
}
