//! The memory and the file descriptors that a host allows a server, and its sockets within both.

#![warn(missing_docs)]

pub mod allocator;
pub mod descriptors;
pub mod memory;
pub mod tcp;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

/// Sets the process up as a server's. Call it before any listener is made.
pub fn prepare() {
    descriptors::raise_limit();
    // With huge pages one live allocation keeps 2 MiB resident, so memory does not return after a
    // burst, and buffers that are hardly touched cost their full size. Failing only costs memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Binds a UDP socket to `addr`.
pub fn bind_udp(addr: SocketAddr) -> io::Result<UdpSocket> {
    bound(addr, Type::DGRAM).map(Into::into)
}

/// `[::]` is every interface of both families, also where the kernel has only IPv4.
fn bound(addr: SocketAddr, kind: Type) -> io::Result<Socket> {
    let is_everywhere = addr.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(addr), kind, None) {
        Err(error) if is_everywhere && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return bound((Ipv4Addr::UNSPECIFIED, addr.port()).into(), kind);
        }
        socket => socket?,
    };
    if is_everywhere {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&addr.into())?;
    Ok(socket)
}
