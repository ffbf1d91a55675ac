//! The grantor of throttle tokens, which runs on the meta group's leader.

use std::{collections::BTreeSet, time::Duration};

use felix_fila_wire::fila::{Code, WireError, limits::HOLD_MS};
use fila_core::{Bucket, Correction, Draw, Grant, Grantor, Millis, Terms, Usage};
use fila_replication::{Deposed, Group, format::entry};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::{sync::RwLock, time::sleep};

use crate::{
    bugs::{self, Bug},
    clock::{Clock, FUTURE, HOLD, millis},
    format,
    peer_calls::{DrawCall, GrantAnswer},
    registry::{Change, Granted, Named, Registry},
};

/// How often the buckets that have nothing in their windows are freed.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct TermGrantor {
    group: Group<Registry>,
    clock: Clock,
    /// That of the last term in which this node led the meta group.
    current: Mutex<Option<(u64, Grantor)>>,
    /// The throttles whose grants it counts as later than they are dated, since the clock may be
    /// ahead. None of their grants is forgotten.
    doubted: Mutex<BTreeSet<String>>,
    /// Read from granting tokens until they are committed.
    committing: RwLock<()>,
}

impl TermGrantor {
    pub(crate) fn new(group: Group<Registry>, clock: Clock) -> Self {
        let (current, doubted, committing) = Default::default();
        Self { group, clock, current, doubted, committing }
    }

    /// Confirms that this node leads the meta group, and makes it the grantor of that term, which it
    /// gives. A grantor that was deposed without knowing it must not grant beside its successor.
    pub(crate) async fn take_over(&self) -> Result<u64, WireError> {
        let (term, _) = self.group.confirm().await.map_err(Deposed::refusal)?;
        self.group.read(|registry| {
            let mut grantor = self.current.lock();
            if grantor.as_ref().is_none_or(|(known, _)| *known < term) {
                tracing::debug!(term, "took over as the grantor");
                self.doubted.lock().clear();
                let (_, grantor) = grantor.insert((term, Grantor::new(term)));
                registry
                    .throttles()
                    .iter()
                    .for_each(|(name, named)| self.inherit(grantor, name, named));
            }
        });
        Ok(term)
    }

    pub(crate) fn is_grantor_of(&self, term: u64) -> bool {
        self.current.lock().as_ref().is_some_and(|(known, _)| *known == term)
    }

    /// The term of a grantor that is its group's only member, and so has nobody to be deposed by.
    fn unrivalled_term(&self) -> Option<u64> {
        let term = self.group.led_term().filter(|term| self.is_grantor_of(*term))?;
        (self.group.status().members().count() == 1).then_some(term)
    }

    /// Takes on the terms of the throttles that have `changed`.
    pub(crate) fn follow(&self, registry: &Registry, changed: &BTreeSet<String>) {
        let Some((_, grantor)) = &mut *self.current.lock() else { return };
        for name in changed {
            match registry.throttles().get(name) {
                Some(named) => grantor.declare(name.as_str().into(), named.terms()),
                None => grantor.withdraw(name),
            }
        }
    }

    /// Answers another node's draw.
    pub(crate) async fn answer(&self, call: DrawCall) -> Result<GrantAnswer, WireError> {
        self.grant(call.asker, &call.into()).await.map(GrantAnswer::from)
    }

    pub(crate) async fn grant(&self, asker: u64, draw: &Draw) -> Result<Grant, WireError> {
        let arrived = self.clock.mono();
        let term = match self.unrivalled_term() {
            Some(term) => term,
            None => self.take_over().await?,
        };
        let _committing = self.committing.read().await;
        let now = self.clock.now();
        let grant = self
            .current
            .lock()
            .as_mut()
            .filter(|(known, _)| *known == term)
            .map(|(_, grantor)| grantor.draw(asker, draw, now.mono));
        let mut grant = grant
            .ok_or_else(|| WireError::refused(Code::UNAVAILABLE, "the grantor has changed"))?;
        grant.queued = now.mono - arrived;
        // Its own lease is added, since the committed bound may be lower by the time it is inherited.
        let at = dated(now.wall + grant.lease / 1000);
        let granted = |(bucket, count): (Bucket, u32)| {
            let (throttle, key) = (bucket.throttle.to_string(), bucket.key.to_string());
            Granted { throttle, key, at, count: count.into() }
        };
        let grants: Vec<Granted> = grant.to_commit.drain(..).map(granted).collect();
        let holds = draw.corrections.iter().filter_map(|(bucket, correction)| {
            let &Correction::Hold(span) = correction else { return None };
            let (throttle, key) = (bucket.throttle.to_string(), bucket.key.to_string());
            Some(Change::Hold { time: now.wall, throttle, key, until: now.wall + span + 1 })
        });
        let holds: Vec<Change> = holds.collect();
        try_join_all(holds.iter().map(|hold| self.commit(term, hold))).await?;
        if !grants.is_empty() {
            let time = if self.doubted.lock().is_empty() { now.wall } else { 0 };
            self.commit(term, &Change::Grants { time, grants }).await?;
            let taken = self.clock.mono() - now.mono;
            grant.waits.iter_mut().for_each(|wait| *wait = wait.saturating_sub(taken));
        }
        Ok(grant)
    }

