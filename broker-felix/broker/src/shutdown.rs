//! The steps of a shutdown.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How far a shutdown has got. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Shutdown {
    /// The first step: no more requests are read.
    pub stopping: CancellationToken,
    /// Everything that reads publishes or holds admitted ones. The second step waits for it.
    pub publishing: TaskTracker,
    /// The second step: nothing more will be published, so subscriptions end once they are empty.
    pub draining: CancellationToken,
}

impl Shutdown {
    /// What a client is told.
    pub const REASON: &str = "the broker is shutting down";

    /// Takes the first step, and the second once all that was admitted has been published.
    pub async fn run(&self) {
        self.stopping.cancel();
        self.publishing.close();
        self.publishing.wait().await;
        self.draining.cancel();
    }
}
