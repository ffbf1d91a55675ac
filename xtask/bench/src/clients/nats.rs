//! The NATS client protocol.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

use super::socket::{decimal, open};
use super::{Reader, Writer};

/// Connects, and returns once the server has taken a subscription to `subject`, if there is one.
pub(crate) async fn connect(
    addr: SocketAddr,
    ca: Option<&Path>,
    subject: Option<&str>,
) -> Result<(Writer, Reader)> {
    // The server speaks first, in the clear, and then waits.
    let mut socket = BufReader::new(TcpStream::connect(addr).await?);
    socket.read_line(&mut String::new()).await?;
    let (mut requests, mut replies) = open(socket.into_inner(), ca).await?;
    let subscription = subject.map(|subject| format!("SUB {subject} 1\r\n")).unwrap_or_default();
    requests.put(format!("CONNECT {{\"verbose\":false}}\r\n{subscription}PING\r\n").as_bytes());
    requests.flush().await?;
    let line = replies.line().await?;
    ensure!(line == b"PONG", "NATS answered {}", line.escape_ascii());
    Ok((requests, replies))
}

/// The next message. `reply` gets the subject to answer it on, if it has one.
pub(crate) async fn message(from: &mut Reader, reply: impl FnOnce(&[u8])) -> Result<&[u8]> {
    let len = loop {
        let line = from.line().await?;
        if let Some(fields) = line.strip_prefix(b"MSG ") {
            // The subject, the subscription, perhaps a subject to reply to, and the length.
            let mut fields = fields.rsplit(|byte| *byte == b' ');
            let len = fields.next().and_then(decimal).context("NATS sent no length")?;
            fields.next().filter(|field| *field != b"1").map(reply);
            break len;
        }
        // A run is over long before unanswered pings matter.
        if line != b"PING" && !line.starts_with(b"INFO") {
            bail!("NATS sent {}", line.escape_ascii());
        }
    };
    Ok(&from.take(len + 2).await?[..len])
}

/// Whether another message has begun to arrive. If not, it is time to send what the last ones led to.
pub(crate) fn has_message(from: &Reader) -> bool {
    from.unread().starts_with(b"MSG ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_are_read_by_length_and_an_error_is_passed_on() {
        let sent = b"PING\r\nMSG a 1 2\r\n\r\n\r\nMSG a 1 b.c 1\r\nx\r\n-ERR 'Slow'\r\n";
        let (from, mut replies) = (&mut Reader::new(&sent[..]), Vec::new());
        for payload in [&b"\r\n"[..], b"x"] {
            assert_eq!(message(from, |to| replies.push(to.to_vec())).await.unwrap(), payload);
        }
        assert_eq!(replies, [b"b.c"]);
        assert!(message(from, |_| ()).await.unwrap_err().to_string().contains("Slow"));
    }

    #[tokio::test]
    async fn a_ping_behind_the_last_message_holds_back_no_answer() {
        let from = &mut Reader::new(&b"MSG a 1 1\r\nx\r\nMSG a 1 1\r\ny\r\nPING\r\n"[..]);
        for more in [true, false] {
            message(from, |_| ()).await.unwrap();
            assert_eq!(has_message(from), more);
        }
    }
}
