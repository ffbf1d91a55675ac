//! Nested byte budgets with owned permits, and [`Buffers`] for what the network is still moving.
//!
//! A [`Budget`] bounds the bytes held at one time. A child budget draws on its parent too, so one
//! connection can fill its own share but not the server's. A [`Permit`] travels with the bytes it
//! pays for and gives them back when dropped.
//!
//! ```
//! use felix_fila_admission::Budget;
//!
//! let server = Budget::new("pub_inflight_bytes", 1000);
//! let connection = server.child("pub_conn_inflight_bytes", 100);
//!
//! let permit = connection.try_acquire(80).unwrap();
//! assert_eq!(server.in_use(), 80);
//! assert!(connection.try_acquire(80).is_err());
//! drop(permit);
//! assert_eq!(server.in_use(), 0);
//! ```

mod budget;
mod buffers;
mod json;
mod level;
mod permit;
mod room;

use std::net::{IpAddr, Ipv6Addr};

pub use budget::{Budget, TooLarge, TryAcquireError};
pub use buffers::Buffers;
pub use json::{TooManyValues, check_json};
pub use permit::Permit;
pub use room::{PROGRESS, Room, SMALL, STALL, Stalled};

/// The address that stands for the client at `ip` when something is shared out among clients.
pub fn client_of(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        // One host commonly has a whole /64.
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}
