//! Stdin as lines of bytes, handed over as they arrive.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 * 1024;

/// Why the input ended early. Every line before the fault has been handed over.
#[derive(Debug, thiserror::Error)]
pub enum LinesError {
    /// A line is over the limit.
    #[error("line {line} of the input is longer than the limit of {limit} bytes")]
    TooLong {
        /// Its number, from 1.
        line: u64,
        /// The limit.
        limit: usize,
    },
    /// Reading failed.
    #[error("cannot read the input: {0}")]
    Io(#[from] io::Error),
}

/// Lines read ahead by a thread of their own, a bounded number of batches at a time.
///
/// A line is every byte up to `\n` or the end of the input. It may be empty and need not be UTF-8,
/// and a `\r` stays in it, so printing the lines again gives back the input.
#[derive(Debug)]
pub struct Lines(mpsc::Receiver<Result<Vec<Bytes>, LinesError>>);

impl Lines {
    /// Reads stdin. A line may have up to `limit` bytes.
    pub fn stdin(limit: usize) -> Self {
        Self::new(io::stdin(), limit)
    }

    /// Reads `input`. A line may have up to `limit` bytes.
    pub fn new(input: impl Read + Send + 'static, limit: usize) -> Self {
        let (sender, receiver) = mpsc::channel(2);
        // Not the runtime's blocking pool: a read of a terminal cannot be cancelled.
        std::thread::spawn(move || {
            if let Err(error) = read(input, limit, |batch| sender.blocking_send(Ok(batch)).is_ok())
            {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Self(receiver)
    }

    /// The lines that one read completed, at least one; `None` at the end. Cancel safe.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Bytes>>, LinesError> {
        self.0.recv().await.transpose()
    }
}

fn read(
    input: impl Read,
    limit: usize,
    send: impl Fn(Vec<Bytes>) -> bool,
) -> Result<(), LinesError> {
    let mut input = BufReader::with_capacity(READ_BYTES, input);
    let mut unfinished = BytesMut::new();
    let mut line = 1;
    loop {
        let chunk = match input.fill_buf() {
            Ok([]) => break,
            Ok(chunk) => chunk,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error.into()),
        };
        unfinished.reserve(chunk.len());
        let mut batch = Vec::new();
        let fits = chunk.split_inclusive(|&byte| byte == b'\n').all(|piece| {
            let whole = piece.strip_suffix(b"\n");
            unfinished.extend_from_slice(whole.unwrap_or(piece));
            let fits = unfinished.len() <= limit;
            if fits && whole.is_some() {
                batch.push(unfinished.split().freeze());
            }
            fits
        });
        let consumed = chunk.len();
        input.consume(consumed);
        line += batch.len() as u64;
        if !batch.is_empty() && !send(batch) {
            return Ok(());
        }
        if !fits {
            return Err(LinesError::TooLong { line, limit });
        }
    }
    if !unfinished.is_empty() {
        send(vec![unfinished.freeze()]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn lines_come_as_they_arrive_with_their_bytes_unchanged() {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut lines = Lines::new(reader, 4);
        writer.write_all(b"a\r\n\n\xff\nla").unwrap();
        assert_eq!(lines.next_batch().await.unwrap().unwrap(), [&b"a\r"[..], b"", b"\xff"]);
        writer.write_all(b"st").unwrap();
        drop(writer);
        assert_eq!(lines.next_batch().await.unwrap().unwrap(), ["last"]);
        assert_eq!(lines.next_batch().await.unwrap(), None);
    }

    #[tokio::test]
    async fn an_endless_line_is_refused_after_the_lines_before_it() {
        let mut lines = Lines::new(b"ok\n".chain(io::repeat(b'x')), 200_000);
        assert_eq!(lines.next_batch().await.unwrap().unwrap(), ["ok"]);
        assert_eq!(
            lines.next_batch().await.unwrap_err().to_string(),
            "line 2 of the input is longer than the limit of 200000 bytes"
        );
    }
}
