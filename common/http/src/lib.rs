//! The HTTP/1 listener of both brokers, which idle, slow or foreign peers cannot exhaust or misuse.
//!
//! [`serve`] answers a [`Site`]: probes that need no key, and an [`Api`] behind TLS and the
//! [`Browsers`] policy. A handler of the API takes the [`Peer`] and asks who it is.

#![warn(missing_docs)]

mod browsers;
mod connection;
mod input;
pub mod limits;
mod listener;
pub mod openapi;
mod peer;
mod refusal;
mod site;

pub use browsers::{Browsers, HostName, Origin};
pub use input::{query, read_body, read_json};
pub use listener::serve;
pub use peer::Peer;
pub use refusal::{ErrorBody, Refusal, json};
pub use site::{Api, Site};
