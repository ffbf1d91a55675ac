//! The hub: every stream of a broker, and who subscribes to which.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::Start;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::stats::Stats;
use parking_lot::RwLock;

use crate::patterns::Patterns;
use crate::{Handover, Limits, Rules, Share, Shared, Stream, Subscriber};

/// Why a hub refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HubError {
    /// There is no room for another stream.
    #[error("the broker already has max_streams ({0}) streams")]
    TooManyStreams(usize),
    /// The stream is outside the hub's [`Share`].
    #[error("the stream belongs to another broker")]
    NotOwned,
    /// The position asked for is past the end of its epoch.
    #[error("there is no position {asked} yet: the stream's next event will be {next}")]
    FuturePosition {
        /// The number asked for.
        asked: u64,
        /// The next number to be given.
        next: u64,
    },
}

/// Every stream of a broker.
#[derive(Debug)]
pub struct Hub {
    shared: Arc<Shared>,
    registry: RwLock<Registry>,
    /// Changes only while the registry is locked.
    handovers: AtomicU64,
}

#[derive(Debug, Default)]
struct Registry {
    streams: BTreeMap<Arc<str>, Arc<Stream>>,
    patterns: Patterns,
    rules: Rules,
    share: Share,
    last_epoch: u64,
    /// The epoch of pattern positions. It changes whenever a stream is forgotten, since the
    /// number of events under a pattern can then no longer be compared with an earlier one.
    generation: u64,
    last_subscriber: u64,
}

impl Hub {
    /// An empty hub. `first_epoch` must be above every epoch of the broker's earlier lives.
    pub fn new(limits: Limits, first_epoch: u64) -> Self {
        let registry =
            Registry { last_epoch: first_epoch, generation: first_epoch, ..Registry::default() };
        let shared = Arc::new(Shared::new(limits));
        Self { shared, registry: RwLock::new(registry), handovers: 0.into() }
    }

    /// The stream called `name`, which comes into being if need be.
    pub fn stream(&self, name: &str) -> Result<Arc<Stream>, HubError> {
        let known = self.registry.read().streams.get(name).cloned();
        known.map_or_else(|| self.registry.write().stream(name, &self.shared), Ok)
    }

    /// Adds a subscriber, with no credit. It gets every event published after this returns.
    pub fn subscribe(
        &self,
        pattern: Pattern,
        from: Origin,
    ) -> Result<(Arc<Subscriber>, Start), HubError> {
        let mut registry = self.registry.write();
        registry.last_subscriber += 1;
        let id = registry.last_subscriber;
        let subscriber = Arc::new(Subscriber::new(id, pattern, self.shared.clone()));
        let start = match subscriber.pattern().stream() {
            Some(name) => attach(&*registry.stream(name, &self.shared)?, &subscriber, from)?,
            None => registry.attach_pattern(&subscriber, from),
        };
        Ok((subscriber, start))
    }

    /// Removes a subscriber and discards what waits for it.
    pub fn unsubscribe(&self, subscriber: &Subscriber) {
        let mut registry = self.registry.write();
        registry.patterns.remove(subscriber);
        registry.matching(subscriber.pattern()).for_each(|stream| stream.detach(subscriber));
        subscriber.close();
    }

    /// Replaces the per-stream rules. They apply to events published from now on.
    pub fn set_rules(&self, rules: Rules) {
        let before = std::mem::replace(&mut self.registry.write().rules, rules);
        let registry = self.registry.read();
        for pattern in registry.rules.differences(&before) {
            registry.matching(pattern).for_each(|stream| stream.apply(&registry.rules));
        }
    }

    /// Takes on `share`. The streams that it loses, or all if it starts afresh, are retired, and
    /// whoever may miss events by that is told. Epochs go on from `first_epoch` if that is higher.
    pub fn reassign(&self, share: Share, handover: Handover, first_epoch: u64) {
        let registry = &mut *self.registry.write();
        self.handovers.fetch_add(1, Relaxed);
        let mut told = BTreeMap::new();
        let mut tell = |subscriber: Arc<Subscriber>| drop(told.insert(subscriber.id(), subscriber));
        let is_lost = |name: &str| handover == Handover::Afresh || !share.covers(name.as_bytes());
        for (_, stream) in registry.streams.extract_if(.., |name, _| is_lost(name)) {
            stream.retire().for_each(&mut tell);
        }
        if handover != Handover::Shrink {
            registry.patterns.all().cloned().for_each(tell);
        }
        told.values().for_each(|subscriber| subscriber.interrupt());
        registry.share = share;
        registry.last_epoch = registry.last_epoch.max(first_epoch);
        registry.generation = registry.next_epoch();
    }

    /// How often it has been [reassigned](Self::reassign).
    #[inline]
    pub fn handovers(&self) -> u64 {
        self.handovers.load(Relaxed)
    }

