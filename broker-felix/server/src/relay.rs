//! Passing a request on to the brokers that own what it is about.
//!
//! The broker is then their client, under its own key. It has checked the caller's grants itself.

use std::time::Duration;

use bytes::Bytes;
use felix_broker::cluster::{Cluster, Side};
use felix_broker::subscribe::AllowedPattern;
use felix_fila::felix::{
    CacheError, ClientConfig, ClusterClient, ConnectError, Cursor, Position, PublishError,
    ReconnectPolicy, Refusal, RefusalKind, Subscribe, SubscribeError, Subscription,
};
use felix_fila_auth::ReplyKey;
use felix_fila_tls::{ClientTls, dev};
use felix_fila_wire::felix::cache::Operation;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::name::inbox_of;
use tokio::sync::OnceCell;

use crate::config::Config;
use crate::error::Error;
use crate::limits::RELAY_QUEUE_BYTES;

/// Connects on first use.
pub(crate) struct Relay {
    config: ClientConfig,
    /// This broker's own address.
    own: String,
    cluster: Cluster,
    client: OnceCell<ClusterClient>,
}

impl Relay {
    /// The relay of a broker that is bound to `port`.
    pub(crate) fn new(broker: &Config, port: u16, cluster: Cluster) -> Result<Self, Error> {
        let own = broker.advertised(port).to_string();
        Ok(Self { config: client_config(broker)?, own, cluster, client: OnceCell::new() })
    }

    /// The owner takes `records` whole or not at all.
    pub(crate) async fn publish(
        &self,
        stream: &str,
        records: &Records,
    ) -> Result<Option<Position>, RequestError> {
        let publisher = self.client().await?.publisher();
        let receipt = publisher.publish_records(stream, records).await;
        receipt.map(|receipt| receipt.position()).map_err(|error| unpublished(error, stream))
    }

    /// The key with which the client `owner` proves the addresses of its `inbox`.
    pub(crate) async fn reply_key(
        &self,
        inbox: &str,
        owner: &str,
    ) -> Result<Option<ReplyKey>, RequestError> {
        self.client().await?.reply_key(inbox, owner).await.map_err(|error| ended(error, inbox))
    }

    /// As [`felix_broker::cache::Cache::apply`].
    pub(crate) async fn cache(
        &self,
        key: &str,
        operation: Operation,
    ) -> Result<Option<Bytes>, RequestError> {
        let cache = self.client().await?.cache();
        let outcome = match operation {
            Operation::Get => cache.get(key).await,
            Operation::Delete => cache.delete(key).await.map(|found| found.then(Bytes::new)),
            Operation::Put { value, ttl_ms } => {
                let put = cache.put(key, value);
                let put = if ttl_ms > 0 { put.ttl(Duration::from_millis(ttl_ms)) } else { put };
                put.await.map(|()| Some(Bytes::new()))
            }
        };
        outcome.map_err(|error| match error {
            CacheError::Connect(error) => unreachable(error),
            CacheError::Refused(why) => refused(&why),
            other => RequestError::unknown(Code::Unavailable, other.to_string()),
        })
    }

    pub(crate) async fn subscribe(
        &self,
        allowed: &AllowedPattern,
        from: Origin,
        cursor: Option<Cursor>,
    ) -> Result<Subscription, RequestError> {
        let pattern = allowed.pattern().as_str();
        let subscribe = self.client().await?.subscribe(pattern);
        let subscribe = allowed.group().into_iter().fold(subscribe, Subscribe::group);
        let subscribe = allowed.inbox_owner().into_iter().fold(subscribe, Subscribe::on_behalf_of);
        let subscribe = match (cursor, from) {
            (Some(cursor), _) => subscribe.resume(cursor),
            (_, Origin::Latest) => subscribe,
            (_, Origin::Earliest) => subscribe.from_earliest(),
            (_, Origin::Position(position)) => subscribe.from(position),
        };
        subscribe.await.map_err(|error| ended(error, pattern))
    }

