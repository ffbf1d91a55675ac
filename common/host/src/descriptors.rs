//! Keeping file descriptors back from connections, so that files can always be opened.
//!
//! Nothing is counted. The kernel gives out the lowest free number, so a new socket's number says
//! that all below it are in use, whatever holds them.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The descriptors that clients may not have, or half of the limit if that is less.
const RESERVE: u64 = 512;

/// What a socket is kept for. Each may go further into the reserve than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To serve a client.
    Client,
    /// To answer a health check, or to tell a client why it is refused.
    Stranger,
    /// To talk to another node.
    Peer,
}

/// Why a client is refused whose socket may not be kept for [`Purpose::Client`].
pub const EXHAUSTED: &str = "the server is short of file descriptors; raise its limit (ulimit -n)";

/// The usual soft limit of 1024 is far below what a server is asked to take.
pub(crate) fn raise_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Whether a `socket` that has just been made may be kept for `purpose`.
pub fn may_keep(socket: &impl AsRawFd, purpose: Purpose) -> bool {
    u64::from(socket.as_raw_fd().unsigned_abs()) < allowed(limit(), purpose)
}

/// How many of the `wanted` connections that have not said who they are a listener may keep. Those of
/// three listeners leave room for clients.
pub fn strangers(wanted: usize) -> usize {
    (allowed(limit(), Purpose::Client) / 4).clamp(1, wanted as u64) as usize
}

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn allowed(limit: u64, purpose: Purpose) -> u64 {
    let reserve = RESERVE.min(limit / 2);
    limit - reserve
        + match purpose {
            Purpose::Client => 0,
            Purpose::Stranger => reserve / 8,
            Purpose::Peer => reserve / 4,
        }
}
