//! A UDP socket for which quinn keeps and touches a small receive buffer.
//!
//! quinn sets aside 32 slots for an endpoint, each for as many packets of the largest size as the
//! kernel can join. That is 13 MiB, though the kernel never joins more than 64 KiB. A client has an
//! endpoint for each connection, and an allocator that uses huge pages makes all of it resident.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller};

use crate::sends;

/// The most that the kernel hands over as one datagram, however many packets it has joined.
const JOINED_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct LeanSocket {
    socket: Arc<dyn AsyncUdpSocket>,
    max_packet: usize,
    slots: usize,
}

impl LeanSocket {
    /// For an endpoint that takes packets of up to `max_packet` bytes. One call reads into at most
    /// `slots` of its slots.
    pub(super) fn new(socket: UdpSocket, max_packet: usize, slots: usize) -> io::Result<Self> {
        Ok(Self { socket: TokioRuntime.wrap_udp_socket(socket)?, max_packet, slots })
    }
}

impl AsyncUdpSocket for LeanSocket {
    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let slots = self.slots.min(buffers.len());
        self.socket.poll_recv(cx, &mut buffers[..slots], meta)
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments().min(JOINED_BYTES.div_ceil(self.max_packet))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        sends::try_send(&self.socket, transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[cfg(target_os = "linux")]
    async fn a_slot_holds_the_longest_datagram_and_little_more() {
        for max_packet in [1200, 1452, 6550, 65527] {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            let socket = LeanSocket::new(socket, max_packet, 2).unwrap();
            let slot = socket.max_receive_segments() * max_packet;
            assert!((JOINED_BYTES..JOINED_BYTES + max_packet).contains(&slot), "{slot}");
        }
    }
}
