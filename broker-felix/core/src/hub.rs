//! The hub: every stream of a broker, and who subscribes to which.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::{Durable, Start};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::stats::Stats;
use felix_fila_wire::topic::Claims;
use parking_lot::RwLock;

use crate::cursor::{Cursor, Offsets};
use crate::patterns::Patterns;
use crate::resume::Resumable;
use crate::stream::{Retained, Usage};
use crate::{Handover, Limits, Rules, Share, Shared, Stream, Subscriber};

/// Why a hub refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HubError {
    /// There is no room for another stream.
    #[error("the broker already has max_streams ({0}) streams")]
    TooManyStreams(usize),
    /// The stream is outside the hub's [`Share`], or is durable.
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
    last_subscriber: AtomicU64,
}

#[derive(Debug, Default)]
struct Registry {
    streams: BTreeMap<Arc<str>, Arc<Stream>>,
    patterns: Patterns,
    rules: Rules,
    share: Share,
    /// The streams that topics keep, and the hub therefore does not.
    claims: Arc<Claims>,
    resumable: Resumable,
    /// Each replay rule of which a stream was forgotten, with the last epoch given before that
    /// first happened.
    evictions: Vec<(Pattern, u64)>,
    /// The epochs up to this one are of the broker's earlier lives.
    first_epoch: u64,
    /// The epochs up to this one were given before the last handover.
    handover_epoch: u64,
    last_epoch: u64,
}

impl Hub {
    /// An empty hub. `first_epoch` must be above every epoch of the broker's earlier lives.
    pub fn new(limits: Limits, first_epoch: u64) -> Self {
        let registry = Registry { last_epoch: first_epoch, first_epoch, ..Registry::default() };
        let shared = Arc::new(Shared::new(limits));
        Self {
            shared,
            registry: RwLock::new(registry),
            handovers: 0.into(),
            last_subscriber: 0.into(),
        }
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
        let id = self.next_subscriber();
        let epoch = if pattern.stream().is_none() { registry.next_epoch() } else { 0 };
        let subscriber = Arc::new(Subscriber::new(id, epoch, pattern, self.shared.clone()));
        let start = match subscriber.pattern().stream() {
            Some(name) => {
                let stream = registry.stream(name, &self.shared)?;
                registry.attach(&stream, &subscriber, from)?
            }
            None => registry.attach_pattern(&subscriber, from),
        };
        Ok((subscriber, start))
    }

    /// A subscriber of no stream, with no credit. It gets only what is [pushed](Subscriber::push).
    pub fn detached(&self, pattern: Pattern) -> Arc<Subscriber> {
        Arc::new(Subscriber::new(self.next_subscriber(), 0, pattern, self.shared.clone()))
    }

    fn next_subscriber(&self) -> u64 {
        self.last_subscriber.fetch_add(1, Relaxed) + 1
    }

    /// Whether `name` is in its share.
    pub fn owns(&self, name: &str) -> bool {
        self.registry.read().share.covers(name.as_bytes())
    }

    /// Whether the stream `name` is the hub's own, and has no subscriber. This makes no stream.
    pub fn lacks_subscribers(&self, name: &str) -> bool {
        let registry = self.registry.read();
        match registry.streams.get(name) {
            Some(stream) => !stream.is_subscribed(),
            None => registry.keeps(name) && registry.patterns.matching(name).next().is_none(),
        }
    }

    /// Counts `events` that were published to no stream.
    pub fn count_published(&self, events: u64) {
        self.shared.published.fetch_add(events, Relaxed);
    }

    /// Offers a subscriber no more events. It keeps those that wait.
    pub fn detach(&self, subscriber: &Subscriber) {
        self.registry.write().detach(subscriber);
    }

    /// Removes a subscriber and discards what waits for it.
    pub fn unsubscribe(&self, subscriber: &Subscriber) {
        let mut registry = self.registry.write();
        registry.detach(subscriber);
        subscriber.close();
        if let Some(cursor) = subscriber.with_cursor(Option::take) {
            let (pattern, max_bytes) = (subscriber.pattern(), self.shared.limits.resume_bytes);
            registry.resumable.keep(subscriber.epoch(), pattern.clone(), cursor, max_bytes);
        }
    }

    /// Replaces the per-stream rules. They apply to events published from now on.
    pub fn set_rules(&self, rules: Rules) {
        let before = {
            let mut registry = self.registry.write();
            registry.evictions.retain(|(rule, _)| rules.replay_patterns().any(|it| it == rule));
            std::mem::replace(&mut registry.rules, rules)
        };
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
        let mut retired = HashSet::new();
        for (_, stream) in registry.streams.extract_if(.., |name, _| is_lost(name)) {
            retired.insert(stream.epoch());
            stream.retire().for_each(&mut tell);
        }
        if handover != Handover::Shrink {
            let is_in_memory = |it: &&Arc<Subscriber>| !registry.claims.cover(it.pattern());
            registry.patterns.all().filter(is_in_memory).cloned().for_each(tell);
        }
        told.values().for_each(|subscriber| subscriber.interrupt(&retired));
        registry.share = share;
        registry.last_epoch = registry.last_epoch.max(first_epoch);
        registry.handover_epoch = registry.last_epoch;
    }

