//! The throttles that consumers declare: committing them, and withdrawing them once nobody does.

use std::sync::Arc;

use felix_fila_wire::fila::{Code, Fault, limits::GRACE, settings::Throttle};
use fila_core::{ConsumerId, Micros, Millis, Side};
use foldhash::HashSet;

use super::Queue;
use crate::{
    admin::edit_queue,
    clock,
    mesh::PULSE,
    meta::{Declaration, Definition},
    node::Node,
};

/// Commits a consumer's throttles, so that they cover its queue before it gets a message.
pub(crate) async fn declare(
    node: &Arc<Node>,
    queue: &str,
    throttles: Vec<Throttle>,
) -> Result<(), Fault> {
    let min_lease = clock::millis(node.config.throttle.min_lease);
    let edit = move |definition: &mut Definition, side| {
        let token_lease_ms = definition.token_lease_ms.max(min_lease);
        let declarations = &mut definition.controls_mut(side).declarations;
        for throttle in throttles {
            declarations.retain(|declared| declared.throttle != throttle);
            declarations.push(Declaration {
                throttle,
                token_lease_ms,
                stamp: fastrand::u64(..1 << 53),
            });
        }
        definition.set_token_lease(token_lease_ms);
        Ok(())
    };
    edit_queue(node, queue, edit).await
}

/// Commits the longest that a queue's tokens may last. If that fails, its leader asks again.
pub(super) async fn set_token_lease(node: Arc<Node>, queue: Arc<Queue>, lease: Millis) {
    let edit = |definition: &mut Definition, _| {
        if definition.number == queue.number {
            definition.set_token_lease(lease);
        }
        Ok(())
    };
    if edit_queue(&node, &queue.name, edit).await.is_err() {
        tokio::time::sleep(PULSE).await;
    }
}

/// Withdraws declarations that have not been made again since.
pub(super) async fn withdraw(node: Arc<Node>, queue: Arc<Queue>, stamps: Vec<u64>) {
    let edit = move |definition: &mut Definition, _| {
        for side in Side::BOTH {
            definition.controls_mut(side).declarations.retain(|one| !stamps.contains(&one.stamp));
        }
        Ok(())
    };
    while edit_queue(&node, &queue.name, edit.clone())
        .await
        .is_err_and(|fault| fault.code == Code::UNAVAILABLE)
    {
        tokio::time::sleep(GRACE / 5).await;
    }
}

/// Who subscribes under each of a queue's declarations.
#[derive(Debug, Default)]
pub(super) struct Declarations(Vec<Watched>);

#[derive(Debug)]
struct Watched {
    side: Side,
    declaration: Declaration,
    subscribers: HashSet<ConsumerId>,
    /// When it was made, or last lost a subscriber; `None` once it is being withdrawn.
    since: Option<Micros>,
}

impl Watched {
    /// It outlasts its last subscriber, so that reconnecting does not lift it.
    fn ends(&self) -> Option<Micros> {
        let windows = self.declaration.throttle.limits.iter().map(|limit| limit.window_ms);
        let linger = windows.fold(clock::millis(GRACE), u64::max);
        self.since.filter(|_| self.subscribers.is_empty()).map(|since| since + linger * 1000)
    }
}

impl Declarations {
    pub(super) fn follow(&mut self, definition: &Definition, now: Micros) {
        let mut old = std::mem::take(&mut self.0);
        for side in Side::BOTH {
            for declaration in &definition.controls(side).declarations {
                let known = old.iter_mut().find(|one| {
                    one.side == side && one.declaration.throttle == declaration.throttle
                });
                let since = known
                    .as_ref()
                    .filter(|one| one.declaration.stamp == declaration.stamp)
                    .map_or(Some(now), |one| one.since);
                let subscribers =
                    known.map(|one| std::mem::take(&mut one.subscribers)).unwrap_or_default();
                self.0.push(Watched { side, declaration: declaration.clone(), subscribers, since });
            }
        }
    }

    /// Notes a subscriber, unless one of its throttles is no longer in force.
    pub(super) fn join(
        &mut self,
        consumer: ConsumerId,
        side: Side,
        throttles: &[Throttle],
    ) -> bool {
        let is = |one: &Watched, throttle: &Throttle| {
            one.side == side && one.since.is_some() && one.declaration.throttle == *throttle
        };
        let in_force = throttles.iter().all(|throttle| self.0.iter().any(|one| is(one, throttle)));
        for one in self
            .0
            .iter_mut()
            .filter(|one| in_force && throttles.iter().any(|throttle| is(one, throttle)))
        {
            one.subscribers.insert(consumer);
        }
        in_force
    }

    pub(super) fn leave(&mut self, consumer: ConsumerId, now: Micros) {
        for one in &mut self.0 {
            if one.subscribers.remove(&consumer) {
                one.since = Some(now);
            }
        }
    }

    pub(super) fn next_end(&self) -> Option<Micros> {
        self.0.iter().filter_map(Watched::ends).min()
    }

    /// The stamps of the declarations whose time is up, for the caller to [`withdraw`].
    pub(super) fn take_ended(&mut self, now: Micros) -> Vec<u64> {
        let ended = self.0.iter_mut().filter(|one| one.ends().is_some_and(|ends| ends <= now));
        ended.filter_map(|one| one.since.take().map(|_| one.declaration.stamp)).collect()
    }
}
