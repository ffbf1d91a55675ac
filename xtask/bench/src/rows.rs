//! What is measured, and against whom.

use crate::flow::Workload;
use crate::systems::System;

/// One line of the results.
#[derive(Debug)]
pub(crate) struct Row {
    /// What `--only` calls it.
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) workload: Workload,
    pub(crate) ours: System,
    /// The ratio is to the fastest of these.
    pub(crate) peers: &'static [System],
}

pub(crate) const ROWS: &[Row] = &[
    fanout("fanout-64", 64),
    fanout("fanout-1k", 1024),
    fanout("fanout-16k", 16 * 1024),
    Row {
        name: "queue",
        unit: "messages/s",
        workload: Workload { size: 1024, receivers: 1, window: 256, batch: 1 },
        ours: System::Fila,
        peers: &[System::ValkeyStreams],
    },
];

const fn fanout(name: &'static str, size: usize) -> Row {
    // Core NATS has no flow control, and cuts off a subscriber that falls behind. The window is
    // what makes it lossless, and every system gets the same one.
    let window = at_most(16 * 1024, (8 << 20) / size);
    let batch = at_most(256, (256 << 10) / size);
    Row {
        name,
        unit: "deliveries/s",
        workload: Workload { size, receivers: 10, window, batch },
        ours: System::Felix,
        peers: &[System::Nats],
    }
}

const fn at_most(limit: usize, count: usize) -> u64 {
    (if count < limit { count } else { limit }) as u64
}
