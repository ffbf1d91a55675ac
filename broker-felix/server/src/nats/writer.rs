//! Writing to a client, as fast as it reads. So a slow one fills its queues like any other subscriber.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use felix_fila_admission::{SMALL, STALL};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::Parts;
use super::encoder::Output;
use super::end::End;
use super::outbox::Outbox;
use crate::limits::NATS_WRITE_TIMEOUT;

/// How often a connection with nothing to write lets go of a large buffer, and looks at its gaps.
const TICK: Duration = Duration::from_millis(250);

/// Writes until `outbox` has ended.
pub(super) async fn run(
    parts: &Parts,
    outbox: &Outbox,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), End> {
    let (mut out, mut timer) = (Output::default(), Box::pin(sleep(TICK)));
    loop {
        let filled = poll_fn(|cx| {
            loop {
                let filled = outbox.poll_fill(cx, &mut out);
                if filled.is_ready() {
                    return filled;
                }
                if timer.is_elapsed() {
                    if out.tail.capacity() > SMALL {
                        out.tail = Default::default();
                    }
                    timer.as_mut().reset(Instant::now() + TICK);
                }
                let is_needed = out.tail.capacity() > SMALL || outbox.has_gaps();
                if !is_needed || timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
        });
        if !filled.await? {
            return Ok(());
        }
        parts.meters.writes.fetch_add(1, Relaxed);
        parts.meters.bytes_out.fetch_add(out.len() as u64, Relaxed);
        let holds_frames = !out.chunks.is_empty();
        for mut bytes in out.chunks.iter().map(|chunk| &chunk[..]).chain([&out.tail[..]]) {
            while !bytes.is_empty() {
                let written = patiently(parts, holds_frames, to.write(bytes)).await?;
                bytes = bytes.get(written..).filter(|_| written > 0).ok_or(End::Broken)?;
            }
        }
        patiently(parts, holds_frames, to.flush()).await?;
        out.tail.clear();
        out.chunks.clear();
        out.frames.clear();
    }
}

/// A client that takes nothing is cut off in the end, and soon if it `holds_frames` whose memory is needed.
async fn patiently<T>(
    parts: &Parts,
    holds_frames: bool,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, End> {
    let mut step = std::pin::pin!(step);
    for _ in 0..NATS_WRITE_TIMEOUT.as_secs() / STALL.as_secs() {
        match timeout(STALL, &mut step).await {
            Ok(done) => return Ok(done?),
            Err(_) if holds_frames && parts.operations.subscribe.is_overrun() => break,
            Err(_) => {}
        }
    }
    Err(End::Stalled)
}
