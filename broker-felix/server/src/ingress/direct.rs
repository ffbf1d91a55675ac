//! A publish that comes alone, with no connection whose workers could take it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use felix_core::{Progress, Stream};
use felix_fila_admission::Permit;
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::publish::Ack;
use felix_fila_wire::felix::records::Records;
use tokio::time::timeout;

use super::worker::Turn;
use super::{pacing, place, spans};
use crate::broker::Broker;
use crate::cluster::Side;
use crate::replies::LATE_COMMIT;

/// Offers `records` to every subscriber, and gives the place of the first. Once they are past
/// pacing, they are published even if this is dropped or times out.
pub(crate) async fn commit(
    broker: &Arc<Broker>,
    stream: Arc<Stream>,
    records: Records,
    budget: Permit,
) -> Result<Option<Position>, RequestError> {
    if pacing::is_paced(broker, &stream) {
        pacing::wait(broker, &stream).await;
        if stream.is_retired() {
            return Err(broker.redirect(stream.name().as_bytes(), Side::Inside));
        }
    }
    broker.meters.bytes_in.fetch_add(records.bytes().len() as u64, Relaxed);
    let start = |tracer| spans::start(tracer, stream.name(), &records, spans::Parents::Unknown);
    let spans = broker.tracer().map_or_else(Vec::new, start);
    let runtime = broker.shards.pick(place(&stream));
    let mut turn = Turn::new(&broker.config);
    let (owner, paced_until) = (broker.clone(), pacing::deadline(broker));
    let fanout = async move {
        let mut progress = Progress { rest: records, ack: Some(Ack::default()), paced_until };
        turn.fan_out(&owner, &stream, &mut progress).await;
        drop((spans, budget));
        progress.ack?.position(0)
    };
    let patience = Duration::from_millis(broker.config.ack_wait_timeout_ms.into());
    match timeout(patience, broker.publishing.spawn_on(fanout, &runtime)).await {
        Ok(done) => done.map_err(|error| RequestError::unknown(Code::Internal, error.to_string())),
        Err(_) => Err(RequestError::unknown(Code::Timeout, LATE_COMMIT)),
    }
}
