//! Committing queues' definitions, with the checks that need the whole registry.

use std::{collections::BTreeSet, sync::Arc};

use felix_fila_wire::fila::{Code, WireError, limits as wire, settings::Throttle};
use fila_core::{Millis, Side};

use crate::{
    catalog::{is_a_topic, no_such_queue, split_name},
    clock::millis,
    levels,
    limits::{self, within},
    meta::Meta,
    queue_config::QueueConfig,
    registry::{Change, Declaration, Definition, Registry},
    settings::Settings,
};

#[derive(Clone)]
pub(crate) struct Definitions {
    pub(crate) meta: Arc<Meta>,
    pub(crate) settings: Arc<Settings>,
}

impl Definitions {
    /// A queue's definition as this node has applied it.
    pub(crate) fn get(&self, name: &str) -> Option<Definition> {
        self.meta.read(|registry| registry.queue(name).cloned())
    }

    /// What would be in force under `definition`.
    pub(crate) fn config_of(&self, definition: Definition) -> QueueConfig {
        self.meta.read(|registry| QueueConfig::new(definition, registry, &self.settings))
    }

    pub(crate) fn min_token_lease(&self) -> Millis {
        millis(self.settings.min_token_lease)
    }

    /// Makes a queue with the name, settings and tags of `draft`, which have been checked.
    pub(crate) async fn create(&self, draft: Definition) -> Result<(), WireError> {
        self.meta.require_members()?;
        let decide = |registry: &Registry| {
            let definition = self.place(registry, draft)?;
            check_dead_letter_queue(registry, &definition)?;
            put(registry, Definition { token_lease_ms: self.min_token_lease(), ..definition })
        };
        self.meta.change(decide).await
    }

    /// Gives a new queue or topic its number and its nodes, if its name is free.
    pub(crate) fn place(
        &self,
        registry: &Registry,
        draft: Definition,
    ) -> Result<Definition, WireError> {
        let (name, now) = (&draft.name, self.meta.clock.now().wall);
        if let Some(taken) = registry.named(name) {
            let kind = taken.kind();
            return Err(WireError::refused(
                Code::EXISTS,
                format!("{kind} \"{name}\" already exists"),
            ));
        }
        within(
            "the number of queues and topics",
            registry.definitions().len() + 1,
            limits::QUEUES,
        )?;
        let up = self.meta.mesh.nodes_up();
        Ok(Definition {
            number: registry.next_number(),
            created_at: now,
            modified_at: now,
            placement: registry.place(&Default::default(), self.settings.replicas, &up),
            ..draft
        })
    }

    /// Commits what `edit` makes of a queue's definition, unless the client's `request` has taken
    /// effect before. It is told which side `name` names.
    pub(crate) async fn edit(
        &self,
        name: &str,
        request: Option<u64>,
        edit: impl FnOnce(&mut Definition, Side) -> Result<(), WireError> + Send,
    ) -> Result<(), WireError> {
        let (name, side) = split_name(name)?;
        let decide = |registry: &Registry| {
            let old = queue(registry, name)?;
            let mut new = old.clone();
            edit(&mut new, side)?;
            if new.settings.dead_letter_queue != old.settings.dead_letter_queue {
                check_dead_letter_queue(registry, &new)?;
            }
            if (&new.settings, &new.sqs) != (&old.settings, &old.sqs) {
                new.modified_at = self.meta.clock.now().wall;
            }
            if new == *old { Ok((None, ())) } else { put(registry, new) }
        };
        self.meta.change_once(request, decide).await
    }

    /// Commits a consumer's throttles, so that they cover its queue before it gets a message.
    pub(crate) async fn declare(
        &self,
        queue: &str,
        throttles: Vec<Throttle>,
    ) -> Result<(), WireError> {
        let edit = |definition: &mut Definition, side| {
            let token_lease_ms = definition.token_lease_ms.max(self.min_token_lease());
            let declarations = &mut definition.controls_mut(side).declarations;
            for throttle in throttles {
                declarations.retain(|declared| declared.throttle != throttle);
                let stamp = fastrand::u64(..1 << 53);
                declarations.push(Declaration { throttle, token_lease_ms, stamp });
            }
            definition.set_token_lease(token_lease_ms);
            Ok(())
        };
        self.edit(queue, None, edit).await
    }
}

/// The queue called `name`, or else why there is none.
pub(crate) fn queue<'a>(registry: &'a Registry, name: &str) -> Result<&'a Definition, WireError> {
    let missing =
        || if registry.topic(name).is_some() { is_a_topic(name) } else { no_such_queue(name) };
    registry.queue(name).ok_or_else(missing)
}

/// Checked only when it is set. If that queue is deleted later, dead letters wait for its return.
fn check_dead_letter_queue(registry: &Registry, source: &Definition) -> Result<(), WireError> {
    let Some(name) = &source.settings.dead_letter_queue else { return Ok(()) };
    let refuse =
        |why| Err(WireError::invalid(format!("\"{name}\" cannot take the dead letters: {why}")));
    match registry.queue(name) {
        _ if *name == source.name => refuse("it is the queue itself"),
        _ if name.ends_with(wire::DLQ_SUFFIX) => refuse("it takes only those of its own queue"),
        None => refuse("it does not exist"),
        Some(target) => match &target.sqs.allowed_sources {
            Some(allowed) if !allowed.contains(&source.name) => {
                refuse("its RedriveAllowPolicy forbids it")
            }
            _ => Ok(()),
        },
    }
}

/// Checks what depends on the whole definition, or on other queues.
fn put(registry: &Registry, definition: Definition) -> Result<(Option<Change>, ()), WireError> {
    check_definition(&definition, registry.level())?;
    for side in Side::BOTH {
        let controls = definition.controls(side);
        let names: BTreeSet<&String> =
            definition.throttles(side).map(|(one, _)| &one.name).collect();
        within("the number of throttles on the queue", names.len(), wire::THROTTLES)?;
        within(
            "the number of different declarations on the queue",
            controls.declarations.len(),
            limits::DECLARATIONS,
        )?;
        within("the number of paused keys", controls.paused_keys.len(), limits::PAUSED_KEYS)?;
    }
    if let Some(name) = registry.throttles().conflict(&definition).map(|throttle| &throttle.name) {
        let message = format!(
            "throttle \"{name}\" is already in force with another key or unit; see `fila throttle inspect {name}`"
        );
        return Err(WireError::refused(Code::CONFLICT, message));
    }
    Ok((Some(Change::PutQueue(Box::new(definition))), ()))
}

fn check_definition(queue: &Definition, level: u32) -> Result<(), WireError> {
    let uses = [
        ("share_by", queue.settings.share_by.is_some()),
        ("keep_results", queue.settings.keep_results_ms.is_some()),
        ("a throttle that counts costs", queue.all_throttles().any(|(one, _)| one.cost)),
    ];
    uses.into_iter()
        .filter(|(_, is_used)| *is_used)
        .try_for_each(|(what, _)| levels::require(what, level))
}
