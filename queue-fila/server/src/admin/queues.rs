//! Making, changing and deleting queues.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use felix_fila_auth::Session;
use felix_fila_wire::fila::{Code, Fault, limits as wire, settings::QueueSettings};
use fila_core::Side;
use tokio::time::{sleep, timeout};

use super::{inspect, scripts, storage};
use crate::{
    access::Operation,
    clock, limits,
    mesh::PULSE,
    meta::{Change, Definition, Registry},
    node::{Node, no_such_queue, split_name},
};

/// Makes a queue with the name, settings and tags of `draft`.
pub(crate) async fn create_queue(node: &Arc<Node>, draft: Definition) -> Result<(), Fault> {
    main_side(&draft.name, "created")?;
    draft.settings.check().map_err(Fault::invalid)?;
    scripts::check(node, draft.settings.clone()).await?;
    node.require_roster()?;
    node.change(move |registry| {
        let (name, now) = (&draft.name, clock::now().wall);
        if registry.queue(name).map_err(storage)?.is_some() {
            return Err(Fault::refused(Code::EXISTS, format!("queue \"{name}\" already exists")));
        }
        within("the number of queues", registry.queue_count() + 1, limits::QUEUES)?;
        check_dead_letter_queue(registry, &draft)?;
        let placement =
            registry.place(&Default::default(), node.config.cluster.replicas, &node.nodes_up());
        let definition = Definition {
            number: registry.next_number(),
            created_at: now,
            modified_at: now,
            token_lease_ms: clock::millis(node.config.throttle.min_lease),
            placement,
            ..draft
        };
        put(registry, definition)
    })
    .await
}

pub(super) async fn update(
    node: &Arc<Node>,
    caller: &Session,
    name: &str,
    changes: QueueSettings,
    unset: Vec<String>,
    request: Option<u64>,
) -> Result<(), Fault> {
    main_side(name, "changed")?;
    changes.check().map_err(Fault::invalid)?;
    let (sets_script, sets_throttles) =
        (changes.on_enqueue.is_some() || changes.on_failure.is_some(), changes.throttles.is_some());
    let apply = move |settings: &mut QueueSettings| {
        let order_by = settings.order_by.clone();
        unset.iter().try_for_each(|name| settings.unset(name)).map_err(Fault::invalid)?;
        settings.merge(changes.clone());
        let fixed = || Fault::invalid("a queue's ordering is fixed when it is created");
        (settings.order_by == order_by).then_some(()).ok_or_else(fixed)
    };
    if sets_script {
        let definition = node.meta.read(|registry| registry.queue(name)).map_err(storage)?;
        let mut settings = definition.ok_or_else(|| no_such_queue(name))?.settings;
        apply(&mut settings)?;
        scripts::check(node, settings).await?;
    }
    let min_lease = clock::millis(node.config.throttle.min_lease);
    edit_once(node, name, request, move |definition, _| {
        if sets_throttles {
            definition.set_token_lease(definition.token_lease_ms.max(min_lease));
        }
        let old = definition.settings.clone();
        apply(&mut definition.settings)?;
        Operation::check_lifted_throttles(caller, &old, &definition.settings)
    })
    .await?;
    if sets_throttles {
        wait_in_force(node, name).await?;
        wait_out_tokens(node, name).await?;
    }
    Ok(())
}

/// Waits until a queue's leader delivers by the registry as it is now. Committing a change only
/// waits for the nodes that this one reaches, and a leader can go on without the meta group.
async fn wait_in_force(node: &Node, name: &str) -> Result<(), Fault> {
    let confirm = async {
        // A leader reports only once it has confirmed its lead and its registry.
        while let Err(fault) = inspect::from_leader(node, name).await {
            if fault.code != Code::UNAVAILABLE || node.stopping.is_cancelled() {
                return Err(fault);
            }
            sleep(PULSE).await;
        }
        Ok(())
    };
    let unconfirmed = |_| {
        let message = format!(
            "the change is saved, but may not be in force: the leader of queue \"{name}\" has not \
             confirmed it; see `fila cluster status`, and make the change again to be sure"
        );
        Fault::unknown(Code::UNAVAILABLE, message)
    };
    let confirmed = timeout(limits::ELECTION, confirm).await.map_err(unconfirmed)?;
    confirmed.map_err(|fault| Fault::unknown(fault.code, fault.message))
}

/// Waits until the tokens have run out that other queues drew from this one's throttles.
async fn wait_out_tokens(node: &Node, name: &str) -> Result<(), Fault> {
    let longest = node.meta.read(|registry| {
        let definition = registry.queue(name)?.unwrap_or_default();
        let own = definition.throttles(Side::Main);
        let named = own.filter_map(|(throttle, _)| registry.throttles().get(&throttle.name));
        let shared = named.filter(|named| named.queues().len() > 1);
        io::Result::Ok(shared.map(|named| named.terms().lease).max())
    });
    if let Some(lease) = longest.map_err(storage)? {
        sleep(Duration::from_millis(lease)).await;
    }
    Ok(())
}

