//! Fila: a durable work queue that is fair to tenants. This crate has its configuration and its front
//! ends, over the operations of `fila-broker`.
//!
//! [`serve`] runs a node on listeners that the caller has bound; [`run`] is `fila serve`.

#![recursion_limit = "256"]

mod access;
mod binary;
pub mod config;
mod http;
mod limits;
mod peer_network;
mod server;
mod telemetry;

pub use config::Config;
pub use fila_broker::archive::{Repaired, Totals, recover, repair, restore};
#[doc(hidden)]
pub use http::fuzz_sqs_form;
pub use server::{Listeners, run, serve};
