//! The Felix brokers whose control plane this cluster is.

use std::time::Duration;

use felix_fila_wire::control_plane::{Broker, Health};
use felix_fila_wire::fila::admin::{self as wire, Call};

use super::{Admin, AdminError};

/// A live Felix broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerReport {
    /// Where clients reach it.
    pub addr: String,
    /// Where clients from outside its network do, if that differs.
    pub external_addr: Option<String>,
    /// Its release.
    pub version: String,
    /// Its last report, unless the meta group has had no leader to hear one.
    pub load: Option<BrokerLoad>,
}

/// What a Felix broker last reported. Counts of events run from its start.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerLoad {
    /// How long ago that was.
    pub age: Duration,
    /// How long it had run.
    pub uptime: Duration,
    /// Open connections.
    pub connections: u64,
    /// Streams in memory.
    pub streams: u64,
    /// Open subscriptions.
    pub subscribers: u64,
    /// Events given a sequence number.
    pub published: u64,
    /// Events shed at ingress or dropped for a subscriber.
    pub dropped: u64,
}

impl Admin {
    /// The Felix brokers that report to this cluster. This works without a quorum.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for broker in admin.felix_brokers().await? {
    ///     println!("{} has {:?} subscribers", broker.addr, broker.load.map(|it| it.subscribers));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn felix_brokers(&self) -> Result<Vec<BrokerReport>, AdminError> {
        let brokers: Vec<wire::BrokerReport> = self.call(Call::ListBrokers {}).await?;
        Ok(brokers.into_iter().map(report).collect())
    }
}

fn report(wire::BrokerReport { broker, silent_ms, health }: wire::BrokerReport) -> BrokerReport {
    let Broker { addr, external_addr, version, .. } = broker;
    let load = silent_ms.zip(health).map(|(silent_ms, health)| {
        let Health { uptime_ms, connections, streams, subscribers, published, dropped, .. } =
            health;
        let [age, uptime] = [silent_ms, uptime_ms].map(Duration::from_millis);
        BrokerLoad { age, uptime, connections, streams, subscribers, published, dropped }
    });
    BrokerReport { addr, external_addr, version, load }
}
