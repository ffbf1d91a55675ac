//! The broker, the SDK and the command line, through real processes and sockets.

mod cache;
mod cli;
mod client;
mod config;
mod delivery;
mod ingress;
mod lanes;
mod limits;
mod overload;
mod protocol;
mod reconnect;
mod replay;
mod support;
mod transport;
mod vectors;
