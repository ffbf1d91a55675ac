//! Connections between nodes that behave as TCP's do: ordered, delayed, and held up by a cut link.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use fila_replication::{NodeId, transport::Stream};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
    time::{Instant, Sleep, sleep},
};

use crate::life::Life;

/// The way from one node to another.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Link {
    /// How many faults have cut it.
    pub(crate) cuts: u32,
    pub(crate) delay: Duration,
}

#[derive(Default)]
pub(crate) struct Network {
    links: Mutex<BTreeMap<(NodeId, NodeId), Link>>,
    listeners: Mutex<BTreeMap<NodeId, (Life, mpsc::UnboundedSender<Stream>)>>,
    pipes: Mutex<Vec<Weak<Mutex<Pipe>>>>,
}

/// The bytes on their way in one direction, each with its time of arrival. An empty chunk is the end.
#[derive(Default)]
struct Pipe {
    chunks: VecDeque<(Instant, Bytes)>,
    reader: Option<Waker>,
}

impl Network {
    pub(crate) fn change_link(&self, from: NodeId, to: NodeId, change: impl FnOnce(&mut Link)) {
        change(self.links.lock().entry((from, to)).or_default());
        self.wake_readers();
    }

    /// Has every reader look again, after a link or a life has changed.
    pub(crate) fn wake_readers(&self) {
        let wake = |pipe: Arc<Mutex<Pipe>>| pipe.lock().reader.take().map(Waker::wake);
        self.pipes.lock().retain(|pipe| pipe.upgrade().map(wake).is_some());
    }

    /// Gives a process its way out, and the connections that come in. A node's address is its id.
    pub(crate) fn attach(
        self: &Arc<Self>,
        id: NodeId,
        life: Life,
    ) -> (Interface, mpsc::UnboundedReceiver<Stream>) {
        let (sender, incoming) = mpsc::unbounded_channel();
        self.listeners.lock().insert(id, (life.clone(), sender));
        (Interface { network: self.clone(), id, life }, incoming)
    }

    fn link(&self, from: NodeId, to: NodeId) -> Link {
        self.links.lock().get(&(from, to)).copied().unwrap_or_default()
    }
}

/// One process's end of the network.
#[derive(Clone)]
pub(crate) struct Interface {
    network: Arc<Network>,
    id: NodeId,
    life: Life,
}

impl fila_replication::Network for Interface {
    fn check(&self, addr: &str) -> Result<(), String> {
        addr.parse::<NodeId>().map(drop).map_err(|why| why.to_string())
    }

    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let (network, to) = (&self.network, addr.parse().map_err(io::Error::other)?);
            let links = [network.link(self.id, to), network.link(to, self.id)];
            sleep(links[0].delay + links[1].delay).await;
            let listener = network.listeners.lock().get(&to).cloned();
            let (life, incoming) = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
            let is_off = life.is_over() && !life.reset.is_cancelled();
            if is_off || self.life.is_over() || links.iter().any(|link| link.cuts > 0) {
                std::future::pending::<()>().await;
            }
            let other = Self { network: network.clone(), id: to, life };
            let [out, back] = [(); 2].map(|()| Arc::<Mutex<Pipe>>::default());
            network.pipes.lock().extend([&out, &back].map(Arc::downgrade));
            let is_taken = !other.life.is_over()
                && incoming.send(Socket::open(&other, self, back.clone(), out.clone())).is_ok();
            is_taken
                .then(|| Socket::open(self, &other, out, back))
                .ok_or(io::ErrorKind::ConnectionRefused.into())
        })
    }
}

struct Socket {
    near: Interface,
    far: Interface,
    out: Arc<Mutex<Pipe>>,
    back: Arc<Mutex<Pipe>>,
    arrival: Pin<Box<Sleep>>,
}

impl Socket {
    fn open(
        near: &Interface,
        far: &Interface,
        out: Arc<Mutex<Pipe>>,
        back: Arc<Mutex<Pipe>>,
    ) -> Stream {
        let arrival = Box::pin(sleep(Duration::ZERO));
        Box::new(Self { near: near.clone(), far: far.clone(), out, back, arrival })
    }

    fn send(&self, bytes: Bytes) {
        if !self.near.life.is_over() {
            let delay = self.near.network.link(self.near.id, self.far.id).delay;
            let mut pipe = self.out.lock();
            pipe.chunks.push_back((Instant::now() + delay, bytes));
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { near, far, back, arrival, .. } = self.get_mut();
        let (mut pipe, reset) =
            (back.lock(), || Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())));
        if near.life.is_over() {
            return reset();
        }
        pipe.reader = Some(cx.waker().clone());
        let (at, bytes) = match pipe.chunks.front_mut() {
            _ if near.network.link(far.id, near.id).cuts > 0 => return Poll::Pending,
            Some(chunk) => chunk,
            None if far.life.reset.is_cancelled() => return reset(),
            None => return Poll::Pending,
        };
        if *at > Instant::now() {
            arrival.as_mut().reset(*at);
            ready!(arrival.as_mut().poll(cx));
        }
        let len = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..len]);
        bytes.advance(len);
        if len > 0 && bytes.is_empty() {
            pipe.chunks.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.send(Bytes::copy_from_slice(bytes));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.send(Bytes::new());
    }
}
