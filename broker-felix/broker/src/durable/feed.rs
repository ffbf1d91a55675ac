//! Reading a topic's new records once, for all its subscribers on this broker.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use felix_fila_backlog::weight;
use felix_fila_wire::name::Pattern;
use felix_fila_wire::topic::{ClaimedTopic, PAGE_RECORDS, Page, Read, Seek};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{DurableFrame, Topics};
use crate::limits::{FEED_PAGE_BYTES, FEED_WAIT_MS, TAP_BYTES, TOPIC_RETRY};

pub(super) struct Feed {
    state: Mutex<State>,
    /// Set once it knows where the topic ends.
    started: SetOnce<()>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// The position that it reads next.
    next: u64,
    /// By what comes before their patterns' first wildcards, and then by number.
    taps: HashMap<Box<str>, BTreeMap<u64, Arc<Slot>>>,
    last_number: u64,
}

/// One subscriber's place on a feed.
pub(super) struct Tap {
    feed: Arc<Feed>,
    number: u64,
    slot: Arc<Slot>,
}

struct Slot {
    pattern: Pattern,
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    is_open: bool,
    /// Its subscriber has been given, or is about to be, all that it matches at these positions.
    covered: (u64, u64),
    frames: VecDeque<Arc<DurableFrame>>,
    bytes: usize,
}

/// What a tap has for a subscriber.
pub(super) enum Taken {
    /// Frames, which may be none, and the position to go on from after them.
    Frames(Vec<Arc<DurableFrame>>, u64),
    /// It must read for itself, from this position.
    Behind(u64),
}

impl Feed {
    pub(super) fn start(topics: Arc<Topics>, topic: &ClaimedTopic) -> Arc<Self> {
        let (name, epoch) = (topic.name.clone(), topic.epoch);
        Arc::new_cyclic(|feed| Self {
            state: Mutex::default(),
            started: SetOnce::new(),
            _task: AbortOnDropHandle::new(tokio::spawn(run(topics, feed.clone(), name, epoch))),
        })
    }

    /// Gives `pattern` a tap, which is closed.
    pub(super) fn tap(self: Arc<Self>, pattern: Pattern) -> Tap {
        let slot = Arc::new(Slot { pattern, queue: Mutex::default(), changed: Notify::new() });
        let number = {
            let state = &mut *self.state.lock();
            state.last_number += 1;
            state
                .taps
                .entry(slot.pattern.prefix().into())
                .or_default()
                .insert(state.last_number, slot.clone());
            state.last_number
        };
        Tap { feed: self, number, slot }
    }

    /// Gives each run to the open taps that match it.
    fn distribute(&self, topics: &Topics, page: Page) {
        let (claims, state) = (topics.claims.borrow().clone(), &mut *self.state.lock());
        if page.gap.is_some() {
            state.slots().for_each(|slot| slot.close(state.next));
        }
        let topic = claims.0.iter().find(|topic| topic.epoch == page.epoch);
        for run in page.runs {
            let stream = run.stream.clone();
            let mut claims = topic.iter().flat_map(|topic| &topic.claims);
            let Some(claim) = claims.find(|claim| claim.pattern.matches(&stream)) else { continue };
            let cuts = stream.match_indices('.').map(|(at, _)| at + 1).chain([0, stream.len()]);
            let slots =
                cuts.filter_map(|cut| state.taps.get(&stream[..cut])).flat_map(BTreeMap::values);
            let mut frame = None;
            for slot in slots.filter(|slot| slot.pattern.matches(&stream)) {
                let encode =
                    || DurableFrame::new(run.clone(), (page.epoch, claim.epoch), &topics.memory);
                slot.push(|| frame.get_or_insert_with(encode).clone());
            }
        }
        state.next = page.next;
        _ = self.started.set(());
    }
}

/// Reads until its feed is dropped. A page of another epoch is of a topic that this broker has yet to
/// hear of.
async fn run(topics: Arc<Topics>, feed: Weak<Feed>, topic: String, epoch: u64) {
    let (max_records, max_bytes) = (PAGE_RECORDS, FEED_PAGE_BYTES);
    let mut read = Read {
        topic,
        from: Seek::Latest,
        max_records,
        max_bytes,
        is_for_felix: true,
        ..Read::default()
    };
    loop {
        let page =
            topics.log.read(read.clone(), true).await.ok().filter(|page| page.epoch == epoch);
        let Some((page, feed)) = page.zip(feed.upgrade()) else {
            sleep(TOPIC_RETRY).await;
            continue;
        };
        (read.from, read.wait_ms) = (Seek::Position(page.next), FEED_WAIT_MS);
        let count = page.runs.iter().map(|run| run.records.count() as u64).sum();
        topics.meters.read_live.fetch_add(count, Relaxed);
        feed.distribute(&topics, page);
        if topics.memory.is_over(3) {
            shed(&topics);
        }
    }
}

