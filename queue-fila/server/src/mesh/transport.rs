//! A connection between two nodes, up to the end of its hello.

use std::{io, sync::Arc};

use bytes::{Bytes, BytesMut};
use felix_fila_tls::{ClientTls, ServerTls, explain_io, rustls::pki_types::ServerName};
use felix_fila_wire::{
    fila::{Code, Fault, Response},
    frame::{self, Frame},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Hello, Status};

/// The largest hello, or answer to one. A status lists the groups that its node leads.
const HELLO_BYTES: usize = 4 << 20;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

/// Mutual TLS: each node shows a certificate from the cluster's own CA.
pub(crate) struct Security {
    pub(crate) server: ServerTls,
    acceptor: TlsAcceptor,
    client: ClientTls,
}

impl Security {
    pub(crate) fn load(config: &crate::config::Cluster) -> anyhow::Result<Option<Self>> {
        let (Some(cert), Some(key), Some(ca)) =
            (&config.cert_file, &config.key_file, &config.ca_file)
        else {
            return Ok(None);
        };
        let server = ServerTls::load(cert, key, Some(ca))?;
        let acceptor = Arc::new(server.config(None)?).into();
        let client =
            ClientTls { ca: Some(ca.clone()), identity: Some((cert.clone(), key.clone())) };
        Ok(Some(Self { server, acceptor, client }))
    }

    pub(crate) async fn accept(
        security: Option<&Self>,
        socket: TcpStream,
    ) -> Result<Stream, Fault> {
        socket.set_nodelay(true).map_err(broken)?;
        Ok(match security {
            Some(security) => Box::new(security.acceptor.accept(socket).await.map_err(broken)?),
            None => Box::new(socket),
        })
    }
}

/// Connects to `addr`, and gives the status that answers `hello`.
pub(super) async fn dial(
    security: Option<&Security>,
    addr: &str,
    hello: &Hello,
) -> Result<(Stream, Status), Fault> {
    let socket = TcpStream::connect(addr).await.map_err(broken)?;
    socket.set_nodelay(true).map_err(broken)?;
    let mut stream: Stream = match security {
        None => Box::new(socket),
        Some(security) => {
            let host =
                addr.rsplit_once(':').map_or(addr, |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(unavailable)?;
            let connector =
                TlsConnector::from(Arc::new(security.client.config(None).map_err(unavailable)?));
            Box::new(connector.connect(name, socket).await.map_err(broken)?)
        }
    };
    write_json(&mut stream, Ok(hello)).await?;
    let status = read_json(&mut stream).await?;
    Ok((stream, status))
}

/// Writes one value, or a fault in its place.
pub(crate) async fn write_json(
    stream: &mut Stream,
    value: Result<impl Serialize, Fault>,
) -> Result<(), Fault> {
    let mut out = BytesMut::new();
    value.and_then(encode).map_or_else(Response::Fault, Response::Answer).encode(0, &mut out);
    stream.write_all(&out).await.map_err(broken)?;
    stream.flush().await.map_err(broken)
}

/// Reads what [`write_json`] wrote, and not a byte more.
pub(crate) async fn read_json<T: DeserializeOwned>(stream: &mut Stream) -> Result<T, Fault> {
    let foreign =
        |_| unavailable("it does not speak the cluster protocol, or only one side has TLS");
    let mut head = [0; frame::PREFIX + 1];
    stream.read_exact(&mut head).await.map_err(broken)?;
    let size = frame::size(&head, HELLO_BYTES).map_err(foreign)?.unwrap_or(head.len());
    let mut body = Vec::new();
    stream.take((size - head.len()) as u64).read_to_end(&mut body).await.map_err(broken)?;
    let (_, response) = Response::decode(&Frame { kind: head[frame::PREFIX], body: body.into() })
        .map_err(foreign)?;
    decode(response)
}

pub(super) fn encode(value: impl Serialize) -> Result<bytes::Bytes, Fault> {
    serde_json::to_vec(&value).map(Into::into).map_err(unavailable)
}

pub(super) fn decode<T: DeserializeOwned>(response: Response) -> Result<T, Fault> {
    serde_json::from_slice(&answer(response)?).map_err(unavailable)
}

/// The JSON of an answer.
pub(super) fn answer(response: Response) -> Result<Bytes, Fault> {
    match response {
        Response::Answer(json) => Ok(json),
        Response::Fault(fault) => Err(fault),
        _ => Err(Fault::unknown(Code::UNAVAILABLE, "the answer does not fit the call")),
    }
}

fn broken(error: io::Error) -> Fault {
    unavailable(explain_io(&error).unwrap_or_else(|| error.to_string()))
}

fn unavailable(why: impl ToString) -> Fault {
    Fault::refused(Code::UNAVAILABLE, why.to_string())
}
