//! The hub through its public interface.

mod hub;
mod model;
mod simulation;

use felix_core::Limits;
use felix_fila_wire::felix::Policy;

/// Limits that are out of the way.
fn roomy() -> Limits {
    Limits {
        batch_events: 4,
        batch_bytes: 1 << 20,
        pass_events: 4,
        queue_batches: 1 << 20,
        queue_bytes: 1 << 30,
        queue_policy: Policy::DropNew,
        lane_batches: 1 << 20,
        lane_policy: Policy::DropNew,
        subscriber_total_bytes: 1 << 30,
        replay_events: 10,
        replay_bytes: 1 << 30,
        replay_total_bytes: 1 << 30,
        max_streams: 1 << 20,
        max_idle_streams: 0,
        idle_ms: 10,
    }
}
