//! What one transfer holds of a pool of buffers, and the pace that it must keep.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::Buffers;
use crate::buffers::Claim;

/// A transfer up to this size needs no room. The limits on connections bound those.
pub const SMALL: usize = 16 << 10;
/// How long a transfer may take over each [`PROGRESS`] bytes while another waits for room.
pub const STALL: Duration = Duration::from_secs(2);
/// The bytes that count as progress.
pub const PROGRESS: usize = 32 << 10;
/// How often a stalled transfer looks whether another is waiting.
const RECHECK: Duration = Duration::from_millis(200);
/// How far ahead of what has arrived a transfer is charged.
const STEP: usize = 64 << 10;
/// The first size of the buffer that a transfer arrives in. It then doubles.
const FIRST_BUFFER: usize = 512 << 10;

/// Bytes taken from [`Buffers`], given back on drop.
#[derive(Debug)]
#[must_use = "dropping a room gives its bytes back"]
pub struct Room {
    buffers: Buffers,
    client: IpAddr,
    bytes: usize,
    /// Rooms in other pools, which last as long.
    kept: Vec<Room>,
    /// Since when it has been waiting for progress, and the bytes that have moved since.
    progress: (Option<Instant>, usize),
}

/// A transfer that was given up for its lack of progress.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("less than {} KiB of it moved in {} s", PROGRESS >> 10, .0.as_secs())]
pub struct Stalled(Duration);

impl Buffers {
    /// Room, empty so far, for a transfer of the client at `ip`.
    pub fn room(&self, ip: IpAddr) -> Room {
        let client = crate::client_of(ip);
        Room { buffers: self.clone(), client, bytes: 0, kept: Vec::new(), progress: (None, 0) }
    }
}

impl Room {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.kept.is_empty()
    }

    /// Moves all that it holds into a room of its own.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.buffers.room(self.client))
    }

    /// Holds on to `other` too.
    pub fn keep(&mut self, other: Self) {
        self.kept.extend((!other.is_empty()).then_some(other));
    }

    /// Makes it hold `bytes` in all, if there is room now.
    pub fn try_reserve(&mut self, bytes: usize) -> bool {
        self.claim(bytes, bytes).is_none_or(|claim| {
            let is_granted = self.buffers.try_take(claim);
            self.bytes += if is_granted { claim.bytes } else { 0 };
            is_granted
        })
    }

    /// Waits until it holds `bytes` in all. Cancel safe.
    pub async fn reserve(&mut self, bytes: usize) {
        self.reserve_part(bytes, bytes).await;
    }

    /// Waits until it holds the `arrived` bytes of a transfer of at most `total`. Cancel safe.
    pub async fn reserve_part(&mut self, arrived: usize, total: usize) {
        let ahead = if arrived > SMALL { arrived.next_multiple_of(STEP).min(total) } else { 0 };
        let Some(claim) = self.claim(ahead, total) else { return };
        if !self.buffers.try_take(claim) {
            self.buffers.take(claim).await;
            // The wait was not its client's fault.
            self.progress.0 = None;
        }
        self.bytes += claim.bytes;
    }

    /// Adds `part` to the `buffer` of a transfer of at most `total` bytes, once there is room.
    pub async fn append(&mut self, buffer: &mut Vec<u8>, part: &[u8], total: usize) {
        let arrived = buffer.len() + part.len();
        self.reserve_part(arrived, total).await;
        if buffer.capacity() < arrived {
            let size = (2 * arrived).max(FIRST_BUFFER).min(total).max(arrived);
            buffer.reserve_exact(size - buffer.len());
        }
        buffer.extend_from_slice(part);
        self.moved(part.len());
    }

    /// Makes it hold `bytes` whether or not there is room, since they are in memory already.
    pub fn resize(&mut self, bytes: usize) {
        let bytes = if bytes > SMALL { bytes } else { 0 };
        let (client, before) = (self.client, std::mem::replace(&mut self.bytes, bytes));
        if bytes > before {
            self.buffers.try_take(Claim { client, bytes: bytes - before, free: 0 });
        } else if bytes < before {
            self.buffers.release(client, before - bytes);
        }
    }

    /// Notes that the client has sent or taken `bytes`.
    pub fn moved(&mut self, bytes: usize) {
        self.progress.1 += bytes;
        if self.progress.1 >= PROGRESS {
            self.progress = (None, 0);
        }
    }

    /// Runs a `step` that waits for the client. The transfer may go without progress for
    /// `patience`, or for [`STALL`] if it holds room that another is waiting for.
    pub async fn pace<T>(
        &mut self,
        patience: Duration,
        step: impl Future<Output = T>,
    ) -> Result<T, Stalled> {
        let (since, mut step) = (*self.progress.0.get_or_insert_with(Instant::now), pin!(step));
        let mut check = since + if self.is_empty() { patience } else { STALL.min(patience) };
        loop {
            if let Ok(done) = timeout_at(check, &mut step).await {
                return Ok(done);
            }
            if since.elapsed() >= patience || self.is_wanted() {
                return Err(Stalled(since.elapsed()));
            }
            check = Instant::now() + RECHECK;
        }
    }

    /// Whether it holds room in a pool that another transfer is waiting for.
    pub fn is_wanted(&self) -> bool {
        (self.bytes > 0 && self.buffers.is_contended()) || self.kept.iter().any(Self::is_wanted)
    }

    /// What it takes to hold `bytes` of `total`, unless it does. A transfer counts for half the
    /// pool at most, so that any fits by itself.
    fn claim(&self, bytes: usize, total: usize) -> Option<Claim> {
        let limit = self.buffers.limit();
        let more = bytes.min(limit / 2).saturating_sub(self.bytes);
        let total = total.min(limit / 2);
        (bytes > SMALL && more > 0).then(|| Claim {
            client: self.client,
            bytes: more,
            free: total - self.bytes + total.min(limit / 8),
        })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.resize(0);
    }
}
