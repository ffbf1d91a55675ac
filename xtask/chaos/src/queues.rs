//! The queues of the workload, their throttles, and the topic that feeds two of them.

use std::time::Duration;

use felix_fila::fila::{QueueSettings, Selector, Throttle};

use crate::history::{Event, Millis};

/// Its fairness keys are its ordering groups.
pub(crate) const ORDERED: &str = "ordered";
/// Nothing consumes it until the faults are over, so its messages go through every one of them.
pub(crate) const BACKLOG: &str = "backlog";
/// Its dead letters are sent back to it.
pub(crate) const REDRIVEN: &str = "redriven";
/// Its messages expire at once, and move on to [`MOVED`], which is another Raft group.
pub(crate) const MOVING: &str = "moving";
pub(crate) const MOVED: &str = "moved";
pub(crate) const TOPIC: &str = "orders";
/// The queues that are bound to it, each with the pattern of the streams that it takes, if not all.
pub(crate) const BINDINGS: [(&str, Option<&str>); 2] =
    [("bound-all", None), ("bound-eu", Some("orders.eu.*"))];
pub(crate) const LEASE: Duration = Duration::from_secs(4);

pub(crate) struct Queue {
    pub(crate) name: &'static str,
    /// Messages in a tenth of a second. Throttled queues get more than they may deliver.
    pub(crate) burst: u64,
    /// How many fairness keys each client uses.
    pub(crate) keys: usize,
}

pub(crate) static QUEUES: [Queue; 11] = [
    Queue { name: "jobs", burst: 10, keys: 5 },
    Queue { name: REDRIVEN, burst: 6, keys: 5 },
    Queue { name: ORDERED, burst: 5, keys: 8 },
    Queue { name: BACKLOG, burst: 4, keys: 5 },
    Queue { name: "short-a", burst: 2, keys: 1 },
    Queue { name: "short-b", burst: 2, keys: 1 },
    Queue { name: "long", burst: 2, keys: 1 },
    Queue { name: MOVED, burst: 0, keys: 0 },
    Queue { name: MOVING, burst: 1, keys: 5 },
    Queue { name: BINDINGS[0].0, burst: 0, keys: 0 },
    Queue { name: BINDINGS[1].0, burst: 0, keys: 0 },
];

pub(crate) struct Limit {
    pub(crate) queues: &'static [&'static str],
    by_key: bool,
    count: u32,
    window: Millis,
}

/// A new grantor waits a short window out, and reads the grants of a long one from the log.
pub(crate) const THROTTLES: [Limit; 2] = [
    Limit { queues: &["short-a", "short-b"], by_key: false, count: 12, window: 500 },
    Limit { queues: &["long"], by_key: true, count: 30, window: 11_000 },
];

impl Queue {
    pub(crate) fn settings(&self) -> QueueSettings {
        let settings = QueueSettings::new().visibility_timeout(LEASE).max_attempts(2);
        let mut settings = settings.backoff(Duration::from_millis(100));
        settings.order_by = (self.name == ORDERED).then_some(Selector::Key);
        if self.name == MOVING {
            settings = settings.ttl(Duration::from_millis(1)).dead_letter_queue(MOVED);
        }
        let limit = THROTTLES.iter().find(|limit| limit.queues.contains(&self.name));
        settings.throttles = limit.map(|limit| vec![limit.throttle()]);
        settings
    }
}

impl Limit {
    fn throttle(&self) -> Throttle {
        let throttle =
            Throttle::named(self.queues[0]).limit(self.count, Duration::from_millis(self.window));
        if self.by_key { throttle.by(Selector::Key) } else { throttle }
    }

    pub(crate) fn lifted(&self, until: Millis) -> Event {
        let queues = self.queues.iter().map(|queue| queue.to_string()).collect();
        let (by_key, count, window) = (self.by_key, self.count as usize, self.window);
        Event::Throttle { queues, by_key, count, window, until }
    }
}
