//! How frames are handed to QUIC.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use quinn::{SendStream, WriteError};

/// Up to this size, copying a frame costs less than a write of its own.
const COPY_BYTES: usize = 2048;

/// Turns frames into writes of at most `limit` bytes: small ones are joined, large ones cut.
pub(super) struct Chunker {
    pub(super) limit: usize,
    joined: BytesMut,
    ready: VecDeque<Bytes>,
}

impl Chunker {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, joined: BytesMut::new(), ready: VecDeque::new() }
    }

    pub(super) fn push(&mut self, frame: Bytes) {
        let is_small = frame.len() <= self.limit.min(COPY_BYTES);
        if !is_small || self.joined.len() + frame.len() > self.limit {
            self.close();
        }
        if is_small { self.joined.extend_from_slice(&frame) } else { self.ready.push_back(frame) }
    }

    fn close(&mut self) {
        if !self.joined.is_empty() {
            self.ready.push_back(std::mem::take(&mut self.joined).freeze());
        }
    }

    fn pop(&mut self) -> Option<Bytes> {
        let front = self.ready.front_mut()?;
        if front.len() > self.limit {
            Some(front.split_to(self.limit))
        } else {
            self.ready.pop_front()
        }
    }

    /// Writes the chunks that are complete, or `all`.
    pub(super) async fn write(
        &mut self,
        send: &mut SendStream,
        all: bool,
    ) -> Result<(), WriteError> {
        if all {
            self.close();
        }
        while let Some(chunk) = self.pop() {
            send.write_chunk(chunk).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_frames_are_joined_and_large_ones_cut_in_order() {
        let mut chunker = Chunker::new(4);
        ["a", "bc", "de", "fghijklmn", "o"]
            .into_iter()
            .for_each(|frame| chunker.push(frame.into()));
        chunker.close();
        let chunks: Vec<_> = std::iter::from_fn(|| chunker.pop()).collect();
        assert_eq!(chunks, ["abc", "de", "fghi", "jklm", "n", "o"]);
    }
}
