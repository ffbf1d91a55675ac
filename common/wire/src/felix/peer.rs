//! What one broker of a cluster asks another, when the control plane cannot tell it.

use serde::{Deserialize, Serialize};

use super::VERSION;
use super::cluster::ViewId;
use super::control::Role;

/// Takes the place of a connection's hello, and may be repeated. It needs no key.
///
/// It has the shape of a hello, so that a broker that serves without a lease answers it with its
/// welcome, which reads as a [`PeerStatus`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename = "hello")]
pub struct PeerHello {
    version: u32,
    role: Role,
    /// Tells this from a client's hello.
    pub peer: Peer,
}

/// The broker that asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Its id.
    pub id: String,
    /// The view on which it will renew its lease, unless the answer has a newer one. `None` if it
    /// only wants to know.
    pub renews: Option<ViewId>,
}

impl PeerHello {
    /// The question of `peer`.
    pub fn new(peer: Peer) -> Self {
        Self { version: VERSION, role: Role::Event, peer }
    }
}

/// The reply to a [`PeerHello`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerStatus {
    /// The broker's view, if it has one.
    pub view: Option<ViewId>,
    /// It may still serve by an earlier view, or a lease that it confirmed on one may still run.
    pub releasing: bool,
    /// It holds a lease.
    pub leased: bool,
}
