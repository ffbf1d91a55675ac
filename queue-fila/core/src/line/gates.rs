//! What a leader has heard about buckets that ran out, and who waits for each.
//!
//! Gates only save pointless draws. The grantor enforces the limits.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::fifo::{Fifo, Ticket};
use crate::{Bucket, Micros, Room, table::trim};

/// How soon more waiters are let through, in case the first ones cannot use their tokens.
const FOLLOW_UP: Micros = 1000;

#[derive(Debug, Default)]
pub(super) struct Gates {
    gates: HashMap<Bucket, Gate>,
    alarms: BTreeSet<(Micros, Bucket)>,
}

#[derive(Debug, Default)]
pub(super) struct Gate {
    /// How many more messages may be picked.
    room: u32,
    /// When to let waiters through, and for how many tokens.
    alarm: Option<(Micros, u32)>,
    /// The parked runs of quiet keys and of backlogged ones.
    pub(super) waiters: [Fifo; 2],
}

/// Where a run is parked.
#[derive(Debug)]
pub(super) struct Parking {
    pub(super) bucket: Bucket,
    list: usize,
    ticket: Ticket,
}

impl Gates {
    pub(super) fn is_closed(&self, bucket: &Bucket) -> bool {
        self.gates.get(bucket).is_some_and(|gate| gate.room == 0)
    }

    pub(super) fn get(&self, bucket: &Bucket) -> Option<&Gate> {
        self.gates.get(bucket)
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

    pub(super) fn park(
        &mut self,
        bucket: &Bucket,
        run: usize,
        backlogged: bool,
        first: bool,
    ) -> Parking {
        let list = usize::from(backlogged);
        let waiters = &mut self.gates.entry(bucket.clone()).or_default().waiters[list];
        let ticket = if first { waiters.push_front(run) } else { waiters.push_back(run) };
        Parking { bucket: bucket.clone(), list, ticket }
    }

    pub(super) fn unpark(&mut self, parking: &Parking) {
        if let Some(gate) = self.gates.get_mut(&parking.bucket) {
            gate.waiters[parking.list].remove(parking.ticket);
        }
    }

    /// Takes in what the grantor said of a bucket.
    pub(super) fn update(&mut self, bucket: &Bucket, room: Room, now: Micros) {
        if room.wait > 0 || self.gates.contains_key(bucket) {
            self.gates.entry(bucket.clone()).or_default().room = 0;
            self.set_alarm(bucket, now + room.wait, room.count);
        }
    }

    /// Makes every gate ask again, because the limits changed.
    pub(super) fn reconsider(&mut self, now: Micros) {
        let buckets: BTreeSet<Bucket> = self.gates.keys().cloned().collect();
        buckets.iter().for_each(|bucket| self.set_alarm(bucket, now, 1));
    }

    pub(super) fn next_alarm(&self) -> Option<Micros> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Opens one gate whose time has come, and says for how many messages to unpark its waiters.
    pub(super) fn open_next(&mut self, now: Micros) -> Option<(Bucket, u32)> {
        self.next_alarm().filter(|at| *at <= now)?;
        let (_, bucket) = self.alarms.pop_first()?;
        let gate = self.gates.get_mut(&bucket)?;
        let (_, count) = gate.alarm.take()?;
        if gate.room == 0 {
            gate.room = count;
        }
        Some((bucket, count))
    }

    /// Follows [`open_next`](Self::open_next), once the waiters for `count` messages are gone.
    pub(super) fn opened(&mut self, bucket: &Bucket, count: u32, had_waiters: bool, now: Micros) {
        let Some(gate) = self.gates.get(bucket) else { return };
        if gate.waiters.iter().any(|waiters| waiters.front().is_some()) {
            self.set_alarm(bucket, now + FOLLOW_UP, count.saturating_mul(2));
        } else if had_waiters {
            // Keep the count of its room for a while, or the next pick would overdraw it.
            self.set_alarm(bucket, now + 1000 * FOLLOW_UP, count);
        } else {
            self.gates.remove(bucket);
            trim(&mut self.gates);
        }
    }

    fn set_alarm(&mut self, bucket: &Bucket, at: Micros, count: u32) {
        let Some(gate) = self.gates.get_mut(bucket) else { return };
        if let Some((old, _)) = gate.alarm.replace((at, count)) {
            self.alarms.remove(&(old, bucket.clone()));
        }
        self.alarms.insert((at, bucket.clone()));
    }
}
