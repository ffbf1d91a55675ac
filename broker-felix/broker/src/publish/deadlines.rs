//! How long a publish waits when ingress is full.

use std::time::Duration;

use felix_fila_backlog::GRACE;
use tokio::time::{Instant, timeout_at};

use super::settings::Settings;

/// The deadlines of one sequence of publishes.
pub(super) struct Deadlines {
    /// How long an acked publish waits.
    patience: Duration,
    /// Whether an un-acked one waits for as long as it takes.
    never_sheds: bool,
    /// When an acked publish that is waiting is refused.
    refuse_at: Option<Instant>,
    /// When un-acked publishes are shed, in the present spell of overload.
    shed_at: Option<Instant>,
}

impl Deadlines {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            patience: settings.publish_queue_wait_timeout,
            never_sheds: settings.pub_ingress_wait,
            refuse_at: None,
            shed_at: None,
        }
    }

    /// Gives the next acked publish the whole timeout. Without this it shares the last one's,
    /// which is right for one that has been waiting behind a refused one all along.
    pub(super) fn renew(&mut self) {
        self.refuse_at = None;
    }

    /// Ends a spell of overload.
    pub(super) fn end_overload(&mut self) {
        self.shed_at = None;
    }

    /// Waits for `room` as long as such a publish may. `None` means that it is turned away.
    pub(super) async fn wait<T>(
        &mut self,
        acked: bool,
        room: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let deadline = if acked {
            *self.refuse_at.get_or_insert_with(|| Instant::now() + self.patience)
        } else if self.never_sheds {
            return room.await;
        } else {
            *self.shed_at.get_or_insert_with(|| Instant::now() + GRACE)
        };
        // Even an expired timer takes a tick to fire.
        if deadline <= Instant::now() {
            return None;
        }
        timeout_at(deadline, room).await.ok().flatten()
    }
}
