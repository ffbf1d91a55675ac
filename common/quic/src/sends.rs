//! Decides when a connection's packets leave, and joins them into sends of up to 64 KiB.
//!
//! quinn hands over ten packets at a time and gives way after twenty. At an Ethernet's MTU that is
//! a fifth of what Linux takes in one call, and each call costs the receiver one too. So a task of
//! quinn's that has more to send is polled again at once, and its packets leave together when it is
//! done.
//!
//! quinn also acknowledges a packet before any task has read it, which puts a system call in front
//! of whatever that packet causes. So a packet that is as small as a bare acknowledgement waits until
//! the thread's other tasks have run, or its connection's next turn. No other packet waits.

use std::cell::RefCell;
use std::io::{self, ErrorKind::WouldBlock};
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use quinn::udp::{EcnCodepoint, Transmit};
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller};

/// The most that a UDP datagram holds, less room for the longest headers.
const SEND_BYTES: usize = 65_400;
/// How many packets quinn hands over at a time, when it has more.
const FULL: usize = 10;
/// A short header, an acknowledgement of a range or two, and the tag.
const ACK_BYTES: usize = 48;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

thread_local! {
    /// What the task that is being polled has sent. `None` outside such a task.
    static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) };
    /// The buffer of the last send, for the next.
    static SPARE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
struct Turn {
    held: Option<Joined>,
    /// Whether the task has filled a batch since it was last polled, and the send has room for more.
    wants_more: bool,
}

/// Packets of one size for one peer, but that the last may be shorter.
struct Joined {
    socket: Arc<dyn AsyncUdpSocket>,
    route: Route,
    size: usize,
    bytes: Vec<u8>,
}

type Route = (SocketAddr, Option<IpAddr>, Option<EcnCodepoint>);

fn route(transmit: &Transmit) -> Route {
    (transmit.destination, transmit.src_ip, transmit.ecn)
}

impl Joined {
    /// For how many more bytes it has room.
    fn room(&self) -> usize {
        let most = SEND_BYTES.min(self.size * self.socket.max_transmit_segments());
        let is_closed = !self.bytes.len().is_multiple_of(self.size);
        if is_closed { 0 } else { most.saturating_sub(self.bytes.len()) }
    }

    fn takes(&self, transmit: &Transmit) -> bool {
        let len = transmit.contents.len();
        route(transmit) == self.route
            && transmit.segment_size.map_or(len <= self.size, |size| size == self.size)
            && len <= self.room()
    }

    fn try_send(&self) -> io::Result<()> {
        let (destination, src_ip, ecn) = self.route;
        let contents = &self.bytes[..];
        let segment_size = Some(self.size).filter(|size| *size < contents.len());
        self.socket.try_send(&Transmit { destination, ecn, contents, segment_size, src_ip })
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.bytes.clear();
        let _ = SPARE.try_with(|spare| spare.replace(std::mem::take(&mut self.bytes)));
    }
}

/// Sends `transmit`: now, at the end of the task's turn or, if it is that small, soon after.
pub(super) fn try_send(socket: &Arc<dyn AsyncUdpSocket>, transmit: &Transmit) -> io::Result<()> {
    TURN.with_borrow_mut(|turn| {
        let Some(turn) = turn else { return socket.try_send(transmit) };
        turn.wants_more = false;
        if let Some(held) = turn.held.as_ref().filter(|held| !held.takes(transmit)) {
            held.try_send()?;
            turn.held = None;
        }
        let len = transmit.contents.len();
        let is_full = transmit.segment_size.is_some_and(|size| len == FULL * size);
        if turn.held.is_none() && len > ACK_BYTES && !(is_full && 2 * len <= SEND_BYTES) {
            return socket.try_send(transmit);
        }
        let held = turn.held.get_or_insert_with(|| Joined {
            socket: socket.clone(),
            route: route(transmit),
            size: transmit.segment_size.unwrap_or(len),
            bytes: SPARE.take(),
        });
        held.bytes.extend_from_slice(transmit.contents);
        turn.wants_more = is_full && held.room() >= 2 * len;
        Ok(())
    })
}

/// tokio, for tasks whose packets are joined.
#[derive(Debug)]
pub(super) struct Joining;

impl Runtime for Joining {
    fn spawn(&self, task: Task) {
        tokio::spawn(Driver::new(task));
    }

    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn wrap_udp_socket(&self, socket: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }

