//! Throttles whose draws cross a network, and whose leases wait for a disk.

use std::collections::BTreeMap;

use super::world::*;
use crate::*;

const SECOND: Micros = 1_000_000;

enum Event {
    Arrives(Draw),
    Answered(Grant),
    Committed,
    Bounded(Millis),
}

/// One queue that is `round_trip` away from the grantor and from its own quorum.
struct Cluster {
    world: World,
    round_trip: Micros,
    sync: Micros,
    rng: fastrand::Rng,
    events: BTreeMap<(Micros, u64), Event>,
    scheduled: u64,
    /// When the last batch commits. None overtakes another.
    committed_at: Micros,
    times: Vec<Micros>,
}

impl Cluster {
    fn new(rule: Rule, round_trip: Millis, sync: Millis) -> Self {
        let mut world = World::new(Policy { throttles: vec![rule], ..Policy::default() });
        world.fill(regional("a", "eu"), 5000);
        Self {
            world,
            round_trip: round_trip * 1000,
            sync: sync * 1000,
            rng: fastrand::Rng::with_seed(round_trip + sync),
            events: BTreeMap::new(),
            scheduled: 0,
            committed_at: 0,
            times: Vec::new(),
        }
    }

    /// When something that takes about `span` is over.
    fn after(&mut self, span: Micros) -> Micros {
        self.world.now.mono + span + self.rng.u64(..=span / 10)
    }

    fn schedule(&mut self, at: Micros, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    /// Goes on to the next event, or to `end`. Gives how many messages were released and acked.
    fn step(&mut self, end: Micros) -> usize {
        if self.world.propose() {
            self.committed_at = self.after(self.round_trip + self.sync).max(self.committed_at);
            self.schedule(self.committed_at, Event::Committed);
        }
        if let Some((_, draw)) = self.world.leader.outputs().draws.pop() {
            // Half a round trip to get there, and a whole one for the grantor to confirm its lead.
            let at = self.after(self.round_trip * 3 / 2);
            self.schedule(at, Event::Arrives(draw));
        }
        if let Some(lease) = self.world.leader.outputs().token_lease.take() {
            let at = self.after(4 * self.round_trip + self.sync);
            self.schedule(at, Event::Bounded(lease));
        }
        if self.world.inbox.is_empty() {
            let now = self.world.now.mono;
            let timer = self.world.idle_for().map_or(end, |wait| end.min(now + wait));
            let due = self.events.first_entry().filter(|first| first.key().0 <= timer);
            let due = due.map(|first| first.remove_entry());
            self.world.pass(due.as_ref().map_or(timer, |((at, _), _)| *at).saturating_sub(now));
            due.into_iter().for_each(|(_, event)| self.handle(event));
        }
        let World { leader, ledger, now, inbox, .. } = &mut self.world;
        for one in &*inbox {
            assert!(leader.settle(ledger, one.seq, one.lease.token, Action::Ack, *now));
            self.times.push(now.mono);
        }
        inbox.drain(..).count()
    }

    fn handle(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Arrives(draw) => {
                let grant = world.grantor.draw(1, &draw, world.now.mono);
                let at = self.after(self.round_trip / 2);
                self.schedule(at, Event::Answered(Grant { queued: self.round_trip, ..grant }));
            }
            Event::Answered(grant) => {
                world.leader.granted(&world.ledger, Side::Main, &grant, world.now);
                world.inbox.extend(world.leader.outputs().deliveries.drain(..));
            }
            Event::Committed => assert!(world.apply() && world.land().is_some()),
            Event::Bounded(lease) => {
                world.set_policy(Policy { max_token_lease: lease, ..world.policy.clone() });
            }
        }
    }

    fn run(&mut self, span: Micros) {
        let end = self.world.now.mono + span;
        while self.world.now.mono < end {
            self.step(end);
        }
    }

    fn consume(&mut self, id: ConsumerId, wants: Consumer) {
        self.world.leader.consume(&self.world.ledger, id, wants, &[], self.world.now);
    }

    /// Checks that no second has more than `limit`, and gives the part of it that was delivered from
    /// the fifth second on.
    fn reached(&self, limit: usize) -> f64 {
        assert!(self.times.windows(limit + 1).all(|run| run[limit] - run[0] >= SECOND));
        let late = self.times.iter().filter(|at| **at >= 5 * SECOND).count();
        late as f64 / limit as f64 / (self.world.now.mono as f64 / 1e6 - 5.0)
    }
}

#[test]
fn a_throttle_stays_near_its_limit_and_never_passes_it_on_any_network_and_disk() {
    let settings =
        [(0, 0, 0.96), (10, 1, 0.95), (30, 25, 0.92), (0, 400, 0.9), (100, 5, 0.8), (200, 5, 0.65)];
    for (round_trip, sync, least) in settings {
        for by in [None, by_region()] {
            let mut cluster = Cluster::new(rule("t", 50, 1000, by), round_trip, sync);
            cluster.consume(1, wants(256));
            cluster.run(65 * SECOND);
            let reached = cluster.reached(50);
            assert!(reached >= least, "{reached} at {round_trip} ms away with syncs of {sync} ms");
        }
    }
}

#[test]
fn polls_that_do_not_wait_get_a_throttles_limit_on_a_slow_disk() {
    let mut cluster = Cluster::new(rule("t", 20, 1000, None), 0, 25);
    for id in 1..1500 {
        cluster.consume(id, Consumer { limit: Some(10), kind: LeaseKind::Detached, ..wants(10) });
        cluster.step(cluster.world.now.mono);
        while cluster.world.leader.is_serving(id) {
            cluster.step(Micros::MAX);
        }
        cluster.world.leader.cancel(&cluster.world.ledger, id, &[], cluster.world.now);
        cluster.run(20_000);
    }
    assert!(cluster.reached(20) >= 0.9, "{}", cluster.reached(20));
}

#[test]
fn the_tokens_of_consumers_that_leave_before_their_deliveries_are_not_lost() {
    let mut cluster = Cluster::new(rule("t", 5, 3_600_000, None), 0, 25);
    for id in 1..10 {
        cluster.consume(id, wants(9));
        cluster.run(10_000);
        cluster.world.leader.cancel(&cluster.world.ledger, id, &[], cluster.world.now);
        cluster.run(100_000);
    }
    assert!(cluster.times.is_empty() && cluster.world.leader.outputs().wasted["t"] == 45);
    cluster.consume(10, wants(9));
    cluster.run(SECOND);
    assert_eq!(cluster.times.len(), 5);
}

#[test]
fn the_committed_bound_rises_with_a_slow_disk_and_falls_again() {
    let mut cluster = Cluster::new(rule("t", 10, 1000, None), 0, 1);
    cluster.consume(1, wants(9));
    let bounds = [1, 300, 1].map(|sync| {
        cluster.sync = sync * 1000;
        cluster.run(150 * SECOND);
        cluster.world.policy.max_token_lease
    });
    assert!(matches!(bounds, [20, 640 | 1280, 20]), "{bounds:?}");
    assert!(cluster.reached(10) > 0.9);
}
