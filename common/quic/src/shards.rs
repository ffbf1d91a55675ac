//! Several sockets on one port, each with the packets of its own connections.
//!
//! Linux would divide packets by their source address, which a NAT changes. So it is given a program
//! that goes by the connection id: by its fifth byte, since a client's first id may have hints in
//! the four before it.

use std::io;
use std::net::UdpSocket;

/// The byte of a connection id that names its socket, modulo their number.
pub(super) const SHARD_BYTE: usize = 4;

/// One of the sockets of a port.
#[derive(Debug)]
pub struct Shard {
    pub(super) socket: UdpSocket,
    /// Its number, and how many there are.
    pub(super) place: (u8, usize),
}

/// From 1 to 256 sockets on the address of `first`. Only Linux gets more than one.
///
/// The port is opened to sharing only after it was bound alone, so a second server is still refused.
pub fn shards(first: UdpSocket, count: usize) -> io::Result<Vec<Shard>> {
    let mut sockets = vec![first];
    #[cfg(target_os = "linux")]
    if count > 1 {
        for _ in 1..count {
            sockets.push(linux::beside(&sockets[0])?);
        }
        linux::steer(&sockets[0], count as u32)?;
    }
    let count = sockets.len().min(count.max(1));
    let shard = |(index, socket)| Shard { socket, place: (index, count) };
    Ok((0..=u8::MAX).zip(sockets).map(shard).collect())
}

#[cfg(target_os = "linux")]
mod linux {
    use nix::libc::{
        BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_JA, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_MOD, BPF_RET,
        sock_filter, sock_fprog,
    };
    use nix::sys::socket::{setsockopt, sockopt::AttachReusePortCbpf};
    use socket2::{Domain, SockRef, Socket, Type};

    use super::*;

    /// The bit of a packet's first byte that marks a long header, and where the id starts in each.
    const LONG_HEADER: u32 = 0x80;
    const LONG_ID: u32 = 6;
    const SHORT_ID: u32 = 1;

    /// Another socket on the address of `first`. The kernel numbers them in this order.
    pub(super) fn beside(first: &UdpSocket) -> io::Result<UdpSocket> {
        let (addr, model) = (first.local_addr()?, SockRef::from(first));
        model.set_reuse_port(true)?;
        let socket = Socket::new(Domain::for_address(addr), Type::DGRAM, None)?;
        if addr.is_ipv6() {
            socket.set_only_v6(model.only_v6()?)?;
        }
        socket.set_reuse_port(true)?;
        socket.bind(&addr.into())?;
        Ok(socket.into())
    }

    pub(super) fn steer(any: &UdpSocket, count: u32) -> io::Result<()> {
        let op = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let load = |at| op(BPF_LD | BPF_B | BPF_ABS, at);
        let mut program = [
            load(0),
            sock_filter { jf: 2, ..op(BPF_JMP | BPF_JSET | BPF_K, LONG_HEADER) },
            load(LONG_ID + SHARD_BYTE as u32),
            op(BPF_JMP | BPF_JA, 1),
            load(SHORT_ID + SHARD_BYTE as u32),
            op(BPF_ALU | BPF_MOD | BPF_K, count),
            op(BPF_RET | BPF_A, 0),
        ];
        let program = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        Ok(setsockopt(any, AttachReusePortCbpf, &program)?)
    }

    #[test]
    fn a_packet_reaches_the_socket_that_its_id_names_from_any_address() {
        let shards = shards(UdpSocket::bind("127.0.0.1:0").unwrap(), 3).unwrap();
        let addr = shards[0].socket.local_addr().unwrap();
        for (first, id) in [(0x40, SHORT_ID), (0xc0, LONG_ID)] {
            for byte in 0..30 {
                let mut packet = [first; 40];
                packet[id as usize + SHARD_BYTE] = byte;
                UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&packet, addr).unwrap();
                let (socket, mut got) = (&shards[usize::from(byte) % 3].socket, [0; 40]);
                socket.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
                socket.recv(&mut got).unwrap();
                assert_eq!(got, packet);
            }
        }
    }
}
