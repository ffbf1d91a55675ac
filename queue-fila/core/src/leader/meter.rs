//! What each delivery counts for, where keys share time or costs, or a throttle counts costs.
//!
//! A job's time is only known when it ends. So its key is charged what its jobs have lately taken,
//! more whenever the job outlasts that, and at the end the difference.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{
    Leader,
    hold::{Hold, Meter, Stage},
};
use crate::{Correction, Fields, Key, Message, Micros, Policy, Seq, ShareBy, Side, Stamp};

/// What a job is taken to last before any has ended.
const FIRST_GUESS: Micros = 100_000;
/// The most keys whose jobs' times are remembered. Past it they are learnt afresh.
const KEYS: usize = 65_536;

#[derive(Debug, Default)]
pub(super) struct Meters {
    /// How long each key's jobs have lately taken, and all together.
    times: HashMap<Key, Micros>,
    time_of_all: Option<Micros>,
    overruns: BTreeSet<(Micros, Seq)>,
}

impl Meters {
    /// The meter for a message that is about to be picked, if its queue needs one.
    pub(super) fn open(
        &self,
        policy: &Policy,
        message: &Message,
        weight: impl FnOnce() -> u16,
    ) -> Option<Box<Meter>> {
        policy.is_metered().then(|| {
            let (share_by, cost) = (policy.share_by, message.cost());
            let units = match share_by {
                ShareBy::Messages => 1,
                ShareBy::Cost => cost.into(),
                ShareBy::Time => {
                    let time = self.times.get(&message.key).copied().or(self.time_of_all);
                    time.unwrap_or(FIRST_GUESS)
                }
            };
            Box::new(Meter { share_by, weight: weight(), units, cost, since: None, stamp: None })
        })
    }

    fn learn(&mut self, key: &Key, time: Micros) {
        let smooth = |old: Option<Micros>| old.map_or(time, |old| (3 * old + time) / 4).max(1);
        self.remember(key, smooth);
        self.time_of_all = Some(smooth(self.time_of_all));
    }

    fn remember(&mut self, key: &Key, time: impl FnOnce(Option<Micros>) -> Micros) {
        if self.times.len() >= KEYS {
            self.times.clear();
        }
        self.times.insert(key.clone(), time(self.times.get(key).copied()));
    }
}

impl<B: Fields> Leader<B> {
    /// Notes that a hold has been delivered.
    pub(super) fn start_meter(&mut self, seq: Seq, stamp: Option<Stamp>) {
        let Some(meter) = self.holds.get_mut(&seq).and_then(|hold| hold.meter.as_mut()) else {
            return;
        };
        (meter.since, meter.stamp) = (Some(self.now.mono), stamp);
        self.meters.overruns.extend(meter.overrun_at().map(|at| (at, seq)));
    }

    /// Charges for one job that has outlasted what it was charged, if there is one.
    pub(super) fn charge_overrun(&mut self) -> bool {
        let now = self.now.mono;
        let Some(&(at, seq)) = self.meters.overruns.first().filter(|(at, _)| *at <= now) else {
            return false;
        };
        self.meters.overruns.remove(&(at, seq));
        if let Some(Hold { side, key, meter: Some(meter), .. }) = self.holds.get_mut(&seq) {
            let more = now - at + (meter.units / 4).max(1000);
            meter.units += more;
            // Its key's next job may well take as long.
            self.meters.remember(key, |old| old.unwrap_or(0).max(meter.units));
            self.waiting[*side as usize].adjust(key, meter.weight, more.into());
            self.meters.overruns.insert((at + more, seq));
        }
        true
    }

    /// Takes a delivery's true cost, for its key's share and for the throttles that count costs.
    pub(super) fn correct_cost(&mut self, seq: Seq, cost: u32) {
        let Some(Hold { side, class, meter: Some(meter), .. }) = self.holds.get_mut(&seq) else {
            return;
        };
        let (declared, waiting) = (meter.cost, &mut self.waiting[*side as usize]);
        meter.cost = cost;
        let correction = match meter.stamp {
            _ if cost > declared => Correction::Excess(cost - declared),
            Some(stamp) if cost < declared => Correction::Unused(declared - cost, stamp),
            _ => return,
        };
        let rules = waiting.policy().throttles.iter().filter(|rule| rule.by_cost);
        let buckets: Vec<_> = rules.filter_map(|rule| rule.bucket_among(class)).collect();
        for bucket in buckets {
            if cost < declared {
                waiting.reopen(&bucket, 1, self.now.mono);
            }
            self.draws[*side as usize].corrections.push((bucket, correction));
        }
    }

    /// Charges the key of a hold that has ended for what it really used.
    pub(super) fn close_meter(&mut self, seq: Seq, hold: &Hold) {
        // One that is only picked is put back, and its charge with it.
        let Some(meter) = hold.meter.as_deref().filter(|_| hold.stage != Stage::Drawing) else {
            return;
        };
        meter.overrun_at().map(|at| self.meters.overruns.remove(&(at, seq)));
        let used = match (meter.share_by, meter.since) {
            (ShareBy::Messages, _) => return,
            (_, None) => 0,
            (ShareBy::Cost, Some(_)) => meter.cost.max(1).into(),
            (ShareBy::Time, Some(since)) => {
                self.meters.learn(&hold.key, self.now.mono - since);
                (self.now.mono - since).max(1)
            }
        };
        let difference = i128::from(used) - i128::from(meter.units);
        if difference != 0 {
            self.waiting[hold.side as usize].adjust(&hold.key, meter.weight, difference);
        }
        if hold.side == Side::Main {
            self.outputs.used.push((hold.key.clone(), used));
        }
    }

    /// Charges nothing more for a side's holds, whose units the scheduler no longer counts in.
    pub(super) fn stop_charging(&mut self, side: Side) {
        for (seq, hold) in self.holds.iter_mut().filter(|(_, hold)| hold.side == side) {
            let Some(meter) = &mut hold.meter else { continue };
            meter.overrun_at().map(|at| self.meters.overruns.remove(&(at, *seq)));
            meter.share_by = ShareBy::Messages;
        }
    }
}
