//! What the clients saw and the replicas held, and the promises that it must keep.

use std::collections::{BTreeMap, BTreeSet};

use felix_fila_wire::fila::{Delivery, MessageId, settings::Limit};
use fila_log::{Image, Location};
use fila_replication::{Captured, NodeId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::trace::{self, Path, violation};

/// What tells a message from every other of the run. It is the start of its payload.
pub(crate) type Serial = u64;
/// What follows the serial, so that a payload can be found in a backup.
pub(crate) const MARK: &[u8] = b"#payload";

#[derive(Default)]
pub(crate) struct History(Mutex<State>);

#[derive(Default)]
struct State {
    messages: BTreeMap<Serial, Message>,
    /// A message that is moved to another queue has a copy in each.
    copies: BTreeMap<MessageId, Copy>,
    /// For each producer, its messages that are neither refused nor acked.
    open: BTreeMap<u64, BTreeSet<Serial>>,
    /// The time of each throttled delivery, by its leader's wall clock, and its cost.
    throttled: Vec<(u64, u32)>,
    /// The checksum of a group's state at an index, and which node had it.
    states: BTreeMap<(u64, u64), (u32, NodeId)>,
    level: u32,
    /// The latest message that was delivered, and the time that its queue gave it.
    latest: (Serial, u64),
}

#[derive(Default)]
struct Message {
    producer: u64,
    /// Whether it was confirmed or refused, once its producer knows.
    is_confirmed: Option<bool>,
    /// Its number in each queue that has had it.
    seqs: BTreeMap<u64, u64>,
    was_delivered: bool,
}

#[derive(Default)]
struct Copy {
    serial: Serial,
    /// A queue's tokens grow, so these order its leases.
    last_token: u64,
    last_acked_token: u64,
    is_gone: bool,
    /// A lease that nobody has settled, and until when it is sure to last.
    held: Option<(u64, Instant)>,
}

/// What is promised of a queue's deliveries, besides what is of all.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Promises {
    pub(crate) is_ordered: bool,
    pub(crate) is_throttled: bool,
    /// Its dead letters go to another queue, so that an ack may find them gone.
    pub(crate) moves_messages: bool,
}

impl History {
    /// The serial of a message that `producer` is about to send.
    pub(crate) fn produce(&self, producer: u64) -> Serial {
        let mut state = self.0.lock();
        let serial = state.messages.len() as Serial;
        state.messages.insert(serial, Message { producer, ..Message::default() });
        state.open.entry(producer).or_default().insert(serial);
        serial
    }

    /// The id that a message was confirmed with, or `None` if it was refused.
    pub(crate) fn answered(&self, serial: Serial, id: Option<MessageId>) {
        trace::note(format_args!("message {serial} is answered with {id:?}"));
        let mut state = self.0.lock();
        let message = state.messages.entry(serial).or_default();
        message.is_confirmed = Some(id.is_some());
        match id {
            Some(id) => state.identify(serial, id),
            None if message.was_delivered => violation(format!("refused {serial} was delivered")),
            None => state.close(serial),
        }
    }

    /// It came `behind` others in one receive, which need not be acked first. `held_until` is how
    /// long its lease is sure to last if it is not settled.
    pub(crate) fn delivered(
        &self,
        delivery: &Delivery,
        behind: &[Delivery],
        promises: Promises,
        held_until: Option<Instant>,
    ) {
        let (&Delivery { id, token, attempt, delivered_at, .. }, serial) =
            (delivery, serial_of(&delivery.payload));
        trace::note(format_args!("message {serial} is delivered as {id}, token {token}"));
        let state = &mut *self.0.lock();
        let Some(message) = state.messages.get_mut(&serial) else {
            return violation(format!("{id} has a payload that nobody sent"));
        };
        if message.is_confirmed == Some(false) {
            violation(format!("refused {serial} was delivered"));
        }
        message.was_delivered = true;
        let is_behind = |first: &Serial| behind.iter().any(|one| serial_of(&one.payload) == *first);
        let mut earlier = state.open[&message.producer].range(..serial).filter(|it| !is_behind(it));
        if promises.is_ordered && behind.iter().any(|one| one.fairness_key == delivery.fairness_key)
        {
            Path::GroupReceived.count();
        }
        if promises.is_ordered
            && let Some(first) = earlier.find(|it| state.messages[it].is_confirmed == Some(true))
        {
            violation(format!("message {serial} was delivered before {first} was acked"));
        }
        state.identify(serial, id);
        state.latest = state.latest.max((serial, delivery.enqueued_at));
        state.throttled.extend(promises.is_throttled.then_some((delivered_at, 1)));
        if attempt > 1 {
            Path::Redelivery.count();
        }

        let copy = state.copies.entry(id).or_default();
        if copy.is_gone && token > copy.last_acked_token {
            violation(format!("{id} came again after its ack"));
        } else if token == copy.last_token {
            violation(format!("{id} was delivered twice under token {token}"));
        } else if copy.held.is_some_and(|(held, until)| held < token && Instant::now() < until) {
            violation(format!("{id} was leased again while its lease was live"));
        } else if token > copy.last_token {
            (copy.last_token, copy.held) = (token, held_until.map(|until| (token, until)));
        }
    }

