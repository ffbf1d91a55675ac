//! What the SDK's and the command line's tests share: a broker, and a proxy that misbehaves.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use felix_fila::fila::{
    Client, Consume, Consumer, Delivery, Message, NewMessage, Peeked, QueueSettings, QueueSummary,
};
use felix_fila_harness::{Broker, PATIENCE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;

pub(crate) const QUEUE: &str = "jobs";
/// Longer than any test.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn broker() -> Broker {
    Broker::fila(env!("CARGO_BIN_EXE_fila")).start()
}

/// A broker with [`QUEUE`], and a client of it. Unless `settings` say otherwise, no lease runs out
/// and a retry comes at once.
pub(crate) async fn start(mut settings: QueueSettings) -> (Broker, Client) {
    settings.visibility_timeout.get_or_insert(HOUR);
    settings.backoff.get_or_insert(Duration::ZERO);
    let broker = broker();
    let client = connect(broker.addr(), PATIENCE).await;
    client.admin().create_queue(QUEUE, settings).await.unwrap();
    (broker, client)
}

pub(crate) async fn connect(addr: SocketAddr, timeout: Duration) -> Client {
    let connect = || Client::builder().addr(addr.to_string()).timeout(timeout).connect();
    // A short timeout also bounds the handshake, which a loaded machine can overrun.
    eventually(async || connect().await.ok()).await
}

/// Enqueues `"0"`, `"1"` and so on.
pub(crate) async fn fill(client: &Client, count: usize) {
    for result in client.enqueue_batch(QUEUE, (0..count).map(|n| n.to_string())).await {
        result.unwrap();
    }
}

/// Enqueues `count` messages of one tenant.
pub(crate) async fn backlog(client: &Client, key: &str, weight: u16, count: usize) {
    let message = |n: usize| NewMessage::new(n.to_string()).fairness_key(key).weight(weight);
    for result in client.enqueue_batch(QUEUE, (0..count).map(message)).await {
        result.unwrap();
    }
}

/// Acks the next `count` deliveries, and leases no more than those.
pub(crate) async fn work(consume: Consume, count: usize) -> Vec<Message> {
    let mut consumer = consume.limit(count as u64).await.unwrap();
    let (mut messages, mut acks) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (message, lease) = next(&mut consumer).await.into_parts();
        messages.push(message);
        acks.push(lease.ack());
    }
    for ack in acks {
        ack.await.unwrap();
    }
    messages
}

pub(crate) fn keys(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.fairness_key().unwrap_or_default()).collect()
}

/// Waits until the queue has `count` dead letters.
pub(crate) async fn dead_letters(client: &Client, count: usize) -> Vec<Peeked> {
    let peek = || client.admin().peek(format!("{QUEUE}.dlq")).count(count + 1);
    eventually(async || Some(peek().await.unwrap()).filter(|dead| dead.len() == count)).await
}

/// Waits until just these hold the queue's messages back, each as `reason: count`.
pub(crate) async fn wait_for_holds(client: &Client, expected: &[&str]) {
    eventually(async || {
        let holds = client.admin().inspect_queue(QUEUE).await.unwrap().held_by;
        let holds = holds.iter().map(|hold| format!("{}: {}", hold.reason, hold.messages));
        holds.eq(expected.iter().copied()).then_some(())
    })
    .await;
}

pub(crate) fn number(payload: &[u8]) -> usize {
    str::from_utf8(payload).unwrap().parse().unwrap()
}

pub(crate) async fn next(consumer: &mut Consumer) -> Delivery {
    patiently(consumer.next()).await.expect("the stream goes on").unwrap()
}

/// Acks all that the queue holds, and gives each number with its attempt.
pub(crate) async fn drain(client: &Client) -> Vec<(usize, u32)> {
    let QueueSummary { depth, in_flight, .. } = summary(client).await;
    let mut consumer = client.consume(QUEUE).prefetch(1000).await.unwrap();
    let (mut seen, mut acks) = (Vec::new(), Vec::new());
    for _ in 0..depth + in_flight {
        let delivery = next(&mut consumer).await;
        seen.push((number(delivery.payload()), delivery.attempt()));
        acks.push(delivery.ack());
    }
    for ack in acks {
        ack.await.unwrap();
    }
    seen
}

pub(crate) fn first_attempts(numbers: std::ops::Range<usize>) -> Vec<(usize, u32)> {
    numbers.map(|n| (n, 1)).collect()
}

pub(crate) async fn summary(client: &Client) -> QueueSummary {
    client.admin().inspect_queue(QUEUE).await.unwrap().summary
}

/// Waits until the queue has `depth` waiting and `in_flight` leased messages.
pub(crate) async fn wait_for_counts(client: &Client, depth: u64, in_flight: u64) {
    let matches = |queue: &QueueSummary| (queue.depth, queue.in_flight) == (depth, in_flight);
    eventually(async || Some(summary(client).await).filter(matches)).await;
}

pub(crate) async fn patiently<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub(crate) async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    patiently(async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}

/// An address that refuses connections for as long as the socket is kept.
pub(crate) fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = socket.local_addr().unwrap();
    (socket, addr)
}

/// Forwards to a broker, and loses connections and answers on demand.
#[derive(Default)]
pub(crate) struct Proxy {
    /// Discards what the broker sends.
    pub(crate) deaf: AtomicBool,
    /// Closes new connections at once.
    pub(crate) down: AtomicBool,
    /// If not 0, cuts a connection after about this many bytes in either direction.
    pub(crate) cut_after: AtomicU64,
    pub(crate) connections: AtomicU64,
    /// How long bytes take in each direction.
    delay: Duration,
    cut: Notify,
}

impl Proxy {
    pub(crate) async fn start(broker: &Broker) -> (Arc<Self>, SocketAddr) {
        Self::to(broker.addr(), Duration::ZERO).await
    }

    pub(crate) async fn to(target: SocketAddr, delay: Duration) -> (Arc<Self>, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (proxy, addr) =
            (Arc::new(Self { delay, ..Self::default() }), listener.local_addr().unwrap());
        let shared = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().forward(client, target));
            }
        });
        (proxy, addr)
    }

    /// Closes the open connections, and lets answers through again.
    pub(crate) fn cut(&self) {
        self.cut.notify_waiters();
        self.deaf.store(false, SeqCst);
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream, target: SocketAddr) -> Option<()> {
        let cut = self.cut.notified();
        if self.down.load(SeqCst) {
            return None;
        }
        let mut broker = TcpStream::connect(target).await.ok()?;
        client.set_nodelay(true).and(broker.set_nodelay(true)).ok()?;
        let mut random = fastrand::Rng::with_seed(self.connections.fetch_add(1, SeqCst));
        let mut allowance = || match self.cut_after.load(SeqCst) as usize {
            0 => usize::MAX,
            bytes => random.usize(bytes / 2..bytes * 2),
        };
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let never_deaf = AtomicBool::new(false);
        tokio::select! {
            biased;
            () = cut => None,
            ended = copy(from_broker, to_client, allowance(), self.delay, &self.deaf) => ended,
            ended = copy(from_client, to_broker, allowance(), self.delay, &never_deaf) => ended,
        }
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut allowance: usize,
    delay: Duration,
    deaf: &AtomicBool,
) -> Option<()> {
    let mut buffer = vec![0; 16 * 1024];
    while allowance > 0 {
        let read = from.read(&mut buffer).await.ok().filter(|&read| read > 0)?.min(allowance);
        allowance -= read;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if !deaf.load(SeqCst) {
            to.write_all(&buffer[..read]).await.ok()?;
        }
    }
    Some(())
}
