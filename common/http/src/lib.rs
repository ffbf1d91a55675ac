//! The HTTP listener of both brokers, which idle, slow or foreign peers cannot exhaust or misuse.
//!
//! [`serve`] answers a [`Site`]: probes that need no key, and an [`Api`] behind TLS and the
//! [`Browsers`] policy. A handler of the API takes the [`Peer`], asks who it is, and reads its body
//! and sends its long answers through it, so that they are within the site's [`Memory`].

#![warn(missing_docs)]

mod browsers;
mod connection;
mod input;
pub mod limits;
mod listener;
mod memory;
pub mod openapi;
mod output;
mod peer;
mod refusal;
mod site;
mod text;

pub use browsers::{Browsers, HostName, Origin};
pub use connection::serve as serve_connection;
pub use input::{json_fault, json_text, parse_json, query};
pub use listener::serve;
pub use memory::Memory;
pub use output::{Gone, Writer};
pub use peer::Peer;
pub use refusal::{ErrorBody, Refusal, json};
pub use site::{Api, Site};
pub use text::{Encoding, Text};