    fn now(&self) -> Instant {
        TokioRuntime.now()
    }
}

struct Driver {
    task: Option<Task>,
    /// A small packet that waits for the thread's other tasks.
    deferred: Option<Joined>,
    /// A send that found the socket's buffer full. The task waits for it, as for one of its own.
    blocked: Option<(Joined, Pin<Box<dyn UdpPoller>>)>,
}

impl Driver {
    fn new(task: Task) -> Self {
        Self { task: Some(task), deferred: None, blocked: None }
    }

    fn send(&mut self, joined: Joined) {
        if joined.try_send().is_err_and(|error| error.kind() == WouldBlock) {
            let writable = joined.socket.clone().create_io_poller();
            self.blocked = Some((joined, writable));
        }
    }

    fn poll_unblocked(&mut self, cx: &mut Context) -> Poll<()> {
        while let Some((joined, writable)) = &mut self.blocked {
            let sent = ready!(writable.as_mut().poll_writable(cx)).and_then(|()| joined.try_send());
            // Any other failure is a loss, which QUIC mends.
            if !sent.is_err_and(|error| error.kind() == WouldBlock) {
                self.blocked = None;
            }
        }
        Poll::Ready(())
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        if let Some(joined) = self.deferred.take() {
            self.send(joined);
        }
        ready!(self.poll_unblocked(cx));
        TURN.set(Some(Turn::default()));
        while let Some(task) = &mut self.task {
            if task.as_mut().poll(cx).is_ready() {
                self.task = None;
            }
            let wants_more = |turn: &mut Turn| std::mem::take(&mut turn.wants_more);
            if !TURN.with_borrow_mut(|turn| turn.as_mut().is_some_and(wants_more)) {
                break;
            }
        }
        match TURN.take().and_then(|turn| turn.held) {
            Some(joined) if joined.bytes.len() <= ACK_BYTES && self.task.is_some() => {
                self.deferred = Some(joined);
                // Unlike a plain wake, this lets the tasks that others wake go first too.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
            }
            Some(joined) => self.send(joined),
            None => {}
        }
        ready!(self.poll_unblocked(cx));
        if self.task.is_none() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Driver {
    /// A runtime that stops must not swallow the packet that closes a connection.
    fn drop(&mut self) {
        let _ = self.deferred.as_ref().map(Joined::try_send);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::IoSliceMut;
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use quinn::udp::RecvMeta;

    use super::*;

    /// Keeps the port and the packets of each send, after refusing the first few.
    #[derive(Debug, Default)]
    struct Recorder {
        sent: Mutex<Vec<(u16, Vec<Vec<u8>>)>>,
        refusals: AtomicUsize,
    }

    #[derive(Debug)]
    struct Writable(bool);

    impl UdpPoller for Writable {
        fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
            cx.waker().wake_by_ref();
            self.0 = !self.0;
            if self.0 { Poll::Pending } else { Poll::Ready(Ok(())) }
        }
    }

    impl AsyncUdpSocket for Recorder {
        fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
            if self.refusals.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                return Err(WouldBlock.into());
            }
            let packets = transmit.contents.chunks(transmit.segment_size.unwrap_or(usize::MAX));
            let send = (transmit.destination.port(), packets.map(Vec::from).collect());
            self.sent.lock().unwrap().push(send);
            Ok(())
        }

        fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
            Box::pin(Writable(false))
        }

        fn poll_recv(
            &self,
            _: &mut Context,
            _: &mut [IoSliceMut],
            _: &mut [RecvMeta],
        ) -> Poll<io::Result<usize>> {
            Poll::Pending
        }

