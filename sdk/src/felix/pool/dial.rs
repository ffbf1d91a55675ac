//! From an address to a welcomed connection.

use std::io::ErrorKind::ConnectionRefused;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use felix_fila_config::{Env, HostPort, Value};
use felix_fila_quic::{self as quic, Runtimes, Transport, Windows};
use felix_fila_wire::felix::VERSION;
use felix_fila_wire::felix::cluster::Via;
use felix_fila_wire::felix::control::{MAX_REPLY_BYTES, Request, Role};
use felix_fila_wire::felix::hints::Hints;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use quinn::rustls::crypto::SecureRandom;
use quinn::{ConnectionError, ConnectionId, TransportErrorCode};

use super::trust;
use crate::felix::config::Trust;
use crate::felix::connection::Connection;
use crate::felix::error::{CallError, describe};
use crate::felix::exchange::{Exchange, Told};
use crate::felix::{ClientConfig, ConfigError, ConnectError, Refusal, RefusalKind};

const DEFAULT_PORT: u16 = 5000;
/// How long a seed has to resolve, shake hands and say welcome.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long one address of a name has to itself before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);
/// The receive windows of a publish connection, which is sent only acks.
const ACK_WINDOW: u64 = 4 * 1024 * 1024;

/// The transport settings and I/O threads of this process.
fn of_process() -> Result<&'static (Transport, Runtimes), ConfigError> {
    // With the process's id, because the child of a fork has none of the threads.
    static MADE: Mutex<Option<(u32, &(Transport, Runtimes))>> = Mutex::new(None);
    let (mut made, pid) = (MADE.lock(), std::process::id());
    if let Some((_, ours)) = made.filter(|(maker, _)| *maker == pid) {
        return Ok(ours);
    }
    let transport = Transport::load(&Env::process())?.config;
    let threads = Runtimes::start("felix-io", transport.io_runtime_threads.unwrap_or(0), |_| ());
    let failed =
        |error| felix_fila_config::Error::new(format!("FELIX_IO_RUNTIME_THREADS: {error}"));
    Ok(made.insert((pid, Box::leak(Box::new((transport, threads.map_err(failed)?))))).1)
}

/// Connects to `seed` at the first of its addresses that answers.
pub(super) async fn dial(
    seed: &str,
    role: Role,
    config: &ClientConfig,
    told: Told,
) -> Result<Connection, ConnectError> {
    let (dial, mut tried) = (Dial { seed, role, config, told }, Vec::new());
    let silent = || dial.unreachable(format!("no answer in {TIMEOUT:?}; is UDP allowed there?"));
    let outcome = tokio::time::timeout(TIMEOUT, dial.any_address(&mut tried)).await;
    outcome.unwrap_or_else(|_| Err(silent())).map_err(|mut error| {
        // A name may stand for other addresses than its user thinks.
        if let ConnectError::Unreachable { reason, .. } = &mut error
            && tried.iter().any(|address| address != seed)
        {
            *reason += &format!(" (tried {})", tried.join(", "));
        }
        error
    })
}

struct Dial<'a> {
    seed: &'a str,
    role: Role,
    config: &'a ClientConfig,
    told: Told,
}

