//! The connections between nodes, which all Raft groups share, and who is up.
//!
//! A node goes by two numbers. Its *node id* is what the operator calls it, and has an address. Its
//! *member id* is the random number of its data directory, and is what Raft knows it by. A node that
//! lost its disk is therefore a new member: it cannot vote or confirm in the old one's name.

pub mod bulk;
mod latency;
mod link;
mod local;
mod mesh;
mod message;
mod peer;
mod stream;

pub(crate) use self::{
    link::serve_calls,
    message::{Call, Hello, Purpose, VERSION, Wanted},
};
pub use self::{
    local::Local,
    mesh::Mesh,
    message::{Addresses, Clocks, Damage, MemberId, NodeId, Status},
    peer::{HEARTBEAT, Peer},
    stream::{Duplex, Network, Stream, encode, read_json, write_json},
};
