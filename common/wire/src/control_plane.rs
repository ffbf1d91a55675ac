//! What a Felix broker and its control plane, Fila's meta group, say to each other.
//!
//! Each exchange is a JSON `POST` to any Fila node's HTTP listener, with a bearer key whose
//! `broker` grant covers the broker's id. Fields that a reader does not know are ignored.
//!
//! An answer that leaves a broker with the current membership is also its lease: it will not be
//! expired within [`MISSED_INTERVALS`] of its intervals from when it sent the report.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::topic::Claims;

/// Takes a [`Report`], and answers with [`Synced`].
pub const SYNC_PATH: &str = "/v1/control-plane/sync";
/// Takes a [`Change`], and answers with [`Changed`] once it is committed.
pub const STORE_PATH: &str = "/v1/control-plane/store";

/// Takes a broker's id, and answers with [`Access`].
pub const ACCESS_PATH: &str = "/v1/control-plane/access";
/// The runtime-store keys that brokers are given, and may change.
pub const STORE_PREFIX: &str = "felix.";
/// How many of its sync intervals a broker may stay silent before it is expired.
pub const MISSED_INTERVALS: u32 = 3;
/// The sync intervals that a broker may have, in milliseconds.
pub const SYNC_INTERVAL_MS: RangeInclusive<u64> = 50..=3_600_000;
/// The most live brokers. Another is refused.
pub const MAX_BROKERS: usize = 256;
/// How many of the latest changes of membership a view lists.
pub const MAX_MEMBER_CHANGES: usize = 64;
/// The longest id, address or version in a report.
pub const MAX_NAME_BYTES: usize = 255;
/// The longest request: room for the largest value of the runtime store, escaped.
pub const MAX_REQUEST_BYTES: usize = 512 * 1024;

/// A broker, as it describes itself. A change to any field is a new join.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Broker {
    /// What ownership is hashed by. It outlasts a restart.
    pub id: String,
    /// Grows with each start. While one is live, a report from an earlier one is refused.
    pub incarnation: u64,
    /// The `host:port` of its QUIC listener within the cluster's network.
    pub addr: String,
    /// The same from outside that network, if it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_addr: Option<String>,
    /// Where NATS clients reach it, if they can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nats_addr: Option<String>,
    /// How often it reports, to renew its lease or to sync.
    pub sync_interval_ms: u64,
    /// Its release.
    pub version: String,
}

/// A broker's heartbeat. The first one joins it, and so does the first after it was expired.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Who reports.
    pub broker: Broker,
    /// The view that it has, if any.
    #[serde(default)]
    pub has: Option<ViewId>,
    /// It is shutting down, and is to be taken out of the view now.
    #[serde(default)]
    pub leaving: bool,
    /// How it is doing. This is not replicated.
    #[serde(default)]
    pub health: Health,
    /// `None` from a broker that serves without a lease, which no successor waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseReport>,
    /// The [digest](Claims::digest) of the claims that it enforces. `None` from a broker that is too
    /// old for topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<u64>,
}

/// The part of a [`Report`] that is about the broker's lease.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseReport {
    /// The report only renews the lease. It joins nobody, and is answered without a view.
    pub renewal: bool,
    /// The broker's membership, once it serves by no earlier one, and every lease that it
    /// confirmed for a broker outside it has run out.
    pub released: Option<MembershipId>,
}

/// Which set of live brokers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MembershipId {
    /// As in [`ViewId`].
    pub cluster: String,
    /// As in [`View`].
    pub membership: u64,
}

impl Report {
    /// Says what is wrong with a report that must not be committed.
    pub fn check(&self) -> Result<(), String> {
        let broker = &self.broker;
        let released = self.lease.as_ref().and_then(|lease| lease.released.as_ref());
        let names = [
            ("id", Some(&broker.id)),
            ("addr", Some(&broker.addr)),
            ("external_addr", broker.external_addr.as_ref()),
            ("nats_advertise_addr", broker.nats_addr.as_ref()),
            ("version", Some(&broker.version)),
            ("cluster", released.map(|released| &released.cluster)),
        ];
        let is_plain = |text: &String| {
            (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic())
        };
        if let Some((field, _)) = names.iter().find(|(_, text)| !text.is_none_or(is_plain)) {
            return Err(format!(
                "a broker's {field} is 1 to {MAX_NAME_BYTES} ASCII characters with no space"
            ));
        }
        if !SYNC_INTERVAL_MS.contains(&broker.sync_interval_ms) {
            let (least, most) = SYNC_INTERVAL_MS.into_inner();
            return Err(format!("a broker's sync interval is {least} to {most} ms"));
        }
        Ok(())
    }
}

/// A broker's load. Counts of events run from its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Health {
    /// How long it has run.
    pub uptime_ms: u64,
    /// Open connections.
    pub connections: u64,
    /// Streams in memory.
    pub streams: u64,
    /// Open subscriptions.
    pub subscribers: u64,
    /// Events given a sequence number.
    pub published: u64,
    /// Events written to subscribers.
    pub delivered: u64,
    /// Events shed at ingress or dropped for a subscriber.
    pub dropped: u64,
    /// Bytes in its cache.
    pub cache_bytes: u64,
}

/// Which view.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewId {
    /// The Fila cluster that made it. Versions of two clusters cannot be compared.
    pub cluster: String,
    /// Grows, by any step, whenever anything in the view changes.
    pub version: u64,
}

/// The answer to a [`Report`]. It already reflects the join or leave that the report caused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Synced<K> {
    /// `None` if the view that the broker has is current.
    pub view: Option<View<K>>,
    /// The answer to a renewal. A control plane that knows of none answers it as any report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed: Option<Renewed>,
}

/// The answer to a renewal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewed {
    /// The current membership. A broker that has another gets no lease by this, and must sync.
    pub current: MembershipId,
    /// Every live broker has released what it had before, so each may serve what it has gained.
    pub settled: bool,
    /// The digest of the current claims. A broker that enforces others should sync.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<u64>,
}

/// One join, leave or expiry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberChange {
    /// The broker's id.
    pub broker: String,
    /// It was expired, so it may still be running.
    pub expired: bool,
}

/// All that a broker needs in order to serve. `K` is an API key as it is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct View<K> {
    /// Which view this is.
    pub id: ViewId,
    /// Grows by exactly one with each join, leave and expiry, so that a broker can tell whether it
    /// has seen every set of owners. One that was expired and joins again finds it two higher.
    pub membership: u64,
    /// The live brokers.
    pub brokers: Vec<Broker>,
    /// The changes that led to `membership`, oldest first. There may be fewer than were made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<MemberChange>,
    /// Every key and its grants, with no secret.
    pub keys: Vec<K>,
    /// The runtime store's entries under [`STORE_PREFIX`], by their whole keys.
    pub store: BTreeMap<String, String>,
    /// The topics that make streams durable.
    #[serde(default, skip_serializing_if = "Claims::is_empty")]
    pub topics: Claims,
}

/// How a broker reaches Fila's binary protocol, by which it publishes to topics and reads them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The port of the node that answered.
    pub port: u16,
    /// Whether it takes TLS.
    pub tls: bool,
    /// The addresses that the nodes which are up advertise.
    pub addrs: Vec<String>,
}

/// A change to the runtime store that a broker's client asked for, and was allowed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The broker's id.
    pub broker: String,
    /// A key under [`STORE_PREFIX`].
    pub key: String,
    /// `None` deletes the key.
    pub value: Option<String>,
}

/// The answer to a [`Change`]. Every later sync reflects it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// Whether the key had a value before.
    pub existed: bool,
}