impl Dial<'_> {
    async fn any_address(&self, tried: &mut Vec<String>) -> Result<Connection, ConnectError> {
        let HostPort { host, port } = HostPort::parse(self.seed)
            .or_else(|why| HostPort::parse(&format!("{}:{DEFAULT_PORT}", self.seed)).or(Err(why)))
            .map_err(|why| self.unreachable(why))?;
        let found = tokio::net::lookup_host((host.as_str(), port)).await;
        let found = found.map_err(|error| self.unreachable(error))?;
        let mut addresses =
            found.collect::<Vec<_>>().into_iter().inspect(|to| tried.push(to.to_string()));
        let mut attempts = FuturesUnordered::new();
        let mut failure = self.unreachable("the name has no address");
        loop {
            attempts.extend(addresses.next().map(|address| self.address(&host, address)));
            match tokio::time::timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                Ok(Some(Err(error))) if super::is_silence(&failure) => failure = error,
                Ok(None) => return Err(failure),
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }

    async fn address(&self, host: &str, mut to: SocketAddr) -> Result<Connection, ConnectError> {
        if to.ip().is_unspecified() {
            to.set_ip(if to.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let mut refused = std::pin::pin!(refused(to));
        let nothing_there = || self.unreachable("nothing listens there; is `felix serve` running?");
        let failure = tokio::select! {
            () = &mut refused => return Err(nothing_there()),
            outcome = self.handshake(host, to) => match outcome {
                Ok(connection) => return Ok(connection),
                Err(failure) => failure,
            },
        };
        // With no broker there is no certificate either, and the first is what matters.
        if matches!(failure, ConnectError::Untrusted { .. })
            && tokio::time::timeout(Duration::from_millis(50), refused).await.is_ok()
        {
            return Err(nothing_there());
        }
        Err(failure)
    }

    async fn handshake(&self, host: &str, to: SocketAddr) -> Result<Connection, ConnectError> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let (transport, runtimes) = of_process()?;
        let transport = self.config.transport.as_ref().unwrap_or(transport);
        let (mut quinn, name) = trust::choose(self.config, self.seed, host, to.ip())?;
        let api_key = self.config.credentials.api_key()?;
        quinn.transport_config(Arc::new(transport.connection(self.windows())));
        let no_alpn = matches!(self.config.trust, Trust::Custom(_));
        let hints = Hints { cache: self.role == Role::Cache, no_alpn };
        let random = felix_fila_tls::provider().secure_random;
        quinn.initial_dst_cid_provider(Arc::new(move || connection_id(random, hints)));
        let runtime = runtimes.pick(TURN.fetch_add(1, Relaxed));
        let connecting = {
            let _inside = runtime.enter();
            // A socket of its own gives each connection its own buffer, and a source port that
            // no stale NAT entry can swallow.
            let endpoint = bind(to).and_then(|socket| transport.client_endpoint(socket));
            let endpoint = endpoint.map_err(|error| self.unreachable(error))?;
            endpoint.connect_with(quinn, to, name).map_err(|error| self.unreachable(error))?
        };
        let quic = connecting.await.map_err(|error| self.failed(&error))?;
        let stream = quic.open_bi().await.map_err(|error| self.failed(&error))?;
        let limit = ("the limit of a reply", MAX_REPLY_BYTES);
        let control = Exchange::start(&runtime, stream, limit, Some(self.told.clone()));
        let mut unwelcomed = CloseOnDrop(Some(&quic));
        let keyless = api_key.is_none();
        let name = HostPort { host: host.into(), port: to.port() }.to_string();
        let via = Some(Via { name, addr: to });
        let hello = Request::Hello { version: VERSION, role: self.role, api_key, via };
        let welcome = control.request(&hello).await.map_err(|fault| match fault {
            CallError::Refused(why) if keyless && why.kind() == RefusalKind::Unauthenticated => {
                let hint = "; give a key with FELIX_API_KEY or --api-key";
                ConnectError::Refused(Refusal::unauthenticated(format!("{why}{hint}")))
            }
            CallError::Refused(why) => ConnectError::Refused(why),
            // A client's handshake is over before the broker has judged its certificate.
            other => {
                quic.close_reason().map_or_else(|| self.unreachable(other), |why| self.failed(&why))
            }
        })?;
        unwelcomed.0 = None;
        Ok(Connection {
            quic: Arc::new(quic.clone()),
            control,
            welcome: Arc::new(welcome),
            threads: runtimes.threads(),
            runtime,
        })
    }

    fn windows(&self) -> Windows {
        let config = self.config;
        let (connection, stream, send) = match self.role {
            Role::Publish => (ACK_WINDOW, ACK_WINDOW, config.publish_inflight_bytes as u64),
            Role::Event => (
                config.event_conn_recv_window,
                config.event_stream_recv_window,
                config.event_send_window,
            ),
            Role::Cache => (
                config.cache_conn_recv_window,
                config.cache_stream_recv_window,
                config.cache_send_window,
            ),
        };
        Windows { connection, stream, send }
    }

    fn failed(&self, error: &ConnectionError) -> ConnectError {
        match (error, quic::explain(error)) {
            (ConnectionError::TransportError(_), Some(why)) => {
                trust::untrusted(self.config, self.seed, why)
            }
            (_, Some(mut why)) => {
                if self.config.credentials.certificate.is_none() {
                    why +=
                        "; give one with FELIX_CERT and FELIX_CERT_KEY, or --cert and --cert-key";
                }
                ConnectError::Refused(Refusal::unauthenticated(why))
            }
            (ConnectionError::ConnectionClosed(close), None)
                if close.error_code == TransportErrorCode::CONNECTION_REFUSED =>
            {
                self.unreachable("it has max_connections already, or is shutting down")
            }
            (other, None) => self.unreachable(describe(other)),
        }
    }

    fn unreachable(&self, reason: impl ToString) -> ConnectError {
        ConnectError::Unreachable { addr: self.seed.into(), reason: reason.to_string() }
    }
}

/// Closes a connection whose hello was given up on, which its control stream would keep open.
struct CloseOnDrop<'a>(Option<&'a quinn::Connection>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|quic| quic.close(0u8.into(), b""));
    }
}

fn bind(to: SocketAddr) -> std::io::Result<UdpSocket> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0))
}

/// Returns if the host says that nothing listens at `to`. QUIC takes no notice of that, and
/// would wait out its timeout.
async fn refused(to: SocketAddr) {
    let probe = async {
        let socket = bind(to)?;
        socket.connect(to)?;
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UdpSocket::from_std(socket)?;
        socket.send(&[0]).await?;
        socket.recv(&mut [0]).await
    };
    if !probe.await.is_err_and(|error| error.kind() == ConnectionRefused) {
        std::future::pending().await
    }
}

fn connection_id(random: &dyn SecureRandom, hints: Hints) -> ConnectionId {
    let mut id = [0; 20];
    random.fill(&mut id).expect("the handshake needs randomness too");
    hints.mark(&mut id);
    ConnectionId::new(&id)
}
