//! Renewing the lease with the control plane, which is also how a change of membership is noticed.

use felix_fila_wire::control_plane::{Renewed, SYNC_PATH, Synced};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::follower::{Applied, Follower};
use super::member::ControlPlane;
use super::reporter::{Purpose, Reporter};
use crate::limits::{LEASE, RENEWAL_HEAD_START, RENEWAL_INTERVAL, RENEWAL_RETRY};

pub(super) struct Renewer<'a> {
    pub(super) plane: &'a ControlPlane,
    pub(super) follower: &'a Follower,
    pub(super) reporter: &'a Reporter,
}

impl Renewer<'_> {
    /// Returns once the broker is `leaving` and has no renewal under way.
    pub(super) async fn run(&self, leaving: &CancellationToken) {
        let (membership, lease) = (&self.plane.membership, self.plane.membership.lease());
        let mut changes = membership.changes();
        while !leaving.is_cancelled() {
            let begun = Instant::now();
            // Others wait to hear that this broker has released, and this one that they have.
            let is_releasing = lease.read(|lease, now| lease.released(now).is_none());
            let is_renewed = match self.follower.applied() {
                Some(applied) => self.renew(applied, leaving).await,
                None => false,
            };
            let is_waiting = is_releasing || lease.read(|lease, _| lease.is_unsettled());
            let pause = if is_renewed && !is_waiting { RENEWAL_INTERVAL } else { RENEWAL_RETRY };
            leaving.run_until_cancelled(timeout_at(begun + pause, changes.next())).await;
        }
    }

    /// Tells whether the lease was renewed.
    async fn renew(&self, applied: Applied, leaving: &CancellationToken) -> bool {
        let (membership, view) = (&self.plane.membership, &applied.membership);
        let (asked, report) =
            (membership.lease().now(), self.reporter.report(Purpose::Renew, Some(applied.id)));
        let answer = self.plane.client.race(SYNC_PATH, &report, RENEWAL_HEAD_START, LEASE);
        let Some::<Synced<IgnoredAny>>(answer) = answer.await else { return false };
        let (is_current, is_settled) = match answer.renewed {
            Some(Renewed { current, settled }) => {
                (current.cluster == view.cluster && current.membership == view.version, settled)
            }
            // This control plane does not keep track of who has released.
            None => (answer.view.is_none(), true),
        };
        if !is_current {
            // No renewal is sent meanwhile, so a broker that cannot take on a view is expired, and
            // keeps no other waiting.
            leaving.run_until_cancelled(membership.refresh()).await;
            return false;
        }
        membership.renew(view, asked);
        if is_settled {
            membership.lease().update(|lease, now| lease.settle(view, now));
        }
        true
    }
}
