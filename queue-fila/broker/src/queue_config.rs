//! A queue's definition with the node's defaults filled in, in the forms that its leader uses.

use std::{collections::BTreeSet, time::Duration};

use felix_fila_wire::fila::settings::{self, OnExpiry, QueueSettings};
use fila_core::{Key, Policy, Retry, Rule, Selector, ShareBy, Side};

use crate::{
    clock::millis,
    registry::{Definition, Registry},
    settings::Settings,
};

#[derive(Debug)]
pub struct QueueConfig {
    pub definition: Definition,
    pub(crate) policies: [Policy; 2],
    pub(crate) order_by: Option<Selector>,
    pub(crate) lua: fila_lua::Limits,
}

impl QueueConfig {
    pub(crate) fn new(definition: Definition, registry: &Registry, node: &Settings) -> Self {
        Self {
            policies: Side::BOTH.map(|side| policy(&definition, side, registry, node)),
            order_by: definition.settings.order_by.as_ref().map(selector),
            lua: lua_limits(&definition.settings, node),
            definition,
        }
    }

    /// The settings in force on one side.
    pub fn settings(&self, side: Side) -> QueueSettings {
        let policy = &self.policies[side as usize];
        let both = QueueSettings {
            visibility_timeout_ms: Some(policy.visibility_timeout),
            quantum: Some(policy.quantum),
            backoff_ms: Some(policy.retry.backoff),
            max_backoff_ms: Some(policy.retry.max_backoff),
            retention_ms: policy.retention,
            ..QueueSettings::default()
        };
        let mut settings = match side {
            Side::Dead => QueueSettings { max_attempts: Some(0), ..QueueSettings::default() },
            Side::Main => QueueSettings {
                max_attempts: Some(policy.retry.max_attempts.unwrap_or(0)),
                on_expiry: Some(if policy.delete_expired {
                    OnExpiry::Delete
                } else {
                    OnExpiry::DeadLetter
                }),
                share_by: self.definition.settings.share_by.or(Some(settings::ShareBy::Messages)),
                dedup_window_ms: Some(policy.dedup_window),
                lua_timeout_ms: Some(millis(self.lua.timeout)),
                lua_memory_bytes: Some(self.lua.memory as u64),
                ..self.definition.settings.clone()
            },
        };
        settings.merge(both);
        settings
    }
}

pub(crate) fn lua_limits(settings: &QueueSettings, node: &Settings) -> fila_lua::Limits {
    fila_lua::Limits {
        timeout: settings.lua_timeout_ms.map_or(node.lua.timeout, Duration::from_millis),
        memory: settings.lua_memory_bytes.map_or(node.lua.memory, |bytes| bytes as usize),
    }
}

fn policy(definition: &Definition, side: Side, registry: &Registry, node: &Settings) -> Policy {
    let (settings, controls, usual) =
        (&definition.settings, definition.controls(side), Policy::default());
    let backoff = settings.backoff_ms.unwrap_or(usual.retry.backoff);
    let throttles: BTreeSet<&str> =
        definition.throttles(side).map(|(one, _)| one.name.as_str()).collect();
    let both = Policy {
        visibility_timeout: settings
            .visibility_timeout_ms
            .unwrap_or(millis(node.visibility_timeout)),
        quantum: settings.quantum.unwrap_or(node.quantum),
        retry: Retry {
            max_attempts: settings.max_attempts.or(usual.retry.max_attempts).filter(|max| *max > 0),
            backoff,
            max_backoff: settings.max_backoff_ms.unwrap_or(usual.retry.max_backoff.max(backoff)),
        },
        retention: settings.retention_ms,
        paused: controls.paused,
        paused_keys: controls.paused_keys.iter().map(|key| Key::new(Some(key.as_str()))).collect(),
        throttles: throttles.into_iter().filter_map(|name| rule(name, registry)).collect(),
        min_token_lease: millis(node.min_token_lease),
        max_token_lease: definition.token_lease_ms,
        ..usual
    };
    match side {
        Side::Dead => both,
        Side::Main => Policy {
            ask_on_failure: settings.on_failure.is_some(),
            share_by: match settings.share_by {
                None | Some(settings::ShareBy::Messages) => ShareBy::Messages,
                Some(settings::ShareBy::Time) => ShareBy::Time,
                Some(settings::ShareBy::Cost) => ShareBy::Cost,
            },
            keep_results: settings.keep_results_ms.unwrap_or(0),
            ttl: settings.ttl_ms,
            delete_expired: settings.on_expiry == Some(OnExpiry::Delete),
            dedup_window: settings.dedup_window_ms.unwrap_or(both.dedup_window),
            max_in_flight_per_key: settings.max_in_flight_per_key,
            max_backlog_per_key: settings.max_backlog_per_key,
            max_backlog: settings.max_backlog,
            ..both
        },
    }
}

fn rule(name: &str, registry: &Registry) -> Option<Rule> {
    let named = registry.throttles().get(name)?;
    let by = named.by.iter().map(selector).collect();
    Some(Rule {
        name: name.into(),
        by,
        skip_missing: named.skip_missing,
        limits: named.terms().limits,
        by_cost: named.by_cost,
        operator_count: named.operator_count(),
    })
}

fn selector(selector: &settings::Selector) -> Selector {
    match selector {
        settings::Selector::Key => Selector::Key,
        settings::Selector::Header(name) => Selector::Header(name.clone()),
        settings::Selector::Attribute(name) => Selector::Attribute(name.clone()),
    }
}
