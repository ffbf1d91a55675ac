//! The grantor of throttle tokens, which runs on the meta group's leader, and the way to it.

use std::collections::BTreeSet;

use felix_fila_wire::fila::{Code, Fault};
use fila_core::{
    Bucket, Class, Draw, Grant, Grantor, Micros, Millis, Refund, Room, Stamp, Terms, Usage, Want,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    clock,
    format::entry,
    mesh::Call,
    meta::{Change, Granted, Registry},
    node::Node,
    raft::{Deposed, Group},
};

/// How long a queue waits before it asks again, when the meta group cannot answer.
const RETRY: Micros = 100_000;

/// The grantor of the last term in which this node led the meta group.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<Option<(u64, Grantor)>>);

/// Gets the tokens for one side of a queue, which `asker` tells from all others.
pub(crate) async fn draw(node: &Node, asker: u64, draw: &Draw) -> Grant {
    let grant = async {
        match node.meta_leader()? {
            None => node.tokens.grant(&node.meta, asker, draw).await,
            Some(leader) => leader
                .call::<GrantAnswer>(&Call::Draw(DrawCall::new(asker, draw)), Vec::new())
                .await
                .map(Grant::from),
        }
    };
    grant.await.unwrap_or_else(|_| draw.deny(RETRY))
}

impl Tokens {
    /// Confirms that this node leads the meta group, and makes it the grantor of that term, which it
    /// gives. A grantor that was deposed without knowing it must not grant beside its successor.
    pub(crate) async fn take_over(&self, meta: &Group<Registry>) -> Result<u64, Fault> {
        let (term, _) = meta.confirm().await.map_err(Deposed::refusal)?;
        meta.read(|registry| {
            let mut grantor = self.0.lock();
            if grantor.as_ref().is_none_or(|(known, _)| *known < term) {
                *grantor = Some((term, inherit(term, registry)));
            }
        });
        Ok(term)
    }

    pub(crate) fn is_grantor_of(&self, term: u64) -> bool {
        self.0.lock().as_ref().is_some_and(|(known, _)| *known == term)
    }

    /// Takes on the terms of the throttles that have `changed`.
    pub(crate) fn follow(&self, registry: &Registry, changed: &BTreeSet<String>) {
        let Some((_, grantor)) = &mut *self.0.lock() else { return };
        for name in changed {
            match registry.throttles().get(name) {
                Some(named) => grantor.declare(name.as_str().into(), named.terms()),
                None => grantor.withdraw(name),
            }
        }
    }

    /// Answers another node's draw.
    pub(crate) async fn answer(
        &self,
        meta: &Group<Registry>,
        call: DrawCall,
    ) -> Result<GrantAnswer, Fault> {
        self.grant(meta, call.asker, &call.into()).await.map(GrantAnswer::from)
    }

    async fn grant(&self, meta: &Group<Registry>, asker: u64, draw: &Draw) -> Result<Grant, Fault> {
        let arrived = clock::mono();
        let (term, now) = (self.take_over(meta).await?, clock::now());
        let grant = self
            .0
            .lock()
            .as_mut()
            .filter(|(known, _)| *known == term)
            .map(|(_, grantor)| grantor.draw(asker, draw, now.mono));
        let mut grant =
            grant.ok_or_else(|| Fault::refused(Code::UNAVAILABLE, "the grantor has changed"))?;
        grant.queued = now.mono - arrived;
        // Its own lease is added, since the committed bound may be lower by the time it is inherited.
        let at = dated(now.wall + grant.lease / 1000);
        let granted = |(bucket, count): (Bucket, u32)| {
            let (throttle, key) = (bucket.throttle.to_string(), bucket.key.to_string());
            Granted { throttle, key, at, count: count.into() }
        };
        let grants: Vec<Granted> = grant.to_commit.drain(..).map(granted).collect();
        if !grants.is_empty() {
            let entry = entry::encode(entry::CHANGE, &Change::Grants { time: now.wall, grants });
            meta.while_leading(term, async { meta.propose(term, entry).await.await })
                .await
                .map_err(Deposed::refusal)?;
            let taken = clock::mono() - now.mono;
            grant.waits.iter_mut().for_each(|wait| *wait = wait.saturating_sub(taken));
        }
        Ok(grant)
    }

