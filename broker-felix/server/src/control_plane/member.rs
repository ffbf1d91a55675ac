//! How a broker joins the cluster that its configuration names, and changes that cluster's store.

use std::sync::Arc;
use std::time::Duration;

use felix_broker::cluster::{Membership, Timing};
use felix_broker::store::ClusterStore;
use felix_broker::{Rebalancer, first_epoch};
use felix_fila_auth::Keyring;
use felix_fila_wire::control_plane::{Broker, Change, Changed, Report, STORE_PATH};
use felix_fila_wire::felix::error::RequestError;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::follower::Follower;
use super::peer_tls::PeerTls;
use super::saved::Saved;
use crate::config::Config;
use crate::error::Error;
use crate::limits::{LEASE, RENEWAL_INTERVAL};

/// A client of the control plane, and this broker's membership of its cluster.
#[derive(Clone)]
pub(crate) struct ControlPlane {
    pub(super) client: Arc<Client>,
    pub(super) membership: Arc<Membership>,
    pub(super) peer_tls: PeerTls,
}

impl ControlPlane {
    /// The one that `config` names, if any, for a broker that is bound to `port` and `nats_port`.
    pub(crate) fn new(
        config: &Config,
        port: u16,
        nats_port: Option<u16>,
    ) -> Result<Option<Self>, Error> {
        if !config.is_clustered() {
            return Ok(None);
        }
        let addr = config.advertised(port).to_string();
        let me = Broker {
            id: addr.clone(),
            incarnation: first_epoch(),
            addr,
            external_addr: config.external_addr.as_ref().map(ToString::to_string),
            nats_addr: nats_port.map(|port| config.nats_advertised(port).to_string()),
            sync_interval_ms: RENEWAL_INTERVAL.as_millis() as u64,
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let (has, leaving, health, lease, claims) = Default::default();
        let report = Report { broker: me, has, leaving, health, lease, claims };
        report.check().map_err(|why| Error::Cluster(format!("{why}; see advertise_addr")))?;
        let max_stale = Duration::from_millis(config.controlplane_max_stale_ms.into());
        let timing = Timing {
            lease: LEASE,
            sync_interval: Duration::from_millis(config.controlplane_sync_interval_ms.into()),
            max_stale: config.auth_enabled.then_some(max_stale),
        };
        Ok(Some(Self {
            client: Arc::new(Client::new(config)?),
            membership: Arc::new(Membership::new(report.broker, timing)),
            peer_tls: PeerTls::new(config),
        }))
    }

    pub(crate) fn membership(&self) -> Arc<Membership> {
        self.membership.clone()
    }

    /// The cluster's runtime store. Once the broker is `stopping`, a change waits for no sync.
    pub(crate) fn store(&self, stopping: CancellationToken) -> Box<dyn ClusterStore> {
        Box::new(Store { plane: self.clone(), stopping })
    }

    /// What puts this control plane's views in force.
    pub(crate) fn follower(
        &self,
        config: &Config,
        keyring: Keyring,
        rebalancer: Rebalancer,
    ) -> Follower {
        Follower::new(self.membership(), keyring, rebalancer, Saved::new(&config.state_path()))
    }
}

struct Store {
    plane: ControlPlane,
    stopping: CancellationToken,
}

impl ClusterStore for Store {
    fn change(
        &self,
        key: String,
        value: Option<String>,
    ) -> BoxFuture<'_, Result<bool, RequestError>> {
        Box::pin(async move {
            let ControlPlane { client, membership, .. } = &self.plane;
            let change = Change { broker: membership.me().id.clone(), key, value };
            let Changed { existed } = client.call(STORE_PATH, &change).await?;
            self.stopping.run_until_cancelled(membership.refresh()).await;
            Ok(existed)
        })
    }
}