/// Closes the taps that hold the most, until half of the memory is free.
fn shed(topics: &Topics) {
    let feeds = Vec::from_iter(topics.feeds.lock().values().filter_map(Weak::upgrade));
    let mut slots = Vec::new();
    for feed in &feeds {
        let state = feed.state.lock();
        let held = state.slots().map(|slot| (slot.queue.lock().bytes, slot, feed));
        slots.extend(
            held.filter(|(bytes, ..)| *bytes > 0)
                .map(|(bytes, slot, feed)| (bytes, slot.clone(), feed)),
        );
    }
    slots.sort_unstable_by_key(|(bytes, ..)| *bytes);
    while topics.memory.is_over(2)
        && let Some((_, slot, feed)) = slots.pop()
    {
        slot.close(feed.state.lock().next);
    }
}

impl State {
    fn slots(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.taps.values().flat_map(BTreeMap::values)
    }
}

impl Slot {
    fn push(&self, frame: impl FnOnce() -> Arc<DurableFrame>) {
        let mut queue = self.queue.lock();
        if !queue.is_open {
            return;
        }
        let frame = frame();
        if queue.bytes >= TAP_BYTES {
            drop(queue);
            return self.close(frame.place().seq);
        }
        queue.bytes += weight(frame.events());
        queue.frames.push_back(frame);
        if queue.frames.len() == 1 {
            self.changed.notify_one();
        }
    }

    /// Lets go of what it holds, which Fila has too. The feed has given it all before `next`.
    fn close(&self, next: u64) {
        let queue = &mut *self.queue.lock();
        if queue.is_open {
            let until = queue.frames.front().map_or(next, |frame| frame.place().seq);
            *queue = Queue { covered: (queue.covered.0, until), ..Queue::default() };
            self.changed.notify_one();
        }
    }
}

impl Tap {
    /// Has it take what the feed reads from now on, unless it does. Cancel safe.
    pub(super) async fn open(&self) {
        self.feed.started.wait().await;
        let (state, mut queue) = (self.feed.state.lock(), self.slot.queue.lock());
        if !queue.is_open {
            *queue = Queue { is_open: true, covered: (state.next, u64::MAX), ..Queue::default() };
        }
    }

    /// What it has for a subscriber at `next`: the first frame, and more up to `bytes`.
    pub(super) fn take(&self, next: u64, bytes: usize) -> Taken {
        // Read first, so that all before it is in the queue.
        let fed = self.feed.state.lock().next;
        let queue = &mut *self.slot.queue.lock();
        match queue.covered {
            (from, _) if next < from => return Taken::Behind(next),
            (_, until) if !queue.is_open => return Taken::Behind(next.max(until)),
            _ => {}
        }
        let (mut frames, left) = (Vec::new(), queue.bytes.saturating_sub(bytes));
        while queue.bytes > left
            && let Some(frame) = queue.frames.pop_front()
        {
            queue.bytes -= weight(frame.events());
            frames.extend(frame.starting_at(next));
        }
        queue.frames.shrink_to(4 * queue.frames.len().max(4));
        let given = frames.last().map_or(next, |frame| frame.end());
        Taken::Frames(
            frames,
            given.max(queue.frames.front().map_or(fed, |frame| frame.place().seq)),
        )
    }

    /// Waits until it may have something new. Cancel safe.
    pub(super) async fn changed(&self) {
        if self.slot.queue.lock().frames.is_empty() {
            self.slot.changed.notified().await;
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let (taps, prefix) = (&mut self.feed.state.lock().taps, self.slot.pattern.prefix());
        taps.get_mut(prefix).into_iter().for_each(|slots| drop(slots.remove(&self.number)));
        if taps.get(prefix).is_some_and(BTreeMap::is_empty) {
            taps.remove(prefix);
        }
    }
}
