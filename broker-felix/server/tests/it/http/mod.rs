//! The HTTP API.

mod access;
mod cluster;
mod requests;
mod subscriptions;
