//! HTTP requests as bytes, and one made as a client that behaves would.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The request of a `line` such as `GET /`, which may go on with headers. HTTP/1.0 is not chunked.
pub(crate) fn request(line: &str, body: impl Into<Bytes>) -> [Bytes; 2] {
    let (body, (line, headers)) = (body.into(), line.split_once('\n').unwrap_or((line, "A: b")));
    let head = format!("{line} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.into(), body]
}

/// The same, of which only `sent` bytes of the body ever come.
pub(crate) fn cut_short([head, body]: [Bytes; 2], sent: usize) -> [Bytes; 2] {
    [head, body.slice(..sent)]
}

/// An HTTP/2 connection with 100 requests for `path`, which never opens its windows.
pub(crate) fn many_streams(path: &str) -> [Bytes; 2] {
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let len = (payload.len() as u32).to_be_bytes();
        [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    let fields = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", path)];
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let (settings, headers) = (frame(4, 0, 0, &[]), fields.map(literal).concat());
    let requests = (0..100).flat_map(|number| frame(1, 5, 2 * number + 1, &headers));
    [[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &settings[..]].concat().into(), requests.collect()]
}

/// JSON of about `bytes` that would take a hundred times as much as a tree, in the list `field`.
pub(crate) fn tiny_objects(field: &str, bytes: usize) -> String {
    format!(r#"{{"{field}":[{}{{}}]}}"#, r#"{"":0},"#.repeat(bytes / 7))
}

/// The body of the answer, which must be a success.
pub(crate) async fn ask(addr: SocketAddr, line: &str, body: impl Into<Bytes>) -> Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(addr).await?, String::new());
    socket.write_all(&request(line, body).concat()).await?;
    socket.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.starts_with("HTTP/1.0 2"), "{}: {body}", head.lines().next().unwrap_or_default());
    Ok(body.into())
}
