//! The broker, the SDK and the command line, through real processes and sockets.

mod auth;
mod cache;
mod cli;
mod client;
mod cluster;
mod config;
mod delivery;
mod durable;
mod grants;
mod http;
mod ingress;
mod key_file;
mod lanes;
mod limits;
mod overload;
mod pacing;
mod protocol;
mod reconnect;
mod replay;
mod strangers;
mod support;
mod telemetry;
mod threads;
mod tls;
mod transport;
mod vectors;
