//! How long a publish waits when ingress is full.

use std::time::Duration;

use felix_fila_backlog::GRACE;
use tokio::time::{Instant, timeout_at};

use crate::connection::Connection;
use crate::replies::End;

/// The patience of one publish stream.
pub(super) struct Gate<'a> {
    connection: &'a Connection,
    /// When an acked publish that is waiting is refused.
    refuse_at: Option<Instant>,
    /// When un-acked publishes are shed, in the present spell of overload.
    shed_at: Option<Instant>,
}

impl<'a> Gate<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self { connection, refuse_at: None, shed_at: None }
    }

    /// Gives the next acked publish the whole timeout. Without this it shares the last one's,
    /// which is right for one that has been waiting behind a refused one all along.
    pub(super) fn renew(&mut self) {
        self.refuse_at = None;
    }

    /// Ends a spell of overload.
    pub(super) fn relax(&mut self) {
        self.shed_at = None;
    }

    /// Waits for `room` as long as such a publish may. `None` means that it is turned away.
    pub(super) async fn wait<T>(
        &mut self,
        acked: bool,
        room: impl Future<Output = Option<T>>,
    ) -> Result<Option<T>, End> {
        let config = &self.connection.broker.config;
        let deadline = if acked {
            let patience = Duration::from_millis(config.publish_queue_wait_timeout_ms.into());
            Some(*self.refuse_at.get_or_insert_with(|| Instant::now() + patience))
        } else if config.pub_ingress_wait {
            None
        } else {
            Some(*self.shed_at.get_or_insert_with(|| Instant::now() + GRACE))
        };
        let room = async {
            match deadline {
                // Even an expired timer takes a tick to fire.
                Some(deadline) if deadline <= Instant::now() => None,
                Some(deadline) => timeout_at(deadline, room).await.ok().flatten(),
                None => room.await,
            }
        };
        self.while_connected(room).await
    }

    /// Waits for `pacing`, whose time does not count toward an acked publish's timeout.
    pub(super) async fn wait_untimed(
        &mut self,
        pacing: impl Future<Output = ()>,
    ) -> Result<(), End> {
        self.renew();
        self.while_connected(pacing).await
    }

    async fn while_connected<T>(&self, future: impl Future<Output = T>) -> Result<T, End> {
        tokio::select! {
            biased;
            output = future => Ok(output),
            _ = self.connection.quic.closed() => Err(End::Lost),
        }
    }
}