    pub(crate) async fn client(&self) -> Result<&ClusterClient, RequestError> {
        let connect = || {
            let view = self.cluster.view(Side::Inside);
            let mut seeds =
                Vec::from_iter(view.into_iter().flat_map(|view| view.brokers).map(|it| it.addr));
            // The one broker that is sure to be up comes first.
            seeds.insert(0, self.own.clone());
            ClusterClient::connect(seeds, self.config.clone(), ReconnectPolicy::default())
        };
        self.client.get_or_try_init(connect).await.map_err(unreachable)
    }
}

/// Reads the files that relaying to other brokers needs, as a start would.
pub(crate) fn check(config: &Config) -> Result<(), Error> {
    client_config(config).map(drop)
}

fn client_config(broker: &Config) -> Result<ClientConfig, Error> {
    if let Some(path) = &broker.peer_ca_file {
        let unusable = |error| Error::Cluster(format!("peer_ca_file: {error}"));
        ClientTls { ca: Some(path.clone()), identity: None }.config(None).map_err(unusable)?;
    }
    let ca = broker.peer_ca_file.clone().or(broker.tls_cert_file.clone());
    let ca = ca.unwrap_or_else(|| dev::certificate_path(&broker.state_path()));
    let mut config = ClientConfig::default().ca_file(ca);
    // A record that was published in Fila may be longer than this broker would take.
    config.max_frame_bytes = broker.max_frame_bytes.max(config.max_frame_bytes);
    config.publish_inflight_bytes = broker.pub_conn_inflight_bytes;
    config.client_sub_queue_bytes = RELAY_QUEUE_BYTES;
    if let Some((cert, key)) = broker.tls_cert_file.as_ref().zip(broker.tls_key_file.as_ref()) {
        config = config.client_cert(cert, key);
    }
    Ok(match (&broker.controlplane_api_key, &broker.controlplane_api_key_file) {
        (Some(key), _) => config.api_key(key.expose()),
        (None, Some(file)) => config.api_key_file(file),
        (None, None) => config,
    })
}

/// Why a relayed publish to `stream` failed.
pub(crate) fn unpublished(error: PublishError, stream: &str) -> RequestError {
    match error {
        PublishError::Connect(error) => unreachable(error),
        PublishError::Refused(why) => refused_for(&why, stream),
        other => RequestError::unknown(Code::Unavailable, other.to_string()),
    }
}

/// Why a relayed subscription to `pattern` could not start, or has ended.
pub(crate) fn ended(error: SubscribeError, pattern: &str) -> RequestError {
    match error {
        SubscribeError::Connect(error) => unreachable(error),
        SubscribeError::Refused(why) => refused_for(&why, pattern),
        other => RequestError::refused(Code::Unavailable, other.to_string()),
    }
}

fn unreachable(error: ConnectError) -> RequestError {
    let hint = match &error {
        ConnectError::Refused(why) => return refused(why),
        ConnectError::Untrusted { .. } => " (peer_ca_file)",
        _ => "",
    };
    RequestError::refused(
        Code::Unavailable,
        format!("cannot relay to another broker: {error}{hint}"),
    )
}

/// No grant bears on an inbox, so a denial there is the caller's own.
fn refused_for(why: &Refusal, name: &str) -> RequestError {
    match why.kind() {
        RefusalKind::Denied if inbox_of(name).is_some() => {
            RequestError::refused(Code::Denied, why.to_string())
        }
        _ => refused(why),
    }
}

fn refused(why: &Refusal) -> RequestError {
    let code = match why.kind() {
        RefusalKind::Invalid => Code::Invalid,
        RefusalKind::TooLarge => Code::TooLarge,
        RefusalKind::LimitReached => Code::LimitReached,
        RefusalKind::Overloaded => Code::Overloaded,
        RefusalKind::NoResponders => Code::NoResponders,
        // The fault is not in the caller's key.
        RefusalKind::Unauthenticated | RefusalKind::Denied => {
            let why = format!("this broker's controlplane_api_key may not relay that: {why}");
            return RequestError::refused(Code::Internal, why);
        }
        _ => Code::Unavailable,
    };
    RequestError::refused(code, why.to_string())
}
