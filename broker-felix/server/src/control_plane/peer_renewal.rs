//! Renewing the lease with the other brokers while the control plane does not, and making sure
//! that a broker that joins does not serve beside others that are doing so.

use felix_broker::cluster::{Membership, Side};
use felix_fila_wire::felix::cluster::{View, ViewId};
use felix_fila_wire::felix::peer::{Peer, PeerHello};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::peer_client::PeerClient;
use super::peer_tls::PeerTls;
use crate::limits::{PEER_RENEWAL_MARGIN, RENEWAL_RETRY};

pub(super) struct PeerRenewer<'a> {
    membership: &'a Membership,
    client: PeerClient,
}

impl<'a> PeerRenewer<'a> {
    pub(super) fn new(membership: &'a Membership, tls: PeerTls) -> Self {
        Self { membership, client: PeerClient::new(tls) }
    }

    /// Never returns.
    pub(super) async fn run(self) {
        let (lease, mut logged) = (self.membership.lease(), false);
        loop {
            sleep(RENEWAL_RETRY).await;
            self.client.close_old();
            let Some(view) = self.membership.view(Side::Inside) else { continue };
            let (is_due, suspects) = lease.read(|lease, now| {
                let suspects = if lease.view() == Some(&view.id) { lease.suspects() } else { &[] };
                (lease.until() < now + PEER_RENEWAL_MARGIN, suspects.to_vec())
            });
            let renewal = async { if is_due { self.renew(&view).await } else { Ok(()) } };
            let (renewed, cleared) = tokio::join!(renewal, self.clear(&view.id, &suspects));
            let obstacle = renewed.and(cleared).err();
            let is_stopped_by_it = obstacle.is_some();
            lease.set_obstacle(obstacle);
            match lease.check_held() {
                Err(why) if is_stopped_by_it && !logged => {
                    tracing::warn!("not serving: {why}");
                    logged = true;
                }
                Ok(()) if std::mem::take(&mut logged) => tracing::info!("serving under a lease"),
                _ => {}
            }
        }
    }

    /// Renews the lease if every other broker of `view` has no newer one, or says which stops that.
    async fn renew(&self, view: &View) -> Result<(), String> {
        let (lease, id) = (self.membership.lease(), &view.id);
        let (asked, hello) = (lease.now(), &self.hello(Some(id.clone())));
        let others = view.brokers.iter().filter(|member| member.id != view.from);
        let mut answers = FuturesUnordered::from_iter(
            others.map(|it| async move { (&it.id, self.client.ask(&it.addr, hello).await) }),
        );
        let (mut is_settled, mut outcome) = (true, Ok(()));
        while let Some((broker, answer)) = answers.next().await {
            match answer.map(|status| (status.view, status.releasing)) {
                Ok((Some(theirs), _)) if theirs.supersedes(id) => {
                    lease.update(|lease, now| lease.supersede(id, now));
                    outcome = Err(format!("broker {broker} has a newer view"));
                }
                Ok((Some(theirs), releasing)) => is_settled &= theirs == *id && !releasing,
                // It may have lost a newer one.
                Ok((None, _)) => outcome = outcome.and(Err(format!("broker {broker} has no view"))),
                Err(why) => {
                    let why = format!("broker {broker} does not confirm its view: {why:#}");
                    outcome = outcome.and(Err(why));
                }
            }
        }
        outcome?;
        lease.update(|lease, now| {
            lease.renew(id, asked);
            if is_settled {
                lease.settle(id, now);
            }
        });
        Ok(())
    }

    /// Lets a joining broker serve unless one of `suspects` holds a lease. If all the brokers of a
    /// view were cut off together, none of them has learnt that they are expired.
    async fn clear(&self, view: &ViewId, suspects: &[String]) -> Result<(), String> {
        if suspects.is_empty() {
            return Ok(());
        }
        // A broker's id is its address.
        let hello = self.hello(None);
        let answers = join_all(suspects.iter().map(|id| self.client.ask(id, &hello))).await;
        for (broker, answer) in suspects.iter().zip(answers) {
            let is_earlier =
                |theirs: ViewId| theirs.cluster == view.cluster && theirs.version < view.version;
            if answer.is_ok_and(|status| status.leased && status.view.is_some_and(is_earlier)) {
                return Err(format!("broker {broker} was expired and still serves"));
            }
        }
        self.membership.lease().update(|lease, _| lease.clear_suspects(view));
        Ok(())
    }

    fn hello(&self, renews: Option<ViewId>) -> PeerHello {
        PeerHello::new(Peer { id: self.membership.me().id.clone(), renews })
    }
}
