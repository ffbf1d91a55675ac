//! Sends a durable subscription's frames to QUIC.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use felix_broker::durable::{DurableSubscription, Output};
use felix_broker::meters::Meters;
use felix_fila_wire::felix::delivery::{put_cursor, put_place_in_topic};

use super::send_stream::{COPY_BYTES, SendStream};

/// `id` is the client's for the subscription.
pub(super) async fn run(
    id: u64,
    mut subscription: Box<DurableSubscription>,
    stream: Arc<SendStream>,
    meters: Arc<Meters>,
) {
    let is_pattern = subscription.control().pattern().stream().is_none();
    let end = loop {
        let outputs = match subscription.next().await {
            Ok(outputs) => outputs,
            Err(why) => break why,
        };
        let chunks = encode(&outputs, is_pattern);
        meters.writes.fetch_add(1, Relaxed);
        meters.bytes_out.fetch_add(chunks.iter().map(|chunk| chunk.len() as u64).sum(), Relaxed);
        let written = subscription.unless_overrun(stream.send(id, chunks)).await;
        if written.unwrap_or_else(|| Err(stream.cut_off())).is_err() {
            break None;
        }
    };
    drop(subscription);
    if let Some(why) = end {
        let _ = stream.end(id, &why).await;
    }
    stream.release().await;
}

/// Large frames are shared as they are, and the rest is copied.
fn encode(outputs: &[Output], is_pattern: bool) -> Vec<Bytes> {
    let (mut chunks, mut copied) = (Vec::new(), BytesMut::new());
    for output in outputs {
        match output {
            Output::Start(start) => start.put(&mut copied),
            Output::Cursor(cursor) => put_cursor(&mut copied, cursor),
            Output::Gap(gap) => gap.put(&mut copied),
            Output::Events(frame) => {
                if is_pattern {
                    put_place_in_topic(&mut copied, frame.place());
                }
                if frame.encoded().len() < COPY_BYTES {
                    copied.extend_from_slice(frame.encoded());
                } else {
                    chunks.extend((!copied.is_empty()).then(|| copied.split().freeze()));
                    chunks.push(frame.encoded().clone());
                }
            }
        }
    }
    chunks.extend((!copied.is_empty()).then(|| copied.freeze()));
    chunks
}
