//! The runtime store and statistics.

use std::collections::BTreeMap;
use std::sync::Arc;

use felix_fila_wire::felix::control::Request;
use serde::de::DeserializeOwned;

use super::error::CallError;
use super::pool::ConnectionPool;
use super::{AdminError, Stats};

/// Changes and inspects a running broker.
///
/// The runtime store holds text under text keys, and survives a restart. The broker acts on
/// `felix.streams.<pattern>.queue_policy` and `felix.streams.<pattern>.replay`; the `felix.` may
/// be left out. A cluster has one store, of the keys under `felix.`, and statistics are those of
/// the broker that answered first.
///
/// ```no_run
/// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let admin = client.admin();
/// admin.set_config("felix.streams.orders.>.queue_policy", "block").await?;
/// for subscriber in admin.stats().await?.subscribers {
///     println!("{} is {} events behind", subscriber.pattern, subscriber.backlog);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Admin(Arc<ConnectionPool>);

impl Admin {
    pub(super) fn new(connections: Arc<ConnectionPool>) -> Self {
        Self(connections)
    }

    /// Sets a key. It is on disk and in effect when this returns, and on the other brokers of a
    /// cluster within a sync interval.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::felix::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // Publishers of orders wait for a slow subscriber, where it would get a gap.
    /// admin.set_config("felix.streams.orders.>.queue_policy", "block").await?;
    /// # Ok(()) }
    /// ```
    pub async fn set_config(&self, key: &str, value: &str) -> Result<(), AdminError> {
        self.change(Request::SetConfig { key: key.into(), value: value.into() }).await
    }

    /// The value of a key, if it is set.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::felix::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = admin.get_config("felix.streams.orders.>.queue_policy").await?;
    /// println!("{}", policy.as_deref().unwrap_or("the broker's default"));
    /// # Ok(()) }
    /// ```
    pub async fn get_config(&self, key: &str) -> Result<Option<String>, AdminError> {
        self.read(Request::GetConfig { key: key.into() }).await
    }

    /// The keys that start with `prefix`, and their values.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::felix::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for (key, value) in admin.list_config("felix.streams.").await? {
    ///     println!("{key} = {value}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_config(&self, prefix: &str) -> Result<BTreeMap<String, String>, AdminError> {
        self.read(Request::ListConfig { prefix: prefix.into() }).await
    }

    /// Removes a key, and tells whether it was set.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::felix::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let was_set = admin.delete_config("felix.streams.orders.>.queue_policy").await?;
    /// # Ok(()) }
    /// ```
    pub async fn delete_config(&self, key: &str) -> Result<bool, AdminError> {
        self.change(Request::DeleteConfig { key: key.into() }).await
    }

    /// The broker's streams, subscribers, backlog and drops.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::felix::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for slow in admin.stats().await?.subscribers.iter().filter(|it| it.dropped > 0) {
    ///     println!("a subscriber of {} has missed {} events", slow.pattern, slow.dropped);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn stats(&self) -> Result<Stats, AdminError> {
        self.read(Request::Stats).await
    }

    async fn read<T: DeserializeOwned>(&self, request: Request) -> Result<T, AdminError> {
        Ok(self.0.read(|| self.call(&request)).await?)
    }

    async fn change<T: DeserializeOwned>(&self, request: Request) -> Result<T, AdminError> {
        Ok(self.call(&request).await?)
    }

    async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, CallError> {
        let (connections, mut turns) = (&self.0, 0..);
        let any_broker = || {
            let node = connections.map().any(turns.next().unwrap_or(0)).clone();
            async move { node.router(connections, 0).await }
        };
        let router = connections.for_call(any_broker).await?;
        router.connection.control.request(request).await
    }
}
