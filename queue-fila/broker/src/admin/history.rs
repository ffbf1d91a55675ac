//! The last hour of one queue, or of all.

use std::collections::BTreeMap;

use felix_fila_wire::fila::admin::{Call, Reading};
use futures_util::future::join_all;

use super::{Admin, relay};
use crate::queue::add_readings;

impl Admin {
    /// The sum of what each node that answers has of the queues that it leads.
    pub(super) async fn history_of_all(&self) -> Vec<Reading> {
        let (mut sums, peers) = (BTreeMap::new(), self.definitions.meta.mesh.peers());
        add_readings(&mut sums, self.history_here(None));
        let call = Call::History { queue: None };
        for json in
            join_all(peers.iter().map(|peer| relay(peer, &call))).await.into_iter().flatten()
        {
            add_readings(&mut sums, serde_json::from_slice::<Vec<_>>(&json).unwrap_or_default());
        }
        sums.into_values().collect()
    }

    /// That of one queue that this node leads, or the sum of all those.
    pub(super) fn history_here(&self, name: Option<&str>) -> Vec<Reading> {
        let queues = match name {
            Some(name) => self.catalog.queue(name).into_iter().map(|(queue, _)| queue).collect(),
            None => self.catalog.all_kept(),
        };
        let (mut sums, now) = (BTreeMap::new(), self.definitions.meta.clock.now().wall);
        for queue in queues.iter().filter(|queue| queue.group.led_term().is_some()) {
            add_readings(&mut sums, queue.history.lock().readings(now));
        }
        sums.into_values().collect()
    }
}
