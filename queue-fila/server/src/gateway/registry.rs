//! Reading and changing what the registry holds of a queue, beyond what the admin calls reach.

use std::{io, sync::Arc};

use felix_fila_auth::Kind;
use felix_fila_wire::fila::{
    Fault,
    admin::{Call, QueueReport, QueueSummary},
};
use fila_core::Side;
use tokio::task::spawn_blocking;

use super::Gateway;
use crate::{
    access::Operation,
    admin::{self, storage},
    meta::Definition,
    node::{no_such_queue, split_name},
    queue::Profile,
};

/// Which queues to list.
#[derive(Debug, Clone)]
pub(crate) enum Listing {
    /// Those whose names start so.
    Prefix(String),
    /// Those whose dead letters end up in this queue.
    SourcesOf(String),
}

impl Gateway {
    /// A queue as it is now, for a caller that has any grant for it.
    pub(crate) async fn profile(&self, name: &str) -> Result<Arc<Profile>, Fault> {
        Operation::finding(name).check(&self.caller)?;
        self.patiently(|| self.node.sync()).await?;
        self.known_profile(name)
    }

    /// A queue as this node knows it, which takes no round trip, for a caller that has a `kind` of
    /// grant for it. A change is known to every node that is up by the time it is answered.
    pub(crate) async fn profile_for(&self, kind: Kind, name: &str) -> Result<Arc<Profile>, Fault> {
        Operation::using(kind, name).check(&self.caller)?;
        match self.known_profile(name) {
            Ok(profile) => Ok(profile),
            Err(_) => self.profile(name).await,
        }
    }

    /// What would be in force under `definition`.
    pub(crate) fn profile_of(&self, definition: Definition) -> Arc<Profile> {
        self.node.meta.read(|registry| Profile::new(definition, registry, &self.node.config)).into()
    }

    fn known_profile(&self, name: &str) -> Result<Arc<Profile>, Fault> {
        if let Ok((queue, _)) = self.node.queue(name) {
            return Ok(queue.profile());
        }
        let (name, _) = split_name(name)?;
        let definition = self.node.meta.read(|registry| registry.queue(name)).map_err(storage)?;
        definition.map(|definition| self.profile_of(definition)).ok_or_else(|| no_such_queue(name))
    }

    /// A queue's counts, for a caller that has any grant for it.
    pub(crate) async fn counts(&self, name: &str) -> Result<QueueSummary, Fault> {
        Operation::finding(name).check(&self.caller)?;
        let call = Call::InspectQueue { queue: name.into() };
        Ok(Self::trusted(self.node.clone())?.admin::<QueueReport>(&call).await?.summary)
    }

    /// The first `most` names past `after`, of the queues that the caller has any grant for.
    pub(crate) async fn list_queues(
        &self,
        listing: Listing,
        after: String,
        most: usize,
    ) -> Result<Vec<String>, Fault> {
        self.patiently(|| self.node.sync()).await?;
        let Self { node, caller } = self.clone();
        let list = move || {
            let names: Box<dyn Iterator<Item = io::Result<String>>> = match listing {
                Listing::Prefix(prefix) => {
                    Box::new(node.meta.read(|registry| registry.names_with(&prefix)))
                }
                Listing::SourcesOf(target) => {
                    let all = node.meta.read(|registry| registry.definitions());
                    let source = move |one: Definition| {
                        (one.dead_letter_queue() == target).then_some(one.name)
                    };
                    Box::new(all.filter_map(move |one| one.map(&source).transpose()))
                }
            };
            let is_listed = |name: &String| *name > after && Operation::finds(&caller, name);
            names.filter(|name| name.as_ref().map_or(true, is_listed)).take(most).collect()
        };
        let names: io::Result<_> = spawn_blocking(list).await.map_err(storage)?;
        names.map_err(storage)
    }

    /// Makes a queue with the name, settings and tags of `draft`.
    pub(crate) async fn create_queue(&self, draft: Definition) -> Result<(), Fault> {
        self.to_the_end(move |Self { node, caller }| {
            let draft = draft.clone();
            async move {
                let operation = Operation::changing("create_queue", &draft.name);
                operation.check(&caller)?;
                Operation::check_outlets(&caller, &Definition::default(), &draft)?;
                let audit = operation.audit(&caller);
                admin::create_queue(&node, draft).await.inspect(|()| audit())
            }
        })
        .await
    }

    /// Commits what `edit` makes of a queue's definition, unless it refuses. It is told which side
    /// `name` names, and may be called more than once.
    pub(crate) async fn edit_queue<T: Send + 'static, E: Send + 'static>(
        &self,
        operation: &'static str,
        name: &str,
        edit: impl Fn(&mut Definition, Side) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Result<T, E>, Fault> {
        let (name, edit): (Arc<str>, _) = (name.into(), Arc::new(edit));
        self.to_the_end(move |Self { node, caller }| {
            let (name, edit) = (name.clone(), edit.clone());
            async move {
                let operation = Operation::changing(operation, &name);
                operation.check(&caller)?;
                let mut outcome = None;
                admin::edit_queue(&node, &name, |definition, side| {
                    let mut new = definition.clone();
                    if outcome.insert(edit(&mut new, side)).is_ok() {
                        Operation::check_outlets(&caller, definition, &new)?;
                        *definition = new;
                    }
                    Ok(())
                })
                .await?;
                let outcome = outcome.ok_or_else(super::misanswered)?;
                Ok(outcome.inspect(|_| operation.audit(&caller)()))
            }
        })
        .await
    }
}
