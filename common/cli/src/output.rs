//! Stdout: whole answers, and streams of lines.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::task::Poll;

use serde::Serialize;
use tokio::fs::File;
use tokio::io::{AsyncWriteExt, BufWriter};

const BUFFER_BYTES: usize = 64 * 1024;

/// Why stdout took no more.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// The reader has gone, as `head` does. [`exit`](crate::exit) ends quietly on this.
    #[error("stdout is closed")]
    Closed,
    /// Anything else, such as a full disk.
    #[error("cannot write to stdout: {0}")]
    Failed(io::Error),
}

impl From<io::Error> for OutputError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::Closed } else { Self::Failed(error) }
    }
}

/// Writes `text` to stdout as it is. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), OutputError> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref())?;
    Ok(stdout.flush()?)
}

/// Buffered lines on stdout. A slow reader makes the caller wait, but never blocks the runtime.
///
/// Wait for input through [`flush_while_idle`](Self::flush_while_idle), and
/// [`flush`](Self::flush) before the end: dropping loses what is buffered.
#[derive(Debug)]
pub struct Output(BufWriter<File>);

impl Output {
    /// Writes to stdout, past the standard library's line buffer.
    pub fn stdout() -> Result<Self, OutputError> {
        Ok(Self::new(io::stdout().as_fd().try_clone_to_owned()?))
    }

    fn new(target: OwnedFd) -> Self {
        Self(BufWriter::with_capacity(BUFFER_BYTES, File::from_std(target.into())))
    }

    /// Adds `bytes` and a newline. Not cancel safe.
    pub async fn line(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), OutputError> {
        self.0.write_all(bytes.as_ref()).await?;
        Ok(self.0.write_all(b"\n").await?)
    }

    /// Adds `value` as one line of JSON. Not cancel safe.
    pub async fn json(&mut self, value: &impl Serialize) -> Result<(), OutputError> {
        self.line(serde_json::to_vec(value).map_err(io::Error::from)?).await
    }

    /// Returns once the operating system has every line. Cancel safe.
    pub async fn flush(&mut self) -> Result<(), OutputError> {
        Ok(self.0.flush().await?)
    }

    /// Awaits `next`, flushing first unless it is ready at once. A burst thus goes out in large
    /// writes, and a lone line without delay. As cancel safe as `next`.
    pub async fn flush_while_idle<T>(
        &mut self,
        next: impl Future<Output = T>,
    ) -> Result<T, OutputError> {
        let mut next = pin!(next);
        let first = std::future::poll_fn(|cx| Poll::Ready(next.as_mut().poll(cx))).await;
        if let Poll::Ready(value) = first {
            return Ok(value);
        }
        self.flush().await?;
        Ok(next.await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lines;

    #[tokio::test]
    async fn lines_are_held_while_busy_and_written_when_idle() {
        let (reader, writer) = io::pipe().unwrap();
        let mut output = Output::new(writer.into());
        output.line("a").await.unwrap();
        output.flush_while_idle(async {}).await.unwrap();
        assert_eq!(output.0.buffer(), b"a\n");

        output.json(&[1]).await.unwrap();
        let mut lines = Lines::new(reader, 10);
        let read = output.flush_while_idle(lines.next_batch()).await.unwrap();
        assert_eq!(read.unwrap().unwrap(), ["a", "[1]"]);
    }

    #[tokio::test]
    async fn a_closed_pipe_is_told_from_other_faults() {
        let mut output = Output::new(io::pipe().unwrap().1.into());
        output.line("a").await.unwrap();
        assert!(matches!(output.flush().await, Err(OutputError::Closed)));
    }
}
