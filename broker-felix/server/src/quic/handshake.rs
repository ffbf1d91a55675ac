//! A new connection's TLS handshake and hello, which prove who its client is.

use std::net::SocketAddr;
use std::sync::Arc;

use felix_broker::Caller;
use felix_broker::cluster::{Membership, SharedLease, Side};
use felix_broker::meters::{Meters, Refused};
use felix_fila_auth::{Slot, audit};
use felix_fila_quic::FrameReader;
use felix_fila_tls::rustls::pki_types::CertificateDer;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::cluster::Via;
use felix_fila_wire::felix::control::{ApiKey, Request, Role, Versioned, Welcome};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::peer::PeerHello;
use felix_fila_wire::felix::{VERSION, close, from_json, kind, put_json};
use quinn::{Incoming, SendStream, ServerConfig};

use super::replies::{End, Replies};
use super::{client, peer};
use crate::access::Sessions;
use crate::config::Config;
use crate::limits::{HELLO_BYTES, RENEWAL_INTERVAL};

/// Welcomes new connections, or tells them why not.
pub(crate) struct Handshake {
    config: Arc<Config>,
    /// Where the QUIC listener is bound.
    bound: SocketAddr,
    io_threads: usize,
    sessions: Sessions,
    meters: Arc<Meters>,
}

/// A connection that has been welcomed, with its control stream.
pub(super) struct Welcomed {
    pub(super) quic: quinn::Connection,
    pub(super) send: SendStream,
    pub(super) reader: FrameReader,
    pub(super) replies: Replies,
    pub(super) caller: Caller,
    pub(super) role: Role,
    /// Its place among `max_connections`.
    pub(super) counted: Arc<()>,
}

/// Who has said hello.
enum Greeted<'a> {
    Client(Caller, Role, Arc<()>),
    /// Another broker, with its request's id, which asks about this lease.
    Peer(&'a SharedLease, (u32, PeerHello)),
}

impl Handshake {
    pub(crate) fn new(
        config: Arc<Config>,
        bound: SocketAddr,
        io_threads: usize,
        sessions: Sessions,
        meters: Arc<Meters>,
    ) -> Self {
        Self { config, bound, io_threads, sessions, meters }
    }

    /// Whether a connection is refused unheard, since the broker has `max_connections` already.
    /// While the control plane is away it may be another broker's, whose lease depends on this one.
    pub(super) fn is_full(&self) -> bool {
        let is_away = |membership: &Membership| membership.silence() > RENEWAL_INTERVAL;
        self.meters.connections.get() >= self.config.max_connections as u64
            && !self.sessions.cluster().membership().is_some_and(is_away)
    }

    /// Takes a connection as far as its welcome, unless it loses its `slot` first.
    pub(super) async fn run(
        &self,
        incoming: Incoming,
        config: Arc<ServerConfig>,
        mut slot: Slot,
    ) -> Option<Welcomed> {
        let peer = incoming.remote_address();
        let mut opened = None;
        let handshake = async {
            let quic = opened.insert(incoming.accept_with(config)?.await?).clone();
            let (send, recv) = quic.accept_bi().await?;
            let (mut reader, replies) = (FrameReader::new(recv), Replies::default());
            let patience = self.config.drain_timeout();
            let error = match self.hello(&quic, peer, &mut reader, &replies).await {
                Ok(Greeted::Client(caller, role, counted)) => {
                    let welcomed = Welcomed { quic, send, reader, replies, caller, role, counted };
                    return Ok(Some(welcomed));
                }
                Ok(Greeted::Peer(lease, first)) => {
                    let questions = peer::serve(lease, first, reader, &replies);
                    replies.write_during(send, questions, patience).await
                }
                Err(end) => replies.write_during(send, async { Err(end) }, patience).await,
            };
            client::close(&quic, error, false);
            Ok::<_, quinn::ConnectionError>(None)
        };
        match slot.run(handshake).await {
            Ok(Ok(welcomed)) => return welcomed,
            Ok(Err(error)) => match felix_fila_quic::explain(&error) {
                Some(why) => {
                    self.meters.refused(Refused::Tls);
                    audit::refused(None, peer, "handshake", &why);
                }
                None => tracing::debug!(%peer, %error, "a handshake failed"),
            },
            Err(lost) => {
                self.meters.refused(Refused::Stalled);
                opened
                    .inspect(|quic| quic.close(close::PROTOCOL.into(), lost.to_string().as_ref()));
            }
        }
        None
    }