        fn local_addr(&self) -> io::Result<SocketAddr> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn max_transmit_segments(&self) -> usize {
            64
        }
    }

    /// Hands over two batches in each poll, as quinn does: each a port, a packet size and a length.
    /// Checks that the same packets leave in the same order, and gives how many each send had.
    async fn send(batches: &[(u16, usize, usize)], refusals: usize) -> Vec<usize> {
        let recorder = Arc::new(Recorder { refusals: refusals.into(), ..Recorder::default() });
        let numbered = |(&(port, size, len), number)| (port, size, vec![number; len]);
        let batches: Vec<_> = batches.iter().zip(0u8..).map(numbered).collect();
        let packets = |(port, size, bytes): &(u16, usize, Vec<u8>)| {
            bytes.chunks(*size).map(|packet| (*port, packet.to_vec())).collect::<Vec<_>>()
        };
        let expected: Vec<_> = batches.iter().flat_map(packets).collect();
        let (socket, mut next) = (recorder.clone() as Arc<dyn AsyncUdpSocket>, 0);
        let task = poll_fn(move |cx| {
            for (port, size, contents) in batches.iter().skip(next).take(2) {
                let destination = ([127, 0, 0, 1], *port).into();
                let segment_size = Some(*size).filter(|size| *size < contents.len());
                let batch =
                    Transmit { destination, ecn: None, contents, segment_size, src_ip: None };
                if try_send(&socket, &batch).is_err() {
                    break;
                }
                next += 1;
            }
            cx.waker().wake_by_ref();
            if next == batches.len() { Poll::Ready(()) } else { Poll::Pending }
        });
        Driver::new(Box::pin(task)).await;
        let sent = recorder.sent.lock().unwrap();
        let left = sent.iter().flat_map(|(port, all)| all.iter().map(|it| (*port, it.clone())));
        assert!(left.eq(expected));
        sent.iter().map(|(_, packets)| packets.len()).collect()
    }

    const ETHERNET: (u16, usize, usize) = (1, 1452, 14_520);

    #[tokio::test]
    async fn full_batches_leave_together_up_to_what_a_datagram_holds() {
        assert_eq!(send(&[ETHERNET; 9], 0).await, [40, 40, 10]);
        assert_eq!(send(&[(1, 6500, 65_000); 2], 0).await, [10, 10]);
    }

    #[tokio::test]
    async fn a_short_packet_another_size_or_another_peer_ends_a_send() {
        assert_eq!(send(&[ETHERNET, (1, 1452, 2000), ETHERNET], 0).await, [12, 10]);
        assert_eq!(send(&[ETHERNET, (1, 1200, 12_000)], 0).await, [10, 10]);
        assert_eq!(send(&[ETHERNET, (1, 3000, 3000)], 0).await, [10, 1]);
        assert_eq!(send(&[ETHERNET, (2, 1452, 14_520)], 0).await, [10, 10]);
    }

    /// A task that sends `len` bytes to `port` and then never ends.
    fn one_packet(recorder: &Arc<Recorder>, port: u16, len: usize) -> Driver {
        let socket: Arc<dyn AsyncUdpSocket> = recorder.clone();
        Driver::new(Box::pin(async move {
            let (destination, contents) = (([127, 0, 0, 1], port).into(), &vec![0; len]);
            let packet =
                Transmit { destination, ecn: None, contents, segment_size: None, src_ip: None };
            try_send(&socket, &packet).unwrap();
            std::future::pending().await
        }))
    }

    fn ports(recorder: &Recorder) -> Vec<u16> {
        recorder.sent.lock().unwrap().iter().map(|(port, _)| *port).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn an_acknowledgement_leaves_unprompted_after_what_other_tasks_send() {
        for (len, expected) in [(ACK_BYTES, [2, 1]), (ACK_BYTES + 1, [1, 2])] {
            let recorder = Arc::new(Recorder::default());
            tokio::spawn(one_packet(&recorder, 1, len));
            let event = one_packet(&recorder, 2, 300);
            tokio::spawn(async { drop(tokio::spawn(event)) });
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            assert_eq!(ports(&recorder), expected);
        }
    }

    #[test]
    fn a_small_packet_leaves_although_its_task_is_dropped() {
        let recorder = Arc::new(Recorder::default());
        let mut driver = one_packet(&recorder, 1, ACK_BYTES);
        let polled = Pin::new(&mut driver).poll(&mut Context::from_waker(std::task::Waker::noop()));
        assert!(polled.is_pending() && ports(&recorder).is_empty());
        drop(driver);
        assert_eq!(ports(&recorder), [1]);
    }

    #[tokio::test]
    async fn a_full_socket_delays_packets_and_loses_none() {
        for refusals in 1..5 {
            assert_eq!(send(&[ETHERNET; 5], refusals).await, [40, 10]);
            let small = [(1, 40, 40), (1, 41, 41), (2, 40, 40), (1, 300, 300), (1, 40, 40)];
            assert_eq!(send(&small, refusals).await, [1; 5]);
            assert_eq!(send(&[ETHERNET, (2, 1452, 14_520)], refusals).await, [10, 10]);
        }
    }
}
