//! A link with a long round trip and no loss, which holds back whatever crosses it.

use std::collections::hash_map::{Entry, HashMap};
use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use felix_fila_quic::Runtimes;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Runtime, TokioRuntime};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

/// Half of 20 ms, less what the runtime's timers add on average.
const ONE_WAY: Duration = Duration::from_millis(9);
const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
const READ_BYTES: usize = 256 << 10;
const SOCKET_BYTES: usize = 4 << 20;

/// The thread that carries a server's links. What is on them is bounded by the flow's window.
#[derive(Debug)]
pub(super) struct Links(Runtimes);

impl Links {
    pub(super) fn start() -> io::Result<Self> {
        Runtimes::start("link", 1, |_| ()).map(Self)
    }

    /// An address that leads to `server` over TCP. Each end has a connection of its own, on
    /// loopback, so TCP's windows never feel the distance.
    pub(super) fn tcp(&self, server: SocketAddr) -> io::Result<SocketAddr> {
        let (listener, runtime) = (std::net::TcpListener::bind(ANY_PORT)?, self.0.pick(0));
        listener.set_nonblocking(true)?;
        let _inside = runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        let addr = listener.local_addr();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(server).await else { continue };
                let _ = client.set_nodelay(true).and(server.set_nodelay(true));
                let (client, server) = (client.into_split(), server.into_split());
                tokio::spawn(carry_stream(client.0, server.1));
                tokio::spawn(carry_stream(server.0, client.1));
            }
        });
        addr
    }

    /// The same over UDP. Packets that were sent in one call are passed on in one.
    pub(super) fn udp(&self, server: SocketAddr) -> io::Result<SocketAddr> {
        let runtime = self.0.pick(0);
        let _inside = runtime.enter();
        let front = udp_socket()?;
        let addr = front.local_addr();
        runtime.spawn(carry_datagrams(front, server));
        addr
    }
}

/// A queue whose items come out to `pass_on` one way later.
fn delayed<T: Send + 'static, F: Future<Output = io::Result<()>> + Send>(
    mut pass_on: impl FnMut(T) -> F + Send + 'static,
) -> impl Fn(T) {
    let (sender, mut items): (UnboundedSender<(Instant, T)>, _) = unbounded_channel();
    tokio::spawn(async move {
        while let Some((due, item)) = items.recv().await {
            sleep_until(due).await;
            pass_on(item).await?;
        }
        io::Result::Ok(())
    });
    move |item| drop(sender.send((Instant::now() + ONE_WAY, item)))
}

async fn carry_stream(mut from: OwnedReadHalf, to: OwnedWriteHalf) {
    let to = Arc::new(tokio::sync::Mutex::new(to));
    let send = delayed(move |bytes: Vec<u8>| {
        let to = to.clone();
        async move { to.lock().await.write_all(&bytes).await }
    });
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(len @ 1..) = from.read(&mut buffer).await {
        send(buffer[..len].to_vec());
    }
}

type Socket = Arc<dyn AsyncUdpSocket>;
/// Packets that the kernel has joined, and the size of each.
type Packets = (Vec<u8>, usize);

fn udp_socket() -> io::Result<Socket> {
    let socket = std::net::UdpSocket::bind(ANY_PORT)?;
    SockRef::from(&socket).set_recv_buffer_size(SOCKET_BYTES)?;
    TokioRuntime.wrap_udp_socket(socket)
}

async fn carry_datagrams(front: Socket, server: SocketAddr) -> io::Result<()> {
    let (mut clients, mut buffer) = (HashMap::new(), vec![0; READ_BYTES]);
    loop {
        let (packets, client) = receive(&front, &mut buffer).await?;
        if let Entry::Vacant(new) = clients.entry(client) {
            let (back, to_client) = (udp_socket()?, sender(front.clone(), client));
            new.insert(sender(back.clone(), server));
            tokio::spawn(async move {
                let mut buffer = vec![0; READ_BYTES];
                while let Ok((packets, _)) = receive(&back, &mut buffer).await {
                    to_client(packets);
                }
            });
        }
        clients[&client](packets);
    }
}

async fn receive(socket: &Socket, buffer: &mut [u8]) -> io::Result<(Packets, SocketAddr)> {
    let mut meta = [RecvMeta::default()];
    poll_fn(|cx| socket.poll_recv(cx, &mut [IoSliceMut::new(buffer)], &mut meta)).await?;
    let [RecvMeta { len, stride, addr, .. }] = meta;
    Ok(((buffer[..len].to_vec(), stride), addr))
}

fn sender(socket: Socket, destination: SocketAddr) -> impl Fn(Packets) {
    delayed(move |(bytes, size): Packets| {
        let socket = socket.clone();
        async move {
            let mut poller = socket.clone().create_io_poller();
            poll_fn(|cx| poller.as_mut().poll_writable(cx)).await?;
            let segment_size = Some(size).filter(|size| *size < bytes.len());
            let contents = &bytes;
            socket.try_send(&Transmit {
                destination,
                ecn: None,
                contents,
                segment_size,
                src_ip: None,
            })
        }
    })
}
