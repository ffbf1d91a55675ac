//! The enqueue requests that wait for a queue's hook. Connections take turns at it, so that one
//! whose messages make it slow holds up no other.

use std::{collections::VecDeque, time::Instant};

use felix_fila_runtime_store::RuntimeStore;
use fila_lua::EnqueueHook;
use foldhash::HashMap;

use super::intake::{Intake, Prepared};
use crate::{hooks::Compiled, limits, queue_config::QueueConfig};

#[derive(Default)]
pub(super) struct HookQueue {
    hook: Compiled<EnqueueHook>,
    /// The connections that have requests, the next one first.
    connections: VecDeque<u64>,
    requests: HashMap<u64, VecDeque<Intake>>,
}

impl HookQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub(super) fn add(&mut self, intake: Intake) {
        let requests = self.requests.entry(intake.connection()).or_default();
        self.connections.extend(requests.is_empty().then_some(intake.connection()));
        requests.push_back(intake);
    }

    /// Runs the hook for one turn, which may end in the middle of a request. Blocks.
    pub(super) fn run(&mut self, config: &QueueConfig, store: &RuntimeStore) -> Vec<Prepared> {
        let (source, mut prepared) = (config.definition.settings.on_enqueue.as_deref(), Vec::new());
        let end = Instant::now() + limits::HOOK_TURN;
        let (is_over, mut messages) = (|| Instant::now() >= end, 0);
        while let Some(connection) = self.connections.pop_front() {
            let mut requests = self.requests.remove(&connection).unwrap_or_default();
            if let Some(mut intake) = requests.pop_front() {
                let hook = source.map(|source| self.hook.get(source, config.lua, store));
                match intake.advance(config, hook, is_over) {
                    true => messages += prepared.push_mut(intake.finish()).candidates.len(),
                    false => requests.push_front(intake),
                }
            }
            if !requests.is_empty() {
                self.requests.insert(connection, requests);
                self.connections.push_back(connection);
            }
            if messages >= limits::HOOK_MESSAGES || is_over() {
                break;
            }
        }
        prepared
    }
}
