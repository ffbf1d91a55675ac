//! A subscriber's whole path for the simulation: its writer, the network and its client.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;
use felix_core::{Hub, Item, Subscriber, WriteLimits};
use felix_fila_backlog::{Backlog, Limits};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::{Events, Gap};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::{Policy, Position};

/// A task that runs only after it was woken, so that a lost wake-up stops the simulation.
#[derive(Default)]
pub(crate) struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(false, Relaxed);
    }
}

impl Task {
    /// Polls, unless it is asleep, and tells whether that was ready.
    pub(crate) fn run<T>(self: &Arc<Self>, poll: impl FnOnce(&mut Context) -> Poll<T>) -> bool {
        if self.0.swap(true, Relaxed) {
            return false;
        }
        let ready = poll(&mut Context::from_waker(&Waker::from(self.clone()))).is_ready();
        self.0.fetch_and(!ready, Relaxed);
        ready
    }
}

pub(crate) struct Reader {
    pub(crate) subscriber: Arc<Subscriber>,
    writer: Arc<Task>,
    network: VecDeque<Item<Events>>,
    queue: Backlog<Events>,
    policy: Option<Policy>,
    window: u64,
    position: Position,
    /// The number that each stream's next event or gap must start at.
    pub(crate) next: HashMap<String, u64>,
    pub(crate) missed: u64,
}

impl Reader {
    pub(crate) fn new(hub: &Hub, pattern: &str, policy: Option<Policy>, rng: &mut Rng) -> Self {
        let pattern = Pattern::parse(pattern).unwrap();
        let (subscriber, start) = hub.subscribe(pattern, Origin::Latest).unwrap();
        let window = rng.u64(1..2000);
        subscriber.grant(window);
        let limits =
            Limits { batches: rng.usize(1..6), bytes: 4096, batch_events: 4, batch_bytes: 512 };
        Self {
            subscriber,
            writer: Arc::default(),
            network: VecDeque::new(),
            queue: Backlog::new(limits),
            policy,
            window,
            position: start.position,
            next: hub.stats(99).streams.into_iter().map(|s| (s.name, s.events + 1)).collect(),
            missed: 0,
        }
    }

    /// The lane makes one write.
    pub(crate) fn write(&mut self, limits: WriteLimits) -> bool {
        if !self.writer.run(|cx| self.subscriber.poll_waiting(cx, |_| true)) {
            return false;
        }
        let mut items = Vec::new();
        self.subscriber.take(limits, &mut items);
        self.network.extend(items.into_iter().map(|item| match item {
            Item::Events(frame) => Item::Events(frame.events().clone()),
            Item::Gap(gap) => Item::Gap(gap),
        }));
        let unpaid = self.network.iter().filter_map(|item| match item {
            Item::Events(events) => Some(events.records.cost()),
            Item::Gap(_) => None,
        });
        assert!(unpaid.rev().skip(1).sum::<u64>() < self.window, "sent without credit");
        true
    }

    /// The client takes one frame off the network.
    pub(crate) fn arrive(&mut self) -> bool {
        match self.network.pop_front() {
            None => return false,
            Some(Item::Gap(gap)) => {
                if let Gap::Counted { count, .. } = gap {
                    self.position.seq += count;
                }
                self.queue.push_gap(gap);
            }
            Some(Item::Events(events)) => {
                let policy = self.policy.unwrap_or(events.policy);
                if policy == Policy::Block && !self.queue.fits(&events, policy) {
                    self.network.push_front(Item::Events(events));
                    return false;
                }
                self.position.seq += events.records.count() as u64;
                self.subscriber.grant(events.records.cost());
                self.queue.offer(events, policy);
            }
        }
        true
    }

    /// The application reads one item. `log` has the payload of every event, by stream and number.
    pub(crate) fn read(&mut self, log: &HashMap<String, Vec<bytes::Bytes>>) -> bool {
        let (stream, first, count) = match self.queue.pop() {
            None => return false,
            Some(Item::Gap(Gap::Unknown)) => panic!("a gap could have been counted, and was not"),
            Some(Item::Gap(Gap::Counted { stream, first, count })) => {
                self.missed += count;
                (stream, first.seq, count)
            }
            Some(Item::Events(Events { stream, first, mut records, .. })) => {
                let payloads: Vec<_> = std::iter::from_fn(|| Some(records.pop()?.1)).collect();
                let published = &log[&*stream][first.seq as usize - 1..][..payloads.len()];
                assert_eq!(payloads, published, "events of {stream} changed");
                (stream, first.seq, payloads.len() as u64)
            }
        };
        assert!(count > 0 && self.subscriber.pattern().matches(&stream));
        let next = self.next.entry(stream.to_string()).or_insert(1);
        assert_eq!(first, *next, "{stream} is out of order, or lost events in silence");
        *next += count;
        true
    }

    /// The connection is lost with what was on it, and the client resumes.
    pub(crate) fn reconnect(&mut self, hub: &Hub) {
        hub.unsubscribe(&self.subscriber);
        self.network.clear();
        let pattern = self.subscriber.pattern().clone();
        let (subscriber, start) = hub.subscribe(pattern, Origin::Position(self.position)).unwrap();
        assert_eq!((start.position, start.after_gap), (self.position, false));
        subscriber.grant(self.window);
        (self.subscriber, self.writer) = (subscriber, Arc::default());
    }
}