    /// A worker is about to send an ack or a nack.
    pub(crate) fn settling(&self, delivery: &Delivery, is_ack: bool) {
        let mut state = self.0.lock();
        let copy = state.copies.entry(delivery.id).or_default();
        copy.held.take_if(|(token, _)| *token == delivery.token);
        if is_ack {
            copy.last_acked_token = copy.last_acked_token.max(delivery.token);
            state.close(serial_of(&delivery.payload));
        }
    }

    /// An ack is confirmed: it deleted the message, or found it gone.
    pub(crate) fn acked(&self, id: MessageId, promises: Promises) {
        trace::note(format_args!("{id} is acked"));
        let mut state = self.0.lock();
        let copy = state.copies.entry(id).or_default();
        copy.is_gone = !promises.moves_messages;
        if copy.is_gone && copy.last_token > copy.last_acked_token {
            violation(format!("{id} was deleted under a lease that had been replaced"));
        }
    }

    /// How many of a producer's messages are neither refused nor acked.
    pub(crate) fn backlog(&self, producer: u64) -> usize {
        self.0.lock().open.get(&producer).map_or(0, BTreeSet::len)
    }

    /// The messages that are confirmed, and that nobody has tried to ack.
    pub(crate) fn confirmed_and_open(&self) -> BTreeSet<Serial> {
        let state = self.0.lock();
        let open = state.open.values().flatten().copied();
        open.filter(|serial| state.messages[serial].is_confirmed == Some(true)).collect()
    }

    /// The time that its queue gave the latest message.
    pub(crate) fn latest_time(&self) -> u64 {
        self.0.lock().latest.1
    }

    /// A message that is neither refused nor acked.
    pub(crate) fn any_open(&self) -> Option<Serial> {
        self.0.lock().open.values().flatten().next().copied()
    }

    pub(crate) fn compare_replicas(&self, node: NodeId, groups: Vec<(u64, Captured)>) {
        for (group, captured) in groups {
            let Some(applied) = captured.applied() else { continue };
            // Each node keeps the bodies in places of its own.
            let (mut bytes, nowhere) = (Vec::new(), |blob| Location { at: 0, ..blob });
            if let Err(error) = captured.write(&mut bytes, &nowhere) {
                violation(format!("group {group} cannot be written on node {node}: {error}"));
            }
            let (sum, index) = (crc32fast::hash(&bytes), applied.index);
            let (first, other) = *self.0.lock().states.entry((group, index)).or_insert((sum, node));
            if first != sum {
                violation(format!("group {group} at {index} differs on nodes {other} and {node}"));
            }
        }
    }

    /// A node has applied `level`, which all nodes must have.
    pub(crate) fn check_level(&self, level: u32, nodes: &BTreeMap<NodeId, u32>) {
        if let Some((node, _)) = nodes.iter().find(|(_, own)| **own < level) {
            violation(format!("the cluster committed level {level}, which node {node} lacks"));
        }
        let mut state = self.0.lock();
        if level > state.level.max(1) {
            state.level = level;
            Path::LevelRaised.count();
        }
    }

    pub(crate) fn check_throttle(&self, limit: Limit) {
        check_windows(&mut self.0.lock().throttled, limit);
    }
}

/// It goes by the nodes' wall clocks, which must have agreed.
pub(crate) fn check_windows(deliveries: &mut [(u64, u32)], Limit { count, window_ms }: Limit) {
    deliveries.sort_unstable();
    for (at, (from, _)) in deliveries.iter().enumerate() {
        // The times are cut to milliseconds.
        let window = deliveries[at..].iter().take_while(|(time, _)| time - from + 1 < window_ms);
        let used: u32 = window.map(|(_, cost)| cost).sum();
        if used > count {
            let from = from % 1_000_000;
            return violation(format!(
                "{used} delivered from {from}, under {count} in {window_ms}"
            ));
        }
    }
}

impl State {
    /// Notes that the message `serial` has `id`.
    fn identify(&mut self, serial: Serial, id: MessageId) {
        let known = self.copies.entry(id).or_insert(Copy { serial, ..Copy::default() }).serial;
        if known != serial {
            violation(format!("{id} is the id of both message {known} and message {serial}"));
        }
        let seqs = &mut self.messages.entry(serial).or_default().seqs;
        match seqs.insert(id.queue, id.seq) {
            Some(seq) if seq != id.seq => {
                violation(format!("message {serial} is both {id} and {}-{seq}", id.queue));
            }
            None if seqs.len() > 1 => Path::DeadLetterMoved.count(),
            _ => {}
        }
    }

    fn close(&mut self, serial: Serial) {
        let producer = self.messages.get(&serial).map_or(0, |message| message.producer);
        self.open.entry(producer).or_default().remove(&serial);
    }
}

pub(crate) fn serial_of(payload: &[u8]) -> Serial {
    payload.first_chunk().map_or(Serial::MAX, |bytes| Serial::from_le_bytes(*bytes))
}

/// The messages whose payloads are in `bytes`.
pub(crate) fn serials_in(bytes: &[u8]) -> impl Iterator<Item = Serial> {
    let marked = bytes.windows(size_of::<Serial>() + MARK.len()).filter(|it| it.ends_with(MARK));
    marked.filter_map(|payload| payload.first_chunk().copied().map(Serial::from_le_bytes))
}
