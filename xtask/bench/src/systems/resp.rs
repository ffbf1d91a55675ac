//! A minimal pipelining client for Valkey's protocol, RESP2, so that no library slows the peer.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// The two halves work apart, so requests never wait for replies.
pub(super) async fn connect(addr: SocketAddr) -> Result<(Requests, Replies<OwnedReadHalf>)> {
    let socket = TcpStream::connect(addr).await?;
    socket.set_nodelay(true)?;
    let (reader, socket) = socket.into_split();
    Ok((Requests { socket, queued: Vec::new() }, Replies::new(reader)))
}

pub(super) struct Requests {
    socket: OwnedWriteHalf,
    queued: Vec<u8>,
}

impl Requests {
    pub(super) fn queue(&mut self, words: &[&[u8]]) {
        let _ = write!(self.queued, "*{}\r\n", words.len());
        for word in words {
            let _ = write!(self.queued, "${}\r\n", word.len());
            self.queued.extend_from_slice(word);
            self.queued.extend_from_slice(b"\r\n");
        }
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.queued).await?;
        self.queued.clear();
        Ok(())
    }

    /// Sends a command whose words hold no spaces.
    pub(super) async fn send(&mut self, command: &str) -> Result<()> {
        self.queue(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        self.flush().await
    }
}

/// Reads replies whose shape the caller knows. Any other reply is an error.
pub(super) struct Replies<R> {
    reader: BufReader<R>,
    item: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Replies<R> {
    fn new(reader: R) -> Self {
        Self { reader: BufReader::with_capacity(256 * 1024, reader), item: Vec::new() }
    }

    pub(super) async fn ok(&mut self) -> Result<()> {
        self.line(b'+').await.map(drop)
    }

    pub(super) async fn integer(&mut self) -> Result<u64> {
        Ok(self.line(b':').await?.parse()?)
    }

    /// The length of the array whose items follow.
    pub(super) async fn array(&mut self) -> Result<usize> {
        Ok(self.line(b'*').await?.parse()?)
    }

    pub(super) async fn bytes(&mut self) -> Result<&[u8]> {
        let len: usize = self.line(b'$').await?.parse()?;
        self.item.resize(len + 2, 0);
        self.reader.read_exact(&mut self.item).await?;
        Ok(&self.item[..len])
    }

    async fn line(&mut self, kind: u8) -> Result<&str> {
        self.item.clear();
        ensure!(self.reader.read_until(b'\n', &mut self.item).await? > 0, "Valkey hung up");
        let line = str::from_utf8(self.item.trim_ascii_end()).context("not a RESP line")?;
        match line.strip_prefix(char::from(kind)) {
            Some(rest) => Ok(rest),
            None => bail!("Valkey answered {line}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replies_are_read_by_length_and_an_error_is_passed_on() {
        let mut replies = Replies::new(&b"*2\r\n$3\r\na\r\n\r\n:7\r\n-ERR no\r\n"[..]);
        assert_eq!(replies.array().await.unwrap(), 2);
        assert_eq!(replies.bytes().await.unwrap(), b"a\r\n");
        assert_eq!(replies.integer().await.unwrap(), 7);
        assert_eq!(replies.ok().await.unwrap_err().to_string(), "Valkey answered -ERR no");
    }
}
