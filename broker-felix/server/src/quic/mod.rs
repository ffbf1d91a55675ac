//! The QUIC front end: Felix's own protocol, read off its streams and handed to the operations.

mod cache;
mod client;
mod connection;
mod control;
mod durable_sender;
mod endpoints;
mod handshake;
mod listener;
mod peer;
mod publish;
mod replies;
mod request_stream;
mod send_stream;
mod sender;
mod subscriptions;
mod windows;

pub(crate) use connection::Connections;
pub(crate) use endpoints::Endpoints;
pub(crate) use handshake::Handshake;
pub(crate) use listener::Listener;
