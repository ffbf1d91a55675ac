//! What a leader has heard about buckets that ran out, and who waits for each.
//!
//! Gates only save pointless draws. The grantor enforces the limits.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{
    fair_queue::{FairQueue, Tag, Ticket},
    turns::Standing,
};
use crate::{Bucket, Micros, Room, table::trim};

/// How soon more waiters are let through, in case the first ones cannot use their tokens.
const FOLLOW_UP: Micros = 1000;

#[derive(Debug, Default)]
pub(super) struct Gates {
    gates: HashMap<Bucket, Gate>,
    timers: BTreeSet<(Micros, Bucket)>,
}

#[derive(Debug, Default)]
pub(super) struct Gate {
    /// How many more messages may be picked.
    room: u32,
    /// When to let waiters through, and for how many tokens.
    timer: Option<(Micros, u32)>,
    /// For how many tokens it last opened.
    opened_for: u32,
    /// The parked runs of keys with a head start, and of backlogged ones.
    pub(super) waiters: [FairQueue; 2],
    /// The tag of each list's first waiter when it last opened.
    clocks: [Tag; 2],
}

/// Where a run is parked.
#[derive(Debug)]
pub(super) struct Parking {
    pub(super) bucket: Bucket,
    list: usize,
    tag: Tag,
    ticket: Ticket,
}

impl Gates {
    pub(super) fn is_closed(&self, bucket: &Bucket) -> bool {
        self.gates.get(bucket).is_some_and(|gate| gate.room == 0)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Bucket, &Gate)> {
        self.gates.iter()
    }

    /// Counts a pick, whose draw will bring news of the bucket.
    pub(super) fn pass(&mut self, bucket: &Bucket) {
        if let Some(gate) = self.gates.get_mut(bucket) {
            gate.room = gate.room.saturating_sub(1);
        }
    }

    /// Parks a run that was `behind` the first waiter, and has since `drawn` tokens for which its key was
    /// charged `units`. What it drew
    /// while the gate was not rationing them is not held against it.
    pub(super) fn park(
        &mut self,
        bucket: &Bucket,
        run: usize,
        standing: &Standing,
        behind: Tag,
        (drawn, units): (u64, u64),
    ) -> Parking {
        let gate = self.gates.entry(bucket.clone()).or_default();
        let list = usize::from(standing.is_backlogged());
        let rationed = units / drawn.max(1) * drawn.min(gate.opened_for.into());
        let tag = gate.clocks[list] + behind + standing.span(rationed);
        let ticket = gate.waiters[list].push_back(tag, run);
        Parking { bucket: bucket.clone(), list, tag, ticket }
    }

    pub(super) fn unpark(&mut self, parking: &Parking) {
        if let Some(gate) = self.gates.get_mut(&parking.bucket) {
            gate.waiters[parking.list].remove(parking.tag, parking.ticket);
        }
    }

    /// Moves a parked run forward by `span`, for a pick that got no token.
    pub(super) fn move_up(&mut self, parking: &mut Parking, run: usize, span: Tag) {
        let Some(gate) = self.gates.get_mut(&parking.bucket) else { return };
        let waiters = &mut gate.waiters[parking.list];
        waiters.remove(parking.tag, parking.ticket);
        parking.tag = parking.tag.saturating_sub(span).max(gate.clocks[parking.list]);
        parking.ticket = waiters.push_front(parking.tag, run);
    }

    pub(super) fn first_waiter(&self, bucket: &Bucket, list: usize) -> Option<(Tag, usize)> {
        self.gates.get(bucket)?.waiters[list].front()
    }

    /// Moves a list's clock on to its first waiter, if it has one, and gives that.
    pub(super) fn advance_clock(&mut self, bucket: &Bucket, list: usize) -> Option<Tag> {
        let gate = self.gates.get_mut(bucket)?;
        gate.clocks[list] = gate.waiters[list].front()?.0;
        Some(gate.clocks[list])
    }

    /// Takes in what the grantor said of a bucket.
    pub(super) fn update(&mut self, bucket: &Bucket, room: Room, now: Micros) {
        if room.wait > 0 || self.gates.contains_key(bucket) {
            self.gates.entry(bucket.clone()).or_default().room = 0;
            self.set_timer(bucket, now + room.wait, room.count);
        }
    }

    /// Makes a gate ask again at once, because `count` of its tokens are being given back.
    pub(super) fn reopen(&mut self, bucket: &Bucket, count: u32, now: Micros) {
        self.set_timer(bucket, now, count);
    }

    /// Makes every gate ask again, because the limits changed.
    pub(super) fn reconsider(&mut self, now: Micros) {
        let buckets: BTreeSet<Bucket> = self.gates.keys().cloned().collect();
        buckets.iter().for_each(|bucket| self.set_timer(bucket, now, 1));
    }

    pub(super) fn next_timer(&self) -> Option<Micros> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Opens one gate whose time has come, and says for how many messages to unpark its waiters.
    pub(super) fn open_next(&mut self, now: Micros) -> Option<(Bucket, u32)> {
        self.next_timer().filter(|at| *at <= now)?;
        let (_, bucket) = self.timers.pop_first()?;
        let gate = self.gates.get_mut(&bucket)?;
        let (_, count) = gate.timer.take()?;
        gate.opened_for = count;
        if gate.room == 0 {
            gate.room = count;
        }
        Some((bucket, count))
    }

    /// Follows [`open_next`](Self::open_next), once the waiters for `count` messages are gone.
    pub(super) fn opened(&mut self, bucket: &Bucket, count: u32, had_waiters: bool, now: Micros) {
        let Some(gate) = self.gates.get(bucket) else { return };
        if gate.waiters.iter().any(|waiters| !waiters.is_empty()) {
            self.set_timer(bucket, now + FOLLOW_UP, count.saturating_mul(2));
        } else if had_waiters {
            // Keep the count of its room for a while, or the next pick would overdraw it.
            self.set_timer(bucket, now + 1000 * FOLLOW_UP, count);
        } else {
            self.gates.remove(bucket);
            trim(&mut self.gates);
        }
    }

    fn set_timer(&mut self, bucket: &Bucket, at: Micros, count: u32) {
        let Some(gate) = self.gates.get_mut(bucket) else { return };
        if let Some((old, _)) = gate.timer.replace((at, count)) {
            self.timers.remove(&(old, bucket.clone()));
        }
        self.timers.insert((at, bucket.clone()));
    }
}
