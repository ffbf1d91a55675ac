//! Reading, storing and removing cached values.

mod shards;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_auth::Kind;
pub use felix_fila_wire::felix::cache::Operation;
use felix_fila_wire::felix::cache::check_key;
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::RequestError;
pub use shards::Settings;
pub(crate) use shards::Shards;

use crate::caller::Caller;
use crate::clock::Clock;
use crate::cluster::{Cluster, Side};

/// The cache's operations.
pub struct Cache {
    shards: Arc<Shards>,
    cluster: Cluster,
    clock: Clock,
    max_bytes: usize,
}

/// A key that a caller may use. One grant covers every operation on it.
pub struct AllowedKey {
    key: Bytes,
    side: Side,
}

impl Cache {
    pub(crate) fn new(
        settings: Settings,
        shards: Arc<Shards>,
        cluster: Cluster,
        clock: Clock,
    ) -> Self {
        Self { shards, cluster, clock, max_bytes: settings.max_bytes }
    }

    /// Requires a valid `key`, and the `cache` grant for it. A refusal is logged as one of
    /// `operation`, whose value need not have arrived.
    #[inline]
    pub fn authorize(
        &self,
        caller: &Caller,
        key: Bytes,
        operation: &Operation,
    ) -> Result<AllowedKey, RequestError> {
        check_key(&key)?;
        let name = match operation {
            Operation::Put { .. } => "cache_put",
            Operation::Get => "cache_get",
            Operation::Delete => "cache_delete",
        };
        caller.require(name, Kind::Cache, &key)?;
        Ok(AllowedKey { key, side: caller.side() })
    }

    /// Carries out `operation`, or redirects to the key's owner. All but a miss give a value, which
    /// may be empty. It waits only for the broker's lease, and is cancel safe.
    pub async fn apply(
        &self,
        AllowedKey { key, side }: AllowedKey,
        operation: Operation,
    ) -> Result<Option<Bytes>, RequestError> {
        let shard = self.shards.of(&key);
        loop {
            let why = {
                let mut cache = shard.lock();
                if !cache.owns(&key) {
                    drop(cache);
                    return Err(self.cluster.redirect(&key, side));
                }
                match self.cluster.check_lease(Some(&key)) {
                    Ok(()) => return self.carry_out(&mut cache, key, operation),
                    Err(why) => why,
                }
            };
            self.cluster.wait_for_lease(&key, why).await?;
        }
    }

    fn carry_out(
        &self,
        cache: &mut felix_core::Cache,
        key: Bytes,
        operation: Operation,
    ) -> Result<Option<Bytes>, RequestError> {
        let now_ms = self.clock.now_ms();
        Ok(match operation {
            Operation::Get => cache.get(&key, now_ms),
            Operation::Delete => cache.delete(&key, now_ms).then(Bytes::new),
            Operation::Put { value, ttl_ms } => {
                let cap = ("the broker's cache_max_bytes", self.max_bytes);
                check_size("the entry", felix_core::Cache::weight(&key, &value), [cap])?;
                cache.put(key, value, Some(ttl_ms).filter(|&ms| ms > 0), now_ms);
                Some(Bytes::new())
            }
        })
    }
}