pub(super) async fn delete(node: &Arc<Node>, caller: &Session, name: String) -> Result<(), Fault> {
    main_side(&name, "deleted")?;
    node.change(move |registry| match registry.queue(&name).map_err(storage)? {
        Some(old) => {
            Operation::check_lifted_throttles(caller, &old.settings, &QueueSettings::default())?;
            Ok((Some(Change::DeleteQueue(name)), ()))
        }
        None => Err(Fault::refused(Code::NOT_FOUND, format!("queue \"{name}\" does not exist"))),
    })
    .await
}

pub(super) async fn set_paused(
    node: &Arc<Node>,
    name: &str,
    key: Option<String>,
    paused: bool,
    request: Option<u64>,
) -> Result<(), Fault> {
    key.iter().try_for_each(|key| wire::check_key("fairness key", key)).map_err(Fault::invalid)?;
    edit_once(node, name, request, move |definition, side| {
        let controls = definition.controls_mut(side);
        match key {
            None => controls.paused = paused,
            Some(key) if paused => drop(controls.paused_keys.insert(key)),
            Some(key) => drop(controls.paused_keys.remove(&key)),
        }
        Ok(())
    })
    .await?;
    if paused { wait_in_force(node, name).await } else { Ok(()) }
}

/// Commits what `edit` makes of a queue's definition. It is told which side `name` names.
pub(crate) async fn edit_queue(
    node: &Arc<Node>,
    name: &str,
    edit: impl FnOnce(&mut Definition, Side) -> Result<(), Fault> + Send,
) -> Result<(), Fault> {
    edit_once(node, name, None, edit).await
}

async fn edit_once(
    node: &Arc<Node>,
    name: &str,
    request: Option<u64>,
    edit: impl FnOnce(&mut Definition, Side) -> Result<(), Fault> + Send,
) -> Result<(), Fault> {
    let (name, side) = split_name(name).map(|(name, side)| (name.to_owned(), side))?;
    node.change_once(request, move |registry| {
        let old = registry.queue(&name).map_err(storage)?.ok_or_else(|| no_such_queue(&name))?;
        let mut new = old.clone();
        edit(&mut new, side)?;
        if new.settings.dead_letter_queue != old.settings.dead_letter_queue {
            check_dead_letter_queue(registry, &new)?;
        }
        if (&new.settings, &new.sqs) != (&old.settings, &old.sqs) {
            new.modified_at = clock::now().wall;
        }
        if new == old { Ok((None, ())) } else { put(registry, new) }
    })
    .await
}

/// Checked only when it is set. If that queue is deleted later, dead letters wait for its return.
fn check_dead_letter_queue(registry: &Registry, source: &Definition) -> Result<(), Fault> {
    let Some(name) = &source.settings.dead_letter_queue else { return Ok(()) };
    let refuse =
        |why| Err(Fault::invalid(format!("\"{name}\" cannot take the dead letters: {why}")));
    match registry.queue(name).map_err(storage)? {
        _ if *name == source.name => refuse("it is the queue itself"),
        _ if name.ends_with(wire::DLQ_SUFFIX) => refuse("it takes only those of its own queue"),
        None => refuse("it does not exist"),
        Some(target) => match target.sqs.allowed_sources {
            Some(allowed) if !allowed.contains(&source.name) => {
                refuse("its RedriveAllowPolicy forbids it")
            }
            _ => Ok(()),
        },
    }
}

/// Checks what depends on the whole definition, or on other queues.
fn put(registry: &Registry, definition: Definition) -> Result<(Option<Change>, ()), Fault> {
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
            "throttle \"{name}\" is already in force with another key; see `fila throttle inspect {name}`"
        );
        return Err(Fault::refused(Code::CONFLICT, message));
    }
    Ok((Some(Change::PutQueue(Box::new(definition))), ()))
}

pub(super) fn within(what: &str, count: usize, limit: usize) -> Result<(), Fault> {
    let over = || Fault::refused(Code::LIMIT, format!("{what} would pass its limit of {limit}"));
    (count <= limit).then_some(()).ok_or_else(over)
}

fn main_side(name: &str, verb: &str) -> Result<(), Fault> {
    match split_name(name)? {
        (_, Side::Main) => Ok(()),
        (base, Side::Dead) => Err(Fault::invalid(format!(
            "\"{name}\" is the dead-letter queue of \"{base}\", and is {verb} with it"
        ))),
    }
}
