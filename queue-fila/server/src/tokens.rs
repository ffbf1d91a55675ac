//! The grantor of throttle tokens, which runs on the meta group's leader.

use std::collections::BTreeSet;

use fila_core::{Bucket, Draw, Grant, Grantor, Micros, Millis, Terms, Usage};
use parking_lot::Mutex;

use crate::{
    clock,
    meta::{Change, Granted, Registry},
    raft::Group,
};

/// How long a queue waits before it asks again, when the meta group cannot answer.
const RETRY: Micros = 100_000;

pub(crate) struct Tokens {
    grantor: Mutex<Grantor>,
}

impl Tokens {
    /// The grantor of a new term, which must account for every earlier one's grants.
    pub(crate) fn inherit(term: u64, registry: &Registry) -> Self {
        let (mut grantor, now) = (Grantor::new(term), clock::now());
        for (name, named) in registry.throttles().iter() {
            grantor.inherit(name.as_str().into(), named.terms(), now.mono);
            for ((at, key), count) in named.grants.iter() {
                let bucket = Bucket { throttle: name.as_str().into(), key: key.as_str().into() };
                // One from further ahead than it can have been dated means the clock stepped back.
                let offset = (*at as i64 - now.wall as i64).min(2 * Terms::COMMIT_SLACK as i64);
                grantor.inherit_grant(&bucket, *count, offset, now.mono);
            }
        }
        Self { grantor: Mutex::new(grantor) }
    }

    /// Takes on the terms of the throttles that have `changed`.
    pub(crate) fn follow(&self, registry: &Registry, changed: &BTreeSet<String>) {
        let mut grantor = self.grantor.lock();
        for name in changed {
            match registry.throttles().get(name) {
                Some(named) => grantor.declare(name.as_str().into(), named.terms()),
                None => grantor.withdraw(name),
            }
        }
    }

    /// Answers the leader of one side of a queue, which `asker` tells from all others.
    pub(crate) async fn draw(&self, meta: &Group<Registry>, asker: u64, draw: &Draw) -> Grant {
        // A grantor that has been deposed without knowing it must not grant beside its successor.
        if meta.confirm().await.is_err() {
            return draw.deny(RETRY);
        }
        let now = clock::now();
        let mut grant = self.grantor.lock().draw(asker, draw, now.mono);
        let granted = |(bucket, count): (Bucket, u32)| {
            let at = dated(now.wall);
            Granted {
                throttle: bucket.throttle.to_string(),
                key: bucket.key.to_string(),
                at,
                count: count.into(),
            }
        };
        let grants: Vec<Granted> = grant.to_commit.drain(..).map(granted).collect();
        if !grants.is_empty()
            && meta.commit(&Change::Grants { time: now.wall, grants }).await.is_err()
        {
            return draw.deny(RETRY);
        }
        grant
    }

    /// Frees the buckets that have nothing in their windows.
    pub(crate) async fn sweep(&self) {
        loop {
            let now = clock::mono();
            if self.grantor.lock().sweep(now).is_none_or(|next| now < next) {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn usage(&self, name: &str) -> Usage {
        self.grantor.lock().usage(name, clock::mono())
    }
}

/// The time that a grant made at `wall` is committed under. Rounding up keeps a busy bucket to a
/// few records a second.
fn dated(wall: Millis) -> Millis {
    (wall + 1 + Terms::COMMIT_SLACK).next_multiple_of(250)
}
