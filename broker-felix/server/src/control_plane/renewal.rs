//! Renewing the lease with the control plane, which is also how a change of membership is noticed.

use felix_fila_wire::control_plane::{Renewed, SYNC_PATH, Synced};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::follower::Follower;
use super::member::ControlPlane;
use super::reporter::{Purpose, Reporter};
use crate::limits::{ADOPTION_TIMEOUT, LEASE, RENEWAL_HEAD_START, RENEWAL_INTERVAL, RENEWAL_RETRY};

pub(super) struct Renewer<'a> {
    pub(super) plane: &'a ControlPlane,
    pub(super) follower: &'a Follower,
    pub(super) reporter: &'a Reporter,
}

enum Outcome {
    Renewed,
    /// The control plane has a newer view.
    Behind,
    Failed,
}

impl Renewer<'_> {
    /// Returns once the broker is `leaving` and has no renewal under way.
    pub(super) async fn run(&self, leaving: &CancellationToken) {
        let (membership, lease) = (&self.plane.membership, self.plane.membership.lease());
        let (mut changes, mut behind_since) = (membership.changes(), None);
        while !leaving.is_cancelled() {
            let begun = Instant::now();
            // Others wait to hear that this broker has released, and this one that they have.
            let is_releasing = lease.read(|lease, now| lease.released(now).is_none());
            let mut pause = RENEWAL_RETRY;
            match self.renew().await {
                Outcome::Renewed => {
                    behind_since = None;
                    if !is_releasing && !lease.read(|lease, _| lease.is_unsettled()) {
                        pause = RENEWAL_INTERVAL;
                    }
                }
                Outcome::Behind => {
                    let synced = leaving.run_until_cancelled(membership.refresh());
                    // Even a renewal that gives no lease keeps the broker from being expired.
                    if behind_since.get_or_insert(begun).elapsed() < ADOPTION_TIMEOUT {
                        let _ = timeout(RENEWAL_INTERVAL, synced).await;
                    } else {
                        synced.await;
                    }
                }
                Outcome::Failed => {}
            }
            leaving.run_until_cancelled(timeout_at(begun + pause, changes.next())).await;
        }
    }

    async fn renew(&self) -> Outcome {
        let Some(applied) = self.follower.applied() else { return Outcome::Failed };
        let (membership, view) = (&self.plane.membership, &applied.membership);
        let (asked, report) =
            (membership.lease().now(), self.reporter.report(Purpose::Renew, Some(applied.clone())));
        let answer = self.plane.client.race(SYNC_PATH, &report, RENEWAL_HEAD_START, LEASE);
        let Some::<Synced<IgnoredAny>>(answer) = answer.await else { return Outcome::Failed };
        let (is_current, is_settled) = match answer.renewed {
            Some(Renewed { current, settled, claims }) => {
                if claims.is_some_and(|claims| claims != applied.claims) {
                    membership.want_sync();
                }
                (current.cluster == view.cluster && current.membership == view.version, settled)
            }
            // This control plane does not keep track of who has released.
            None => (answer.view.is_none(), true),
        };
        if !is_current {
            return Outcome::Behind;
        }
        membership.renew(view, asked);
        if is_settled {
            membership.lease().update(|lease, now| lease.settle(view, now));
        }
        Outcome::Renewed
    }
}