    /// Forgets surplus idle streams, and makes room for replay at the cost of the quietest
    /// rings. Call it every second or so, with any clock that does not go back.
    pub fn sweep(&self, now_ms: u64) {
        let limits = &self.shared.limits;
        let crowded = || self.shared.ring_bytes.load(Relaxed) > limits.replay_total_bytes / 4 * 3;
        let count = self.registry.read().streams.len();
        // Near the limit on streams, none is kept merely for being among the last used.
        let near_limit = count > limits.max_streams / 4 * 3;
        let allowance = if near_limit { 0 } else { limits.max_idle_streams };
        if count <= allowance && !crowded() {
            return;
        }
        let mut streams: Vec<_> =
            self.streams().into_iter().map(|stream| (stream.observe(now_ms), stream)).collect();
        streams.sort_by_key(|((quiet_ms, _), _)| Reverse(*quiet_ms));
        for (_, stream) in streams.iter().take_while(|((quiet, _), _)| *quiet > 0 && crowded()) {
            stream.clear_ring();
        }
        let is_idle =
            |(quiet_ms, subscribed): (u64, bool)| quiet_ms >= limits.idle_ms && !subscribed;
        streams.retain(|(state, _)| is_idle(*state));
        streams.truncate(streams.len().saturating_sub(allowance));
        for (_, stream) in streams {
            let mut registry = self.registry.write();
            // A third holder is a publish that has been admitted.
            let unused = Arc::strong_count(&stream) == 2 && !stream.is_retired();
            if unused && is_idle(stream.observe(now_ms)) {
                registry.streams.remove(stream.name());
                registry.generation = registry.next_epoch();
            }
        }
    }

    /// The totals, and the `rows` streams that have had the most events.
    pub fn stats(&self, rows: usize) -> Stats {
        let mut stats = Stats::default();
        stats.stream_count = self.registry.read().streams.len() as u64;
        stats.published = self.shared.published.load(Relaxed);
        stats.delivered = self.shared.delivered.load(Relaxed);
        stats.dropped_at_queue = self.shared.dropped_at_queue.load(Relaxed);
        stats.dropped_at_lane = self.shared.dropped_at_lane.load(Relaxed);
        stats.event_bytes = self.shared.frame_bytes.load(Relaxed) as u64;
        if rows > 0 {
            let mut streams = self.streams();
            streams.sort_by_cached_key(|stream| Reverse(stream.events()));
            stats.streams = streams.iter().take(rows).map(|stream| stream.stats()).collect();
        }
        stats
    }

    /// Every stream, to go through without keeping new ones from being made.
    fn streams(&self) -> Vec<Arc<Stream>> {
        self.registry.read().streams.values().cloned().collect()
    }
}

impl Registry {
    fn next_epoch(&mut self) -> u64 {
        self.last_epoch += 1;
        self.last_epoch
    }

    fn stream(&mut self, name: &str, shared: &Arc<Shared>) -> Result<Arc<Stream>, HubError> {
        if let Some(stream) = self.streams.get(name) {
            return Ok(stream.clone());
        }
        if !self.share.covers(name.as_bytes()) {
            return Err(HubError::NotOwned);
        }
        if self.streams.len() >= shared.limits.max_streams {
            return Err(HubError::TooManyStreams(shared.limits.max_streams));
        }
        let name = Arc::<str>::from(name);
        let stream = Arc::new(Stream::new(name.clone(), self.next_epoch(), shared.clone()));
        stream.apply(&self.rules);
        for subscriber in self.patterns.matching(&name) {
            let Ok(_) = stream.attach(subscriber, |_, next| Ok::<_, Infallible>(next));
        }
        self.streams.insert(name, stream.clone());
        Ok(stream)
    }

    fn matching<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = &'a Arc<Stream>> {
        let prefix = pattern.prefix();
        let end =
            if pattern.stream().is_some() { Bound::Included(prefix) } else { Bound::Unbounded };
        self.streams
            .range::<str, _>((Bound::Included(prefix), end))
            .take_while(move |(name, _)| name.starts_with(prefix))
            .filter_map(|(name, stream)| pattern.matches(name).then_some(stream))
    }

    /// A pattern's position is how many events its streams have had. A client that has received
    /// or been told of that many has missed nothing.
    fn attach_pattern(&mut self, subscriber: &Arc<Subscriber>, from: Origin) -> Start {
        let start = |oldest, next| {
            Ok::<_, Infallible>(if from == Origin::Earliest { oldest } else { next })
        };
        let mut position = Position::new(self.generation, 0);
        for stream in self.matching(subscriber.pattern()) {
            let Ok(seq) = stream.attach(subscriber, start);
            position.seq += seq - 1;
        }
        self.patterns.insert(subscriber.clone());
        Start { position, after_gap: matches!(from, Origin::Position(asked) if asked != position) }
    }
}

/// Attaches a subscriber to its one stream. One that comes from another epoch gets all of this
/// one, or gaps for what the ring no longer has.
fn attach(stream: &Stream, subscriber: &Arc<Subscriber>, from: Origin) -> Result<Start, HubError> {
    let after_gap = matches!(from, Origin::Position(asked) if asked.epoch != stream.epoch());
    let seq = stream.attach(subscriber, |oldest, next| match from {
        Origin::Latest => Ok(next),
        Origin::Earliest => Ok(oldest),
        Origin::Position(_) if after_gap => Ok(1),
        Origin::Position(asked) if asked.seq <= next => Ok(asked.seq.max(1)),
        Origin::Position(asked) => Err(HubError::FuturePosition { asked: asked.seq, next }),
    })?;
    Ok(Start { position: Position::new(stream.epoch(), seq), after_gap })
}
