//! Reading and changing what the registry holds of a queue, beyond what the admin calls reach.

use std::{ops::Bound, sync::Arc};

use felix_fila_auth::Kind;
use felix_fila_wire::fila::{WireError, admin::QueueSummary};
use fila_core::Side;

use super::Client;
use crate::{
    access::Operation,
    admin::internal,
    catalog::{no_such_queue, split_name},
    queue_config::QueueConfig,
    registry::Definition,
};

/// Which queues to list.
#[derive(Debug, Clone)]
pub enum Listing {
    /// Those whose names start so.
    Prefix(String),
    /// Those whose dead letters end up in this queue.
    SourcesOf(String),
}

impl Client {
    /// A queue as it is now, for a caller that has any grant for it.
    pub async fn config(&self, name: &str) -> Result<Arc<QueueConfig>, WireError> {
        Operation::finding(name).check(&self.caller)?;
        self.pool.retry(|| self.admin.definitions.meta.sync()).await?;
        self.known_config(name)
    }

    /// A queue as this node knows it, which takes no round trip, for a caller that has a `kind` of
    /// grant for it. A change is known to every node that is up by the time it is answered.
    pub async fn config_for(&self, kind: Kind, name: &str) -> Result<Arc<QueueConfig>, WireError> {
        Operation::using(kind, name).check(&self.caller)?;
        match self.known_config(name) {
            Ok(config) => Ok(config),
            Err(_) => Box::pin(self.config(name)).await,
        }
    }

    /// What would be in force under `definition`.
    pub fn config_of(&self, definition: Definition) -> Arc<QueueConfig> {
        self.admin.definitions.config_of(definition).into()
    }

    fn known_config(&self, name: &str) -> Result<Arc<QueueConfig>, WireError> {
        if let Ok((queue, _)) = self.admin.catalog.queue(name) {
            return Ok(queue.config());
        }
        let (name, _) = split_name(name)?;
        let definition = self.admin.definitions.get(name).ok_or_else(|| no_such_queue(name))?;
        Ok(self.config_of(definition))
    }

    /// A queue's counts, for a caller that has any grant for it.
    pub async fn counts(&self, name: &str) -> Result<QueueSummary, WireError> {
        Operation::finding(name).check(&self.caller)?;
        Ok(self.pool.retry(|| self.admin.inspect_queue(name)).await?.summary)
    }

    /// The first `most` names past `after`, of the queues that the caller has any grant for.
    pub async fn list_queues(
        &self,
        listing: Listing,
        after: String,
        most: usize,
    ) -> Result<Vec<String>, WireError> {
        self.pool.retry(|| self.admin.definitions.meta.sync()).await?;
        let queues = self.admin.definitions.meta.read(|registry| registry.definitions().clone());
        let caller = self.caller.clone();
        let list = move || {
            let fits = |queue: &Definition| match &listing {
                Listing::Prefix(prefix) => queue.name.starts_with(prefix),
                Listing::SourcesOf(target) => queue.dead_letter_queue() == *target,
            };
            let later = queues.range((Bound::Excluded(after), Bound::Unbounded));
            let listed = later.filter(|(name, queue)| {
                queue.topic.is_none() && fits(queue) && Operation::finds(&caller, name)
            });
            listed.map(|(name, _)| name.clone()).take(most).collect()
        };
        self.admin.storage.executor.spawn(list).await.map_err(internal)
    }

    /// Makes a queue with the name, settings and tags of `draft`.
    pub async fn create_queue(&self, draft: Definition) -> Result<(), WireError> {
        self.to_the_end(move |Self { caller, admin, .. }| {
            let mut draft = draft.clone();
            async move {
                let operation = Operation::changing("create_queue", &draft.name);
                operation.check(&caller)?;
                Operation::check_targets(&caller, &Definition::default(), &draft)?;
                draft.sqs.fit_level(admin.definitions.meta.level())?;
                let audit = operation.audit(&caller);
                admin.create_queue(draft).await.inspect(|()| audit())
            }
        })
        .await
    }

    /// Commits what `edit` makes of a queue's definition, unless it refuses. It is told which side
    /// `name` names, and may be called more than once.
    pub async fn edit_queue<T: Send + 'static, E: Send + 'static>(
        &self,
        operation: &'static str,
        name: &str,
        edit: impl Fn(&mut Definition, Side) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Result<T, E>, WireError> {
        let (name, edit): (Arc<str>, _) = (name.into(), Arc::new(edit));
        self.to_the_end(move |Self { caller, admin, .. }| {
            let (name, edit) = (name.clone(), edit.clone());
            async move {
                let operation = Operation::changing(operation, &name);
                operation.check(&caller)?;
                let (mut outcome, level) = (None, admin.definitions.meta.level());
                admin
                    .definitions
                    .edit(&name, None, |definition, side| {
                        let mut new = definition.clone();
                        if outcome.insert(edit(&mut new, side)).is_ok() {
                            Operation::check_targets(&caller, definition, &new)?;
                            new.sqs.fit_level(level)?;
                            *definition = new;
                        }
                        Ok(())
                    })
                    .await?;
                let outcome = outcome.ok_or_else(|| internal("the change was not decided"))?;
                Ok(outcome.inspect(|_| operation.audit(&caller)()))
            }
        })
        .await
    }
}
