//! The grantor of throttle tokens, which runs on the meta group's leader.

use std::{collections::BTreeSet, time::Duration};

use felix_fila_wire::fila::{Code, WireError};
use fila_core::{Bucket, Draw, Grant, Grantor, Millis, Now, Terms, Usage};
use fila_replication::{Deposed, Group, format::entry};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    bugs::{self, Bug},
    clock::Clock,
    format,
    peer_calls::{DrawCall, GrantAnswer},
    registry::{Change, Granted, Registry},
};

/// How often the buckets that have nothing in their windows are freed.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct TermGrantor {
    group: Group<Registry>,
    clock: Clock,
    /// That of the last term in which this node led the meta group.
    current: Mutex<Option<(u64, Grantor)>>,
}

impl TermGrantor {
    pub(crate) fn new(group: Group<Registry>, clock: Clock) -> Self {
        Self { group, clock, current: Mutex::default() }
    }

    /// Confirms that this node leads the meta group, and makes it the grantor of that term, which it
    /// gives. A grantor that was deposed without knowing it must not grant beside its successor.
    pub(crate) async fn take_over(&self) -> Result<u64, WireError> {
        let (term, _) = self.group.confirm().await.map_err(Deposed::refusal)?;
        self.group.read(|registry| {
            let mut grantor = self.current.lock();
            if grantor.as_ref().is_none_or(|(known, _)| *known < term) {
                tracing::debug!(term, "took over as the grantor");
                *grantor = Some((term, inherit(term, registry, self.clock.now())));
            }
        });
        Ok(term)
    }

    pub(crate) fn is_grantor_of(&self, term: u64) -> bool {
        self.current.lock().as_ref().is_some_and(|(known, _)| *known == term)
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
        let (term, now) = (self.take_over().await?, self.clock.now());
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
        if !grants.is_empty() {
            let entry = entry::encode(format::CHANGE, &Change::Grants { time: now.wall, grants });
            self.group
                .while_leading(term, async { self.group.propose(term, entry).await.await })
                .await
                .map_err(Deposed::refusal)?;
            let taken = self.clock.mono() - now.mono;
            grant.waits.iter_mut().for_each(|wait| *wait = wait.saturating_sub(taken));
        }
        Ok(grant)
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

/// The grantor of a new term, which must account for every earlier one's grants.
fn inherit(term: u64, registry: &Registry, now: Now) -> Grantor {
    let mut grantor = Grantor::new(term);
    for (name, named) in registry.throttles().iter() {
        if bugs::is_planted(Bug::GrantorDoesNotWait) {
            grantor.declare(name.as_str().into(), named.terms());
            continue;
        }
        grantor.inherit(name.as_str().into(), named.terms(), now.mono);
        let furthest = 2 * Terms::COMMIT_SLACK + named.terms().lease;
        for ((at, key), count) in named.grants.iter() {
            let bucket = Bucket { throttle: name.as_str().into(), key: key.as_str().into() };
            // One from further ahead than it can have been dated means the clock stepped back.
            let offset = (*at as i64 - now.wall as i64).min(furthest as i64);
            grantor.inherit_grant(&bucket, *count, offset, now.mono);
        }
    }
    grantor
}

/// The time that a grant made at `wall` is committed under. Rounding up keeps a busy bucket to a
/// few records a second.
fn dated(wall: Millis) -> Millis {
    (wall + 1 + Terms::COMMIT_SLACK).next_multiple_of(250)
}
