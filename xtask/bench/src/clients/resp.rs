//! Valkey's protocol, RESP2.

use std::io::Write;

use anyhow::{Result, anyhow};

use super::socket::decimal;
use super::{Reader, Writer};

/// Queues a command.
pub(crate) fn put(out: &mut Vec<u8>, words: &[&[u8]]) {
    let _ = write!(out, "*{}\r\n", words.len());
    for word in words {
        let _ = write!(out, "${}\r\n", word.len());
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

/// A command whose words hold no spaces.
pub(crate) fn command(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, &text.split(' ').map(str::as_bytes).collect::<Vec<_>>());
    out
}

/// A command up to its last word, which has `len` bytes and is for the caller to add and end.
pub(crate) fn opening(text: &str, len: usize) -> Vec<u8> {
    let mut out = command(&format!("{text} {}", "-".repeat(len)));
    out.truncate(out.len() - len - 2);
    out
}

pub(crate) async fn send(requests: &mut Writer, text: &str) -> Result<()> {
    requests.put(&command(text));
    requests.flush().await
}

pub(crate) async fn ok(replies: &mut Reader) -> Result<()> {
    let line = replies.line().await?;
    (line == b"+OK").then_some(()).ok_or_else(|| unexpected(line))
}

pub(crate) async fn integer(replies: &mut Reader) -> Result<usize> {
    number(replies.line().await?, b':')
}

/// The length of the array whose items follow.
pub(crate) async fn array(replies: &mut Reader) -> Result<usize> {
    number(replies.line().await?, b'*')
}

pub(crate) async fn bytes(replies: &mut Reader) -> Result<&[u8]> {
    let len = number(replies.line().await?, b'$')?;
    Ok(&replies.take(len + 2).await?[..len])
}

fn number(line: &[u8], kind: u8) -> Result<usize> {
    line.strip_prefix(&[kind]).and_then(decimal).ok_or_else(|| unexpected(line))
}

fn unexpected(line: &[u8]) -> anyhow::Error {
    anyhow!("Valkey answered {}", line.escape_ascii())
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn replies_are_read_by_length_and_an_error_is_passed_on() {
        let replies = &mut Reader::new(b"*2\r\n$3\r\na\r".chain(&b"\n\r\n:7\r\n-ERR no\r\n"[..]));
        assert_eq!(array(replies).await.unwrap(), 2);
        assert_eq!(bytes(replies).await.unwrap(), b"a\r\n");
        assert_eq!(integer(replies).await.unwrap(), 7);
        assert_eq!(ok(replies).await.unwrap_err().to_string(), "Valkey answered -ERR no");
        assert_eq!(opening("GET", 3), b"*2\r\n$3\r\nGET\r\n$3\r\n");
    }
}