    /// Frees the buckets that have nothing in their windows.
    pub(crate) async fn sweep(&self) {
        loop {
            let now = clock::mono();
            if self
                .0
                .lock()
                .as_mut()
                .and_then(|(_, grantor)| grantor.sweep(now))
                .is_none_or(|next| now < next)
            {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn usage(&self, name: &str) -> Usage {
        self.0
            .lock()
            .as_mut()
            .map(|(_, grantor)| grantor.usage(name, clock::mono()))
            .unwrap_or_default()
    }
}

/// The grantor of a new term, which must account for every earlier one's grants.
fn inherit(term: u64, registry: &Registry) -> Grantor {
    let (mut grantor, now) = (Grantor::new(term), clock::now());
    for (name, named) in registry.throttles().iter() {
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

/// Buckets on the wire, each as its throttle and key.
type Buckets = Vec<(String, String)>;
/// A [`Stamp`] on the wire.
type Stamped = (u64, Micros, bool);

/// A [`Draw`] on the wire. Its defaults, and those of the answer, are for a rolling upgrade.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DrawCall {
    asker: u64,
    shared: Buckets,
    wants: Vec<(Buckets, u32, Option<Stamped>)>,
    #[serde(default)]
    refunds: Vec<(Buckets, u32, Stamped)>,
    lease: Option<Micros>,
    #[serde(default)]
    ahead: Micros,
}

/// A [`Grant`] on the wire.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GrantAnswer {
    granted: Vec<u32>,
    rooms: Vec<(u32, Micros)>,
    #[serde(default)]
    waits: Vec<Micros>,
    #[serde(default)]
    queued: Micros,
    lease: Micros,
    stamp: Stamped,
}

impl DrawCall {
    fn new(asker: u64, draw: &Draw) -> Self {
        let buckets = |class: &Class| {
            class
                .buckets()
                .iter()
                .map(|one| (one.throttle.to_string(), one.key.to_string()))
                .collect()
        };
        let want = |want: &Want| (buckets(&want.class), want.count, want.unused.map(stamped));
        let refund = |one: &Refund| (buckets(&one.buckets), one.count, stamped(one.stamp));
        Self {
            asker,
            shared: buckets(&draw.shared),
            wants: draw.wants.iter().map(want).collect(),
            refunds: draw.refunds.iter().map(refund).collect(),
            lease: Some(draw.lease),
            ahead: draw.ahead,
        }
    }
}

impl From<DrawCall> for Draw {
    fn from(call: DrawCall) -> Self {
        let class = |buckets: Buckets| {
            buckets
                .into_iter()
                .map(|(throttle, key)| Bucket { throttle: throttle.into(), key: key.into() })
                .collect()
        };
        let want = |(buckets, count, unused): (_, _, Option<_>)| Want {
            class: class(buckets),
            count,
            unused: unused.map(stamp),
        };
        let refund =
            |(buckets, count, at)| Refund { buckets: class(buckets), count, stamp: stamp(at) };
        Self {
            shared: class(call.shared),
            wants: call.wants.into_iter().map(want).collect(),
            refunds: call.refunds.into_iter().map(refund).collect(),
            lease: call.lease.unwrap_or(Micros::MAX),
            ahead: call.ahead,
        }
    }
}

impl From<Grant> for GrantAnswer {
    fn from(Grant { granted, waits, rooms, queued, lease, stamp, .. }: Grant) -> Self {
        Self {
            granted,
            waits,
            queued,
            rooms: rooms.iter().map(|room| (room.count, room.wait)).collect(),
            lease,
            stamp: stamped(stamp),
        }
    }
}

impl From<GrantAnswer> for Grant {
    fn from(answer: GrantAnswer) -> Self {
        let rooms = answer.rooms.into_iter().map(|(count, wait)| Room { count, wait }).collect();
        Self {
            granted: answer.granted,
            waits: answer.waits,
            queued: answer.queued,
            rooms,
            lease: answer.lease,
            stamp: stamp(answer.stamp),
            to_commit: Vec::new(),
        }
    }
}

fn stamped(stamp: Stamp) -> Stamped {
    (stamp.term, stamp.at, stamp.renewed)
}

fn stamp((term, at, renewed): Stamped) -> Stamp {
    Stamp { term, at, renewed }
}
