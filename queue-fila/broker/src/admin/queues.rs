//! Making, changing and deleting queues.

use std::time::Duration;

use felix_fila_auth::Session;
use felix_fila_wire::fila::{Code, WireError, limits as wire, settings::QueueSettings};
use fila_core::Side;
use fila_replication::HEARTBEAT;
use tokio::time::{sleep, timeout};

use super::{Admin, scripts};
use crate::{
    access::Operation,
    catalog::{is_a_topic, no_such_queue, split_name},
    index_memory, limits,
    meta::Meta,
    registry::{Change, Definition},
};

impl Admin {
    /// Makes a queue with the name, settings and tags of `draft`.
    pub(crate) async fn create_queue(&self, draft: Definition) -> Result<(), WireError> {
        main_side(&draft.name, "created")?;
        draft.settings.check().map_err(WireError::invalid)?;
        scripts::check(&self.definitions, &self.storage.executor, draft.settings.clone()).await?;
        if self.budgets.index.room(u64::MAX, |_| true) < index_memory::QUEUE_BYTES
            && self.definitions.get(&draft.name).is_none()
        {
            return Err(WireError::refused(Code::LIMIT, index_memory::FULL));
        }
        self.definitions.create(draft).await
    }

    pub(super) async fn update_queue(
        &self,
        caller: &Session,
        name: &str,
        changes: QueueSettings,
        unset: Vec<String>,
        request: Option<u64>,
    ) -> Result<(), WireError> {
        main_side(name, "changed")?;
        changes.check().map_err(WireError::invalid)?;
        let (sets_script, sets_throttles) = (
            changes.on_enqueue.is_some() || changes.on_failure.is_some(),
            changes.throttles.is_some(),
        );
        let apply = move |settings: &mut QueueSettings| {
            let order_by = settings.order_by.clone();
            unset.iter().try_for_each(|name| settings.unset(name)).map_err(WireError::invalid)?;
            settings.merge(changes.clone());
            let fixed = || WireError::invalid("a queue's ordering is fixed when it is created");
            (settings.order_by == order_by).then_some(()).ok_or_else(fixed)
        };
        if sets_script {
            let definition = self.definitions.get(name);
            let mut settings = definition.ok_or_else(|| no_such_queue(name))?.settings;
            apply(&mut settings)?;
            scripts::check(&self.definitions, &self.storage.executor, settings).await?;
        }
        let min_lease = self.definitions.min_token_lease();
        self.definitions
            .edit(name, request, move |definition, _| {
                if sets_throttles {
                    definition.set_token_lease(definition.token_lease_ms.max(min_lease));
                }
                let old = definition.settings.clone();
                apply(&mut definition.settings)?;
                Operation::check_lifted_throttles(caller, &old, &definition.settings)
            })
            .await?;
        if sets_throttles {
            self.wait_in_force(name).await?;
            wait_out_tokens(&self.definitions.meta, name).await;
        }
        Ok(())
    }

    /// Waits until a queue's leader delivers by the registry as it is now. Committing a change only
    /// waits for the nodes that this one reaches, and a leader can go on without the meta group.
    async fn wait_in_force(&self, name: &str) -> Result<(), WireError> {
        let confirm = async {
            // A leader reports only once it has confirmed its lead and its registry.
            while let Err(fault) = self.inspect_queue(name).await {
                if fault.code != Code::UNAVAILABLE || self.storage.shutdown.is_cancelled() {
                    return Err(fault);
                }
                sleep(HEARTBEAT).await;
            }
            Ok(())
        };
        let unconfirmed = |_| {
            let message = format!(
                "the change is saved, but may not be in force: the leader of queue \"{name}\" has not \
             confirmed it; see `fila cluster status`, and make the change again to be sure"
            );
            WireError::unknown(Code::UNAVAILABLE, message)
        };
        let confirmed = timeout(limits::ELECTION, confirm).await.map_err(unconfirmed)?;
        confirmed.map_err(|fault| WireError::unknown(fault.code, fault.message))
    }

    pub(super) async fn set_paused(
        &self,
        name: &str,
        key: Option<String>,
        paused: bool,
        request: Option<u64>,
    ) -> Result<(), WireError> {
        key.iter()
            .try_for_each(|key| wire::check_key("fairness key", key))
            .map_err(WireError::invalid)?;
        self.definitions
            .edit(name, request, move |definition, side| {
                let controls = definition.controls_mut(side);
                match key {
                    None => controls.paused = paused,
                    Some(key) if paused => drop(controls.paused_keys.insert(key)),
                    Some(key) => drop(controls.paused_keys.remove(&key)),
                }
                Ok(())
            })
            .await?;
        if paused { self.wait_in_force(name).await } else { Ok(()) }
    }
}

pub(super) async fn delete(meta: &Meta, caller: &Session, name: String) -> Result<(), WireError> {
    main_side(&name, "deleted")?;
    meta.change(move |registry| match registry.queue(&name) {
        Some(old) => {
            Operation::check_lifted_throttles(caller, &old.settings, &QueueSettings::default())?;
            Ok((Some(Change::DeleteQueue(name)), ()))
        }
        None if registry.topic(&name).is_some() => Err(is_a_topic(&name)),
        None => {
            Err(WireError::refused(Code::NOT_FOUND, format!("queue \"{name}\" does not exist")))
        }
    })
    .await
}

/// Waits until the tokens have run out that other queues drew from this one's throttles.
async fn wait_out_tokens(meta: &Meta, name: &str) {
    let longest = meta.read(|registry| {
        let own = registry.queue(name)?.throttles(Side::Main);
        let named = own.filter_map(|(throttle, _)| registry.throttles().get(&throttle.name));
        named.filter(|named| named.queues().len() > 1).map(|named| named.terms().lease).max()
    });
    if let Some(lease) = longest {
        sleep(Duration::from_millis(lease)).await;
    }
}

pub(super) fn main_side(name: &str, verb: &str) -> Result<(), WireError> {
    match split_name(name)? {
        (_, Side::Main) => Ok(()),
        (base, Side::Dead) => Err(WireError::invalid(format!(
            "\"{name}\" is the dead-letter queue of \"{base}\", and is {verb} with it"
        ))),
    }
}