    /// Reads the hello that opens a connection, and answers it.
    async fn hello(
        &self,
        quic: &quinn::Connection,
        peer: SocketAddr,
        reader: &mut FrameReader,
        replies: &Replies,
    ) -> Result<Greeted<'_>, End> {
        let not_hello =
            || End::from(DecodeError::Invalid("the first frame must be a hello".into()));
        let first = replies.next_request(reader, ("the limit of a hello", HELLO_BYTES)).await?;
        let (_, id) = first.filter(|(head, _)| head.kind == kind::CONTROL).ok_or_else(not_hello)?;
        let body = reader.body().await?;
        let refuse = |error: RequestError| {
            replies.fail(id, error.clone()).err().unwrap_or(End::Error(error))
        };
        // Another version's hello may differ in every other field.
        if let Ok(Versioned { version }) = from_json(&body)
            && version != VERSION
        {
            let why =
                format!("this broker speaks protocol version {VERSION}, and the client {version}");
            return Err(refuse(RequestError::refused(Code::UnsupportedVersion, why)));
        }
        self.check_address(peer).map_err(refuse)?;
        if let Some(membership) = self.sessions.cluster().membership()
            && let Ok(hello) = from_json(&body)
        {
            return Ok(Greeted::Peer(membership.lease(), (id, hello)));
        }
        let Request::Hello { role, api_key, via, .. } = from_json(&body)? else {
            return Err(not_hello());
        };
        let side = self.side(quic, via);
        let caller = self.authenticate(quic, peer, api_key, side).await.map_err(refuse)?;
        let (counted, limit) = (self.meters.connections.enter(), self.config.max_connections);
        if self.meters.connections.get() > limit as u64 {
            let why = format!("it has max_connections ({limit}) already");
            return Err(refuse(RequestError::refused(Code::LimitReached, why)));
        }
        caller.check_live("hello").map_err(refuse)?;
        replies.send(id, |out| put_json(out, kind::REPLY, id, &self.welcome(side)));
        Ok(Greeted::Client(caller, role, counted))
    }

    fn check_address(&self, peer: SocketAddr) -> Result<(), RequestError> {
        let Some(rule) = self.config.quic_loopback_only() else { return Ok(()) };
        rule.check(peer).map_err(|remote| self.unauthenticated(remote.to_string()))
    }

    fn unauthenticated(&self, why: String) -> RequestError {
        self.sessions.count_unauthenticated();
        RequestError::refused(Code::Unauthenticated, why)
    }

    async fn authenticate(
        &self,
        quic: &quinn::Connection,
        peer: SocketAddr,
        api_key: Option<ApiKey>,
        side: Side,
    ) -> Result<Caller, RequestError> {
        let chain = quic.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
        let names = felix_fila_tls::names(&chain.unwrap_or_default());
        let secret = api_key.as_ref().map(ApiKey::expose);
        self.sessions.of_secret(secret, &names, (peer, side)).await
    }

    /// The side of the cluster's network that a client is on, if it says how it came.
    fn side(&self, quic: &quinn::Connection, via: Option<Via>) -> Side {
        let local = SocketAddr::new(quic.local_ip().unwrap_or(self.bound.ip()), self.bound.port());
        let known = self.sessions.cluster().membership().zip(via);
        known.map_or(Side::Inside, |(membership, via)| membership.side(&via, local))
    }

    fn welcome(&self, side: Side) -> Welcome {
        let config = &self.config;
        Welcome {
            version: VERSION,
            max_frame_bytes: config.max_frame_bytes,
            pub_inflight_bytes: config.pub_inflight_bytes,
            pub_conn_inflight_bytes: config.pub_conn_inflight_bytes,
            event_batch_max_events: config.event_batch_max_events,
            event_batch_max_bytes: config.event_batch_max_bytes,
            subscriber_pacing: config.pacing(),
            view: self.sessions.cluster().view(side),
            topics: config.is_clustered(),
            io_threads: self.io_threads.try_into().ok(),
        }
    }
}
