//! The throttles that consumers declare: watching them, and withdrawing them once nobody does.

use std::sync::Arc;

use felix_fila_wire::fila::{Code, WireError, limits::GRACE, settings::Throttle};
use fila_core::{ConsumerId, Micros, Millis, Side};
use fila_replication::HEARTBEAT;
use foldhash::HashSet;
use tokio::time::sleep;

use crate::{
    clock::millis,
    definitions::Definitions,
    queue::Queue,
    registry::{Declaration, Definition},
};

/// Commits the longest that a queue's tokens may last. If that fails, its leader asks again.
pub(super) async fn set_token_lease(definitions: Definitions, queue: Arc<Queue>, lease: Millis) {
    let edit = |definition: &mut Definition, _| {
        if definition.number == queue.number {
            definition.set_token_lease(lease);
        }
        Ok(())
    };
    if definitions.edit(&queue.name, None, edit).await.is_err() {
        sleep(HEARTBEAT).await;
    }
}

/// Withdraws declarations that have not been made again since.
pub(super) async fn withdraw(definitions: Definitions, queue: Arc<Queue>, stamps: Vec<u64>) {
    let edit = |definition: &mut Definition, _| {
        for side in Side::BOTH {
            definition.controls_mut(side).declarations.retain(|one| !stamps.contains(&one.stamp));
        }
        Ok(())
    };
    let is_unavailable = |fault: WireError| fault.code == Code::UNAVAILABLE;
    while definitions.edit(&queue.name, None, edit).await.is_err_and(is_unavailable) {
        sleep(GRACE / 5).await;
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
        let linger = windows.fold(millis(GRACE), u64::max);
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
