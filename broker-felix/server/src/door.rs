//! A stranger's way in: the handshake, the hello, and what it proves.

use std::net::SocketAddr;
use std::sync::Arc;

use felix_fila_auth::{Seat, Session, audit};
use felix_fila_quic::{self as quic, FrameReader};
use felix_fila_tls::rustls::pki_types::CertificateDer;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::control::{ApiKey, Request, Role, Versioned};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::{VERSION, close, from_json, kind, put_json};
use quinn::{Incoming, SendStream, ServerConfig};

use crate::access::Operation;
use crate::broker::Broker;
use crate::cluster::Side;
use crate::connection;
use crate::limits::HELLO_BYTES;
use crate::meters::Refused;
use crate::replies::{End, Replies, converse};

/// A connection that has been welcomed, with its control stream.
pub(crate) struct Guest {
    pub(crate) quic: quinn::Connection,
    pub(crate) send: SendStream,
    pub(crate) reader: FrameReader,
    pub(crate) replies: Replies,
    pub(crate) admitted: Admitted,
}

pub(crate) struct Admitted {
    pub(crate) session: Session,
    pub(crate) role: Role,
    pub(crate) side: Side,
    /// Its place among `max_connections`.
    pub(crate) counted: Arc<()>,
}

/// Lets a peer in, or tells it why not. All of that happens while it has its `seat`.
pub(crate) async fn admit(
    broker: &Broker,
    incoming: Incoming,
    config: Arc<ServerConfig>,
    mut seat: Seat,
) -> Option<Guest> {
    let peer = incoming.remote_address();
    let mut opened = None;
    let entry = async {
        let quic = opened.insert(incoming.accept_with(config)?.await?).clone();
        let (send, recv) = quic.accept_bi().await?;
        let (mut reader, replies) = (FrameReader::new(recv), Replies::default());
        match greet(broker, &quic, peer, &mut reader, &replies).await {
            Ok(admitted) => Ok(Some(Guest { quic, send, reader, replies, admitted })),
            Err(end) => {
                let fault = converse(broker, send, &replies, async { Err(end) }).await;
                connection::close(broker, &quic, fault);
                Ok::<_, quinn::ConnectionError>(None)
            }
        }
    };
    match seat.run(entry).await {
        Ok(Ok(guest)) => return guest,
        Ok(Err(error)) => match quic::explain(&error) {
            Some(why) => {
                broker.meters.refused(Refused::Tls);
                audit::refused(None, peer, "handshake", &why);
            }
            None => tracing::debug!(%peer, %error, "a handshake failed"),
        },
        Err(dismissed) => {
            broker.meters.refused(Refused::Stalled);
            opened
                .inspect(|quic| quic.close(close::PROTOCOL.into(), dismissed.to_string().as_ref()));
        }
    }
    None
}

/// Reads the hello that opens a connection, and answers it.
async fn greet(
    broker: &Broker,
    quic: &quinn::Connection,
    peer: SocketAddr,
    reader: &mut FrameReader,
    replies: &Replies,
) -> Result<Admitted, End> {
    let not_hello = || End::from(DecodeError::Invalid("the first frame must be a hello".into()));
    let first = replies.next_request(reader, ("the limit of a hello", HELLO_BYTES)).await?;
    let (_, id) = first.filter(|(head, _)| head.kind == kind::CONTROL).ok_or_else(not_hello)?;
    let body = reader.body().await?;
    let refuse = |code, why: String| {
        let failure = RequestError::refused(code, why);
        replies.fail(id, failure.clone()).err().unwrap_or(End::Fault(failure))
    };
    // Another version's hello may differ in every other field.
    if let Ok(Versioned { version }) = from_json(&body)
        && version != VERSION
    {
        let why =
            format!("this broker speaks protocol version {VERSION}, and the client {version}");
        return Err(refuse(Code::UnsupportedVersion, why));
    }
    let hello = from_json(&body)?;
    let Request::Hello { role, api_key, via, .. } = &hello else { return Err(not_hello()) };

    if let Some(Err(remote)) = broker.config.quic_loopback_only().map(|rule| rule.check(peer)) {
        broker.meters.refused(Refused::Unauthenticated);
        return Err(refuse(Code::Unauthenticated, remote.to_string()));
    }
    broker.check_admitting().map_err(|failure| refuse(failure.code, failure.message))?;
    let chain = quic.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
    let names = felix_fila_tls::names(&chain.unwrap_or_default());
    let session = broker.keys.ring.authenticate(api_key.as_ref().map(ApiKey::expose), &names, peer);
    let session = session.map_err(|why| {
        broker.meters.refused(Refused::Unauthenticated);
        refuse(Code::Unauthenticated, why.to_string())
    })?;
    let (counted, limit) = (broker.meters.connections.enter(), broker.config.max_connections);
    if broker.meters.connections.get() > limit as u64 {
        return Err(refuse(
            Code::LimitReached,
            format!("it has max_connections ({limit}) already"),
        ));
    }
    let permitted = Operation::Control(&hello).permit(&session);
    let permitted = permitted.map_err(|failure| refuse(failure.code, failure.message))?;
    let local = SocketAddr::new(quic.local_ip().unwrap_or(broker.bound.ip()), broker.bound.port());
    let side = broker.cluster.as_ref().zip(via.as_ref());
    let side = side.map_or(Side::Inside, |(cluster, via)| cluster.side(via, local));
    let welcome = broker.welcome(side);
    replies.send(permitted, id, |out| put_json(out, kind::REPLY, id, &welcome));
    Ok(Admitted { session, role: *role, side, counted })
}
