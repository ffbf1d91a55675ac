//! The hub and the lease through their public interfaces.

mod hub;
mod lease;
mod model;
mod pacing;
mod simulation;

use felix_core::Limits;
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::control::Pacing;

/// How many seeds a simulation runs. `FELIX_TEST_SEEDS` asks for more.
fn seeds() -> u64 {
    std::env::var("FELIX_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap())
}

/// Limits that are out of the way.
fn roomy() -> Limits {
    Limits {
        batch_events: 4,
        batch_bytes: 1 << 20,
        pass_events: 4,
        queue_batches: 1 << 20,
        queue_bytes: 1 << 30,
        queue_policy: Policy::DropNew,
        pacing: Pacing::default(),
        lane_batches: 1 << 20,
        lane_policy: Policy::DropNew,
        subscriber_total_bytes: 1 << 30,
        replay_events: 10,
        replay_bytes: 1 << 30,
        replay_total_bytes: 1 << 30,
        resume_bytes: 1 << 30,
        max_streams: 1 << 20,
        max_idle_streams: 0,
        idle_ms: 10,
    }
}