    /// Has the committed grants count from their true times once the clock is confirmed, and after
    /// each step. Never returns.
    pub(crate) async fn follow_clock(&self) {
        loop {
            sleep(20 * SWEEP_INTERVAL).await;
            if let Some(term) = self.group.led_term().filter(|_| self.clock.is_confirmed()) {
                // If this fails, the next round or the next grantor does it.
                _ = self.end_doubt(term).await;
            }
        }
    }

    async fn end_doubt(&self, term: u64) -> Result<(), WireError> {
        let now = self.clock.now().wall;
        let is_in_future = |(_, named): (&String, &Named)| {
            named.grants.last_key_value().is_some_and(|((at, _), _)| *at > now + FUTURE)
        };
        if self.group.read(|it| it.level() >= 2 && it.throttles().iter().any(is_in_future)) {
            self.commit(term, &Change::Rewind(dated(now))).await?;
        }
        if !self.doubted.lock().is_empty() {
            let _all_committed = self.committing.write().await;
            self.group.read(|registry| {
                let Some((_, grantor)) = &mut *self.current.lock() else { return };
                let doubted = std::mem::take(&mut *self.doubted.lock());
                for (name, named) in registry.throttles().iter().filter(|it| doubted.contains(it.0))
                {
                    grantor.withdraw(name);
                    self.inherit(grantor, name, named);
                }
            });
        }
        Ok(())
    }

    async fn commit(&self, term: u64, change: &Change) -> Result<(), WireError> {
        let entry = entry::encode(format::CHANGE, change);
        let commit = async { self.group.propose(term, entry).await.await };
        self.group.while_leading(term, commit).await.map(drop).map_err(Deposed::refusal)
    }

    /// Has `grantor` account for every earlier one's grants of a throttle.
    fn inherit(&self, grantor: &mut Grantor, name: &str, named: &Named) {
        if bugs::is_planted(Bug::GrantorDoesNotWait) {
            return grantor.declare(name.into(), named.terms());
        }
        let (now, is_confirmed) = (self.clock.now(), self.clock.is_confirmed());
        grantor.inherit(name.into(), named.terms(), now.mono);
        for (key, until) in named.holds.iter().filter(|(_, until)| now.wall < **until) {
            let bucket = Bucket { throttle: name.into(), key: key.as_str().into() };
            // A longer one than can be asked for was dated by a wrong clock, unless this one is wrong.
            let span = match until - now.wall {
                left if left <= HOLD_MS + FUTURE => left.min(HOLD_MS),
                _ if is_confirmed => continue,
                _ => millis(HOLD),
            };
            grantor.hold(&bucket, span, now.mono);
        }
        // One from further ahead than it can have been dated means the clock stepped back.
        let furthest = (2 * Terms::COMMIT_SLACK + named.terms().lease) as i64;
        let (mut later, mut skipped, mut grants) = (now.wall, 0, Vec::new());
        for ((at, key), count) in named.grants.iter().rev() {
            // A long time without a grant may be a wrong clock, and then no time at all.
            let gap = std::mem::replace(&mut later, *at).saturating_sub(*at);
            skipped += if gap > millis(HOLD) && !is_confirmed { gap } else { 0 };
            grants.push((key, *count, ((at + skipped) as i64 - now.wall as i64).min(furthest)));
        }
        for (key, count, offset) in grants.into_iter().rev() {
            let bucket = Bucket { throttle: name.into(), key: key.as_str().into() };
            grantor.inherit_grant(&bucket, count, offset, now.mono);
        }
        self.doubted.lock().extend((skipped > 0).then(|| name.to_owned()));
    }

    /// Frees the buckets that have nothing in their windows. Never returns.
    pub(crate) async fn sweep(&self) {
        loop {
            let now = self.clock.mono();
            let next = self.current.lock().as_mut().and_then(|(_, grantor)| grantor.sweep(now));
            match next.is_none_or(|next| now < next) {
                true => sleep(SWEEP_INTERVAL).await,
                false => tokio::task::yield_now().await,
            }
        }
    }

    pub(crate) fn usage(&self, name: &str) -> Usage {
        self.current
            .lock()
            .as_mut()
            .map(|(_, grantor)| grantor.usage(name, self.clock.mono()))
            .unwrap_or_default()
    }
}

/// The time that a grant made at `wall` is committed under. Rounding up keeps a busy bucket to a
/// few records a second.
fn dated(wall: Millis) -> Millis {
    (wall + 1 + Terms::COMMIT_SLACK).next_multiple_of(250)
}
