//! A TCP connection, with or without TLS, that moves large blocks and lends out what it has read.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use felix_fila_tls::ClientTls;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const READ_BYTES: usize = 256 << 10;

pub(crate) async fn connect(addr: SocketAddr, ca: Option<&Path>) -> Result<(Writer, Reader)> {
    open(TcpStream::connect(addr).await?, ca).await
}

/// Starts TLS on `socket` if there is a `ca` to trust.
pub(super) async fn open(socket: TcpStream, ca: Option<&Path>) -> Result<(Writer, Reader)> {
    socket.set_nodelay(true)?;
    let Some(ca) = ca else {
        let (input, output) = socket.into_split();
        return Ok((Writer::new(output), Reader::new(input)));
    };
    let config = ClientTls { ca: Some(ca.into()), identity: None }.config(None)?;
    let name = socket.peer_addr()?.ip().into();
    // Left to itself, rustls reads 4 KiB and writes 64 KiB at a time.
    let socket = BufReader::with_capacity(READ_BYTES, socket);
    let mut stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    stream.get_mut().1.set_buffer_limit(None);
    let (input, output) = tokio::io::split(stream);
    Ok((Writer::new(output), Reader::new(input)))
}

pub(crate) struct Writer {
    output: Box<dyn AsyncWrite + Send + Unpin>,
    /// What the next flush sends.
    pub(crate) queued: Vec<u8>,
}

impl Writer {
    fn new(output: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        Self { output: Box::new(output), queued: Vec::new() }
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.queued.extend_from_slice(bytes);
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.output.write_all(&self.queued).await?;
        self.queued.clear();
        Ok(self.output.flush().await?)
    }
}

pub(crate) struct Reader {
    input: Box<dyn AsyncRead + Send + Unpin>,
    buffer: Vec<u8>,
    start: usize,
}

impl Reader {
    pub(crate) fn new(input: impl AsyncRead + Send + Unpin + 'static) -> Self {
        Self { input: Box::new(input), buffer: Vec::new(), start: 0 }
    }

    /// What has arrived and is not yet taken.
    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(crate) async fn take(&mut self, len: usize) -> Result<&[u8]> {
        while self.buffer.len() - self.start < len {
            self.fill().await?;
        }
        self.start += len;
        Ok(&self.buffer[self.start - len..self.start])
    }

    /// The next line, without its ending.
    pub(crate) async fn line(&mut self) -> Result<&[u8]> {
        loop {
            if let Some(end) = self.buffer[self.start..].iter().position(|byte| *byte == b'\n') {
                self.start += end + 1;
                return Ok(self.buffer[self.start - end - 1..self.start].trim_ascii_end());
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.reserve(READ_BYTES);
        ensure!(self.input.read_buf(&mut self.buffer).await? > 0, "the server hung up");
        Ok(())
    }
}

/// A length or a count, in ASCII digits.
pub(super) fn decimal(digits: &[u8]) -> Option<usize> {
    let add = |sum: usize, digit: &u8| Some(sum * 10 + char::from(*digit).to_digit(10)? as usize);
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