    /// Gives up the streams that `claims` make durable. Their subscriptions end as moved, and so does
    /// each of a pattern for which the claims have changed.
    pub fn claim(&self, claims: Arc<Claims>) {
        let registry = &mut *self.registry.write();
        let before = std::mem::replace(&mut registry.claims, claims.clone());
        for (_, stream) in registry.streams.extract_if(.., |name, _| claims.find(name).is_some()) {
            stream.retire().for_each(|subscriber| subscriber.end_as_moved());
        }
        let is_affected =
            |it: &&Arc<Subscriber>| before.touching(it.pattern()) != claims.touching(it.pattern());
        registry.patterns.all().filter(is_affected).for_each(|it| it.end_as_moved());
    }

    /// How often it has been [reassigned](Self::reassign).
    #[inline]
    pub fn handovers(&self) -> u64 {
        self.handovers.load(Relaxed)
    }

    /// Whether subscribers hold so much more than they may that those who stall must give it up.
    pub fn is_overrun(&self) -> bool {
        self.shared.is_over_by(1)
    }

    /// Forgets surplus idle streams, and makes room for replay at the cost of the quietest
    /// rings. Streams with a replay rule go last. Call it every second or so, with any clock that
    /// does not go back.
    pub fn sweep(&self, now_ms: u64) {
        let limits = &self.shared.limits;
        let count = self.registry.read().streams.len();
        // Near the limit on streams, none is kept merely for being among the last used.
        let surplus = count.saturating_sub(limits.max_streams / 4 * 3);
        let allowance = if surplus > 0 { 0 } else { limits.max_idle_streams };
        if count <= allowance && !self.is_crowded(self.shared.ring_bytes.load(Relaxed)) {
            return;
        }
        let mut streams: Vec<_> =
            self.streams().into_iter().map(|stream| (stream.observe(now_ms), stream)).collect();
        streams.sort_by_key(|(usage, _)| Reverse(usage.quiet_ms));
        self.clear_rings(&mut streams);

        let is_idle = |usage: Usage| usage.quiet_ms >= limits.idle_ms && !usage.is_subscribed;
        let (mut wanted, mut others): (Vec<_>, Vec<_>) = streams
            .into_iter()
            .filter(|(usage, _)| is_idle(*usage))
            .partition(|(usage, _)| usage.has_replay_rule && usage.ring_bytes > 0);
        others.truncate(others.len().saturating_sub(allowance));
        wanted.truncate(surplus.saturating_sub(others.len()));
        for (_, stream) in others.into_iter().chain(wanted) {
            let mut registry = self.registry.write();
            let usage = stream.observe(now_ms);
            // A third holder is a publish that has been admitted.
            if Arc::strong_count(&stream) == 2 && !stream.is_retired() && is_idle(usage) {
                registry.forget(&stream, usage);
            }
        }
    }

    /// Empties quiet rings, in the order given, until there is room again. Those that a rule asks
    /// for are emptied only while they alone take too much.
    fn clear_rings(&self, streams: &mut [(Usage, Arc<Stream>)]) {
        let ruled = streams.iter().filter(|(usage, _)| usage.has_replay_rule);
        let mut ruled_bytes: usize = ruled.map(|(usage, _)| usage.ring_bytes).sum();
        for (usage, stream) in streams.iter_mut().take_while(|(usage, _)| usage.quiet_ms > 0) {
            if usage.has_replay_rule && self.is_crowded(ruled_bytes) {
                ruled_bytes -= std::mem::take(&mut usage.ring_bytes);
                stream.clear_ring();
            } else if !usage.has_replay_rule
                && self.is_crowded(self.shared.ring_bytes.load(Relaxed))
            {
                stream.clear_ring();
            }
        }
    }

