//! A subscriber's whole path for the simulation: its writer, the network and its client.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use felix_core::{Hub, Item, Step, Subscriber, WriteLimits};
use felix_fila_backlog::{Backlog, Limits};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::{Events, Gap};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::{Policy, Position};
use parking_lot::Mutex;

/// A task that runs only after it was woken, so that a lost wake-up stops the simulation.
#[derive(Default)]
pub(crate) struct Task {
    asleep: AtomicBool,
    timer: Mutex<Option<Duration>>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.asleep.store(false, Relaxed);
    }
}

impl Task {
    /// Polls, unless it is asleep, and tells whether that was ready.
    pub(crate) fn run<T>(self: &Arc<Self>, poll: impl FnOnce(&mut Context) -> Poll<T>) -> bool {
        if self.asleep.swap(true, Relaxed) {
            return false;
        }
        let ready = poll(&mut Context::from_waker(&Waker::from(self.clone()))).is_ready();
        self.asleep.fetch_and(!ready, Relaxed);
        ready
    }

    /// As [`run`](Self::run), for a publisher, which its timer also wakes.
    pub(crate) fn step(
        self: &Arc<Self>,
        now: Duration,
        step: impl FnOnce(&mut Context) -> Step,
    ) -> bool {
        if self.timer.lock().take_if(|until| *until <= now).is_some() {
            self.wake_by_ref();
        }
        self.run(|cx| match step(cx) {
            Step::Ready => Poll::Ready(()),
            Step::Blocked => Poll::Pending,
            Step::Paced(until) => {
                assert!(until > now, "a paced publisher would spin");
                *self.timer.lock() = Some(until);
                Poll::Pending
            }
        })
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
        let limits = Limits::queue(rng.usize(1..6), 4096, 4, 512);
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
    pub(crate) fn write(&mut self, limits: WriteLimits, now: Duration) -> bool {
        if !self.writer.run(|cx| self.subscriber.poll_waiting(cx, |_| true)) {
            return false;
        }
        let mut items = Vec::new();
        self.subscriber.take(limits, &mut items, now);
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
    pub(crate) fn arrive(&mut self, now: Duration) -> bool {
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
                self.subscriber.confirm(events.records.cost(), now);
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

    /// The connection is lost with what was on it, and the client resumes. The broker may notice
    /// the loss only after that.
    pub(crate) fn reconnect(&mut self, hub: &Hub, is_noticed: bool) {
        if is_noticed {
            hub.unsubscribe(&self.subscriber);
        }
        self.network.clear();
        let pattern = self.subscriber.pattern().clone();
        let is_one_stream = pattern.stream().is_some();
        let (subscriber, start) = hub.subscribe(pattern, Origin::Position(self.position)).unwrap();
        hub.unsubscribe(&self.subscriber);
        assert!(!start.after_gap && (start.position == self.position) == is_one_stream);
        subscriber.grant(self.window);
        (self.subscriber, self.writer, self.position) =
            (subscriber, Arc::default(), start.position);
    }
}
