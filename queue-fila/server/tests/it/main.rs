//! Fila through real processes and sockets.

#![recursion_limit = "256"]

mod alone;
mod api;
mod auth_grants;
mod auth_keys;
mod bindings;
mod cli_admin;
#[cfg(target_os = "linux")]
mod cli_commands;
mod cli_jobs;
mod cli_messages;
mod cli_topics;
#[cfg(target_os = "linux")]
mod cluster;
mod config;
mod control_plane;
mod costs;
mod fairness;
mod gateway;
mod hooks;
#[cfg(target_os = "linux")]
mod host;
mod jobs;
mod lifecycle;
mod memory;
mod metrics_access;
mod protocol;
mod retries;
mod schedules;
mod sdk_client;
mod sdk_consume;
mod sdk_enqueue;
mod sdk_support;
mod sdk_worker;
mod storage_backup;
mod storage_crash;
mod storage_damage;
mod storage_support;
mod storage_topics;
mod telemetry;
mod throttles;
mod tls;
mod topic_support;
mod topics;
