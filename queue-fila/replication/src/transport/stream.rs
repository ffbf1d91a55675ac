//! A connection between two nodes, and single values on it.

use std::io;

use bytes::{Bytes, BytesMut};
use felix_fila_wire::{
    fila::{Code, Response, WireError},
    frame::{self, Frame},
};
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest hello, or answer to one. A status lists the groups that its node leads.
const HELLO_BYTES: usize = 4 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The way to other nodes. It authenticates them, since whoever it connects to is trusted.
pub trait Network: Send + Sync {
    /// Refuses an address that it would not connect to.
    fn check(&self, addr: &str) -> Result<(), String>;

    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>>;
}

/// Writes one value, or a fault in its place.
pub async fn write_json(
    stream: &mut Stream,
    value: Result<impl Serialize, WireError>,
) -> Result<(), WireError> {
    let mut out = BytesMut::new();
    value.and_then(encode).map_or_else(Response::Error, Response::Answer).encode(0, &mut out);
    stream.write_all(&out).await.map_err(unavailable)?;
    stream.flush().await.map_err(unavailable)
}

/// Reads what [`write_json`] wrote, and not a byte more.
pub async fn read_json<T: DeserializeOwned>(stream: &mut Stream) -> Result<T, WireError> {
    let foreign =
        |_| unavailable("it does not speak the cluster protocol, or only one side has TLS");
    let mut head = [0; frame::PREFIX + 1];
    stream.read_exact(&mut head).await.map_err(unavailable)?;
    let size = frame::size(&head, HELLO_BYTES).map_err(foreign)?.unwrap_or(head.len());
    let mut body = Vec::new();
    stream.take((size - head.len()) as u64).read_to_end(&mut body).await.map_err(unavailable)?;
    let (_, response) = Response::decode(&Frame { kind: head[frame::PREFIX], body: body.into() })
        .map_err(foreign)?;
    decode(response)
}

/// The JSON of a call or an answer.
pub fn encode(value: impl Serialize) -> Result<Bytes, WireError> {
    serde_json::to_vec(&value).map(Into::into).map_err(unavailable)
}

pub(super) fn decode<T: DeserializeOwned>(response: Response) -> Result<T, WireError> {
    serde_json::from_slice(&answer(response)?).map_err(unavailable)
}

/// The JSON of an answer.
pub(super) fn answer(response: Response) -> Result<Bytes, WireError> {
    match response {
        Response::Answer(json) => Ok(json),
        Response::Error(fault) => Err(fault),
        _ => Err(WireError::unknown(Code::UNAVAILABLE, "the answer does not fit the call")),
    }
}

pub(super) fn unavailable(why: impl ToString) -> WireError {
    WireError::refused(Code::UNAVAILABLE, why.to_string())
}