    fn is_crowded(&self, ring_bytes: usize) -> bool {
        ring_bytes > self.shared.limits.replay_total_bytes / 4 * 3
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

    /// Whether a stream called `name` belongs here.
    fn keeps(&self, name: &str) -> bool {
        self.share.covers(name.as_bytes()) && self.claims.find(name).is_none()
    }

    fn detach(&mut self, subscriber: &Subscriber) {
        self.patterns.remove(subscriber);
        self.matching(subscriber.pattern()).for_each(|stream| stream.detach(subscriber));
    }

    fn stream(&mut self, name: &str, shared: &Arc<Shared>) -> Result<Arc<Stream>, HubError> {
        if let Some(stream) = self.streams.get(name) {
            return Ok(stream.clone());
        }
        if !self.keeps(name) {
            return Err(HubError::NotOwned);
        }
        if self.streams.len() >= shared.limits.max_streams {
            return Err(HubError::TooManyStreams(shared.limits.max_streams));
        }
        let name = Arc::<str>::from(name);
        let stream = Arc::new(Stream::new(name.clone(), self.next_epoch(), shared.clone()));
        stream.apply(&self.rules);
        for subscriber in self.patterns.matching(&name) {
            let Ok(_) = stream.attach(subscriber, |kept| Ok::<_, Infallible>(kept.next));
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

    fn forget(&mut self, stream: &Stream, usage: Usage) {
        self.streams.remove(stream.name());
        let last = Position::new(stream.epoch(), stream.events());
        self.resumable.note_forgotten(stream.name(), last);
        if usage.has_replay_rule
            && last.seq > 0
            && let Some(rule) = self.rules.replay_pattern(stream.name())
            && !self.evictions.iter().any(|(known, _)| known == rule)
        {
            self.evictions.push((rule.clone(), self.last_epoch));
        }
    }

    /// Attaches a subscriber to its one stream. One that comes from another epoch gets all of this
    /// one, or gaps for what the ring no longer has.
    fn attach(
        &self,
        stream: &Stream,
        subscriber: &Arc<Subscriber>,
        from: Origin,
    ) -> Result<Start, HubError> {
        let mut after_gap =
            matches!(from, Origin::Position(asked) if asked.epoch != stream.epoch());
        let seq = stream.attach(subscriber, |kept| match from {
            Origin::Latest => Ok(kept.next),
            Origin::Earliest => {
                after_gap = !kept.is_full && self.may_have_been_forgotten(stream);
                Ok(kept.oldest - kept.evicted)
            }
            Origin::Position(_) if after_gap => Ok(1),
            Origin::Position(asked) if asked.seq <= kept.next => Ok(asked.seq.max(1)),
            Origin::Position(asked) => {
                Err(HubError::FuturePosition { asked: asked.seq, next: kept.next })
            }
        })?;
        Ok(Start::new(Position::new(stream.epoch(), seq), after_gap))
    }

    /// Whether an earlier epoch of `stream` may have been forgotten in spite of a replay rule.
    fn may_have_been_forgotten(&self, stream: &Stream) -> bool {
        let covers =
            |(rule, epoch): &(Pattern, u64)| stream.epoch() > *epoch && rule.matches(stream.name());
        self.evictions.iter().any(covers)
    }

    /// A pattern's position is an epoch of the subscription's own, and a tally of the events that
    /// it has been sent or told of. Its cursor turns that into a place in each stream.
    fn attach_pattern(&mut self, subscriber: &Arc<Subscriber>, from: Origin) -> Start {
        let pattern = subscriber.pattern();
        let (resumed, mut after_gap) = match from {
            Origin::Latest => (None, false),
            Origin::Earliest => {
                (None, self.evictions.iter().any(|(rule, _)| rule.overlaps(pattern)))
            }
            Origin::Position(asked) => match self.offsets_at(pattern, asked) {
                Some((offsets, is_exact)) => (Some(offsets), !is_exact),
                None => (None, true),
            },
        };
        let mut offsets = Offsets::new();
        for stream in self.matching(pattern) {
            let mut start = |kept: Retained| match &resumed {
                Some(offsets) => offsets.get(&stream.epoch()).copied().unwrap_or(1),
                None if from == Origin::Earliest => {
                    after_gap |= kept.evicted > 0;
                    kept.oldest
                }
                None => kept.next,
            };
            let Ok(seq) = stream.attach(subscriber, |kept| Ok::<_, Infallible>(start(kept)));
            if seq > 1 {
                offsets.insert(stream.epoch(), seq);
            }
        }
        subscriber.with_cursor(|cursor| *cursor = Some(Box::new(Cursor::new(offsets))));
        self.patterns.insert(subscriber.clone());
        let position = Position::new(subscriber.epoch(), 0);
        match self.claims.touching(pattern) {
            claims if claims.is_empty() => Start::new(position, after_gap),
            claims if claims.cover(pattern) => {
                Start { position, after_gap: false, durable: Durable::All }
            }
            _ => Start { position, after_gap, durable: Durable::Some },
        }
    }

    /// Where in each stream a client at `asked` goes on, and whether it is sure to miss nothing
    /// unreported by that. `None` means that any event kept could be a repeat.
    fn offsets_at(&self, pattern: &Pattern, asked: Position) -> Option<(Offsets, bool)> {
        if (1..=self.first_epoch).contains(&asked.epoch) {
            return Some((Offsets::new(), false));
        }
        // A client may be back before its old connection has timed out.
        let (offsets, is_exact) = match self.patterns.find(pattern, asked.epoch) {
            Some(live) => live.with_cursor(|it| Some(it.as_ref()?.offsets_at(asked.seq)))?,
            None => self.resumable.offsets_at(pattern, asked)?,
        };
        Some((offsets, is_exact && asked.epoch > self.handover_epoch))
    }
}
