//! What Felix brokers ask of their control plane.

use bytes::Bytes;
use felix_fila_auth::Kind;
use felix_fila_wire::{
    control_plane::{Change, MAX_NAME_BYTES, Report, STORE_PREFIX},
    fila::WireError,
};

use fila_replication::transport::Addresses;

use super::Client;
use crate::{access::refusal, admin::config};

impl Client {
    /// Takes a broker's report, and gives the JSON of the answer.
    pub async fn report_broker(&self, report: &Report) -> Result<Bytes, WireError> {
        self.check_broker("broker_sync", &report.broker.id)?;
        self.admin.control_plane.sync(report).await
    }

    /// Sets or deletes a key of the runtime store for a broker, and says whether it was set before.
    pub async fn change_broker_store(&self, change: Change) -> Result<bool, WireError> {
        let (Change { broker, key, value }, meta) = (change, &self.admin.definitions.meta);
        self.check_broker("broker_store", &broker)?;
        if !key.starts_with(STORE_PREFIX) {
            let why = format!("a broker may only change keys under {STORE_PREFIX}");
            return Err(WireError::invalid(why));
        }
        let (operation, existed) = match value {
            Some(value) => {
                meta.sync().await?;
                let existed = meta.store.get(&key).is_some();
                config::set(meta, key.clone(), value, None).await?;
                ("set_config", existed)
            }
            None => ("delete_config", config::delete(meta, key.clone()).await?),
        };
        self.caller.audit(operation, key);
        Ok(existed)
    }

    /// The addresses that the nodes which are up advertise to clients, for a broker.
    pub fn node_addresses(&self, broker: &str) -> Result<Vec<String>, WireError> {
        self.check_broker("broker_access", broker)?;
        let statuses = self.admin.definitions.meta.mesh.statuses();
        let own = |Addresses { internal, external }| internal.into_iter().chain(external);
        Ok(statuses.iter().flat_map(|status| own(status.addresses.clone())).collect())
    }

    fn check_broker(&self, operation: &str, broker: &str) -> Result<(), WireError> {
        let id = &broker[..broker.floor_char_boundary(MAX_NAME_BYTES)];
        self.caller.check(operation, Kind::Broker, id).map_err(refusal)
    }
}
