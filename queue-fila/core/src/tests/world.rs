//! One queue with a log, a disk and a clock that are all plain values.

use std::collections::{HashMap, VecDeque};

use crate::*;

pub(super) const START: Millis = 1_700_000_000_000;
pub(super) const LEASE: Millis = 20;

/// A message whose only header is `region`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Region(pub(super) Option<String>);

impl Fields for Region {
    fn header(&self, name: &str) -> Option<&str> {
        self.0.as_deref().filter(|_| name == "region")
    }

    fn attribute(&self, _: &str) -> Option<&str> {
        None
    }
}

pub(super) fn key(name: &str) -> Key {
    Key::new(Some(name))
}

pub(super) fn message(name: &str) -> Candidate<Region> {
    Candidate { key: key(name), ..Candidate::default() }
}

pub(super) fn job(name: &str, fields: JobFields) -> Candidate<Region> {
    Candidate { job: fields.boxed(), ..message(name) }
}

pub(super) fn costing(name: &str, cost: u32) -> Candidate<Region> {
    job(name, JobFields { cost, ..JobFields::default() })
}

pub(super) fn regional(name: &str, region: &str) -> Candidate<Region> {
    Candidate { body: Region(Some(region.into())), ..message(name) }
}

pub(super) fn rule(name: &str, count: u32, window: Millis, by: Option<Selector>) -> Rule {
    let limits = vec![Limit { count, window }];
    Rule {
        name: name.into(),
        by: by.into_iter().collect(),
        skip_missing: false,
        limits,
        by_cost: false,
        operator_count: None,
    }
}

pub(super) fn by_region() -> Option<Selector> {
    Some(Selector::Header("region".into()))
}

pub(super) fn terms(rule: &Rule) -> Terms {
    Terms { limits: rule.limits.clone(), lease: LEASE, by_cost: rule.by_cost }
}

pub(super) fn wants(prefetch: u32) -> Consumer {
    Consumer { side: Side::Main, prefetch, limit: None, lease: None, kind: LeaseKind::Attached }
}

pub(super) struct World {
    pub(super) now: Now,
    pub(super) policy: Policy,
    pub(super) ledger: Ledger,
    pub(super) leader: Leader<Region>,
    pub(super) grantor: Grantor,
    /// Batches that are proposed and not applied.
    pub(super) log: VecDeque<Batch<Body>>,
    /// Batches that are applied, of which the leader has not heard.
    pub(super) applied: VecDeque<Batch<Body>>,
    pub(super) disk: HashMap<Seq, Region>,
    /// What has been released and not taken.
    pub(super) inbox: VecDeque<Delivery>,
}

impl World {
    pub(super) fn new(policy: Policy) -> Self {
        let (now, ledger) = (Now { wall: START, mono: 0 }, Ledger::default());
        let mut world = Self {
            leader: lead(&ledger, &Policy::default(), now, None),
            grantor: Grantor::new(1),
            policy: Policy::default(),
            log: VecDeque::new(),
            applied: VecDeque::new(),
            disk: HashMap::new(),
            inbox: VecDeque::new(),
            now,
            ledger,
        };
        world.set_policy(policy);
        world
    }

    pub(super) fn set_policy(&mut self, policy: Policy) {
        for rule in &policy.throttles {
            let terms = Terms { lease: policy.max_token_lease, ..terms(rule) };
            self.grantor.declare(rule.name.clone(), terms);
        }
        self.leader.set_policy(&self.ledger, Side::Main, policy.clone(), self.now);
        self.policy = policy;
    }

    /// Elects a new leader over a ledger that went through a checkpoint. The log's tail is lost.
    pub(super) fn restart(&mut self) {
        self.restart_in_doubt(None);
    }

    /// The same, with a clock that is only trusted up to some time.
    pub(super) fn restart_in_doubt(&mut self, trusted: Option<Millis>) {
        self.log.clear();
        self.applied.clear();
        self.ledger = Ledger::restore(self.ledger.image().clone());
        self.leader = lead(&self.ledger, &self.policy, self.now, trusted);
    }

    pub(super) fn pass(&mut self, span: Micros) {
        self.now.wall += (self.now.mono + span) / 1000 - self.now.mono / 1000;
        self.now.mono += span;
    }

    pub(super) fn propose(&mut self) -> bool {
        self.leader.release(&self.ledger, self.now);
        self.inbox.extend(self.leader.outputs().deliveries.drain(..));
        self.leader.step(&self.ledger, self.now);
        let Some(Batch { serial, time, commands }) = self.leader.seal(&self.ledger) else {
            return false;
        };
        let commands = commands.into_iter().map(|command| self.store(command)).collect();
        self.log.push_back(Batch { serial, time, commands });
        true
    }

    pub(super) fn apply(&mut self) -> bool {
        let Some(batch) = self.log.pop_front() else { return false };
        assert!(self.ledger.apply(batch.clone()));
        self.applied.push_back(batch);
        true
    }

    pub(super) fn land(&mut self) -> Option<Batch<Body>> {
        let batch = self.applied.pop_front()?;
        self.leader.committed(&self.ledger, self.now);
        self.inbox.extend(self.leader.outputs().deliveries.drain(..));
        Some(batch)
    }

    pub(super) fn grant(&mut self) -> bool {
        let Some((side, draw)) = self.leader.outputs().draws.pop() else { return false };
        let grant = self.grantor.draw(1, &draw, self.now.mono);
        self.leader.granted(&self.ledger, side, &grant, self.now);
        self.inbox.extend(self.leader.outputs().deliveries.drain(..));
        true
    }

    pub(super) fn index(&mut self, most: usize) -> bool {
        let unindexed = self.leader.unindexed(&self.ledger, most);
        for (seq, _) in &unindexed {
            self.leader.index(&self.ledger, *seq, &self.disk[seq], self.now);
        }
        !unindexed.is_empty()
    }

    /// Does everything that can be done without time passing.
    pub(super) fn settle_down(&mut self) {
        while self.propose()
            | self.apply()
            | self.land().is_some()
            | self.grant()
            | self.index(4096)
            || self.idle_for() == Some(0)
        {}
    }

    pub(super) fn idle_for(&self) -> Option<Micros> {
        self.leader.idle_for(&self.ledger, Micros::MAX)
    }

    /// Lets `span` milliseconds pass, waking only when the leader asks to be.
    pub(super) fn wait(&mut self, span: Millis) {
        let end = self.now.mono + span * 1000;
        self.settle_down();
        while self.now.mono < end {
            self.pass(self.idle_for().unwrap_or(Micros::MAX).min(end - self.now.mono));
            self.settle_down();
        }
    }

    pub(super) fn enqueue(
        &mut self,
        messages: impl IntoIterator<Item = Candidate<Region>>,
    ) -> Vec<Admission> {
        let admissions =
            self.leader.enqueue(&self.ledger, None, messages.into_iter().map(Ok), self.now);
        self.settle_down();
        admissions.unwrap()
    }

    pub(super) fn fill(&mut self, message: Candidate<Region>, count: usize) {
        self.enqueue(std::iter::repeat_n(message, count));
    }

    pub(super) fn consume(
        &mut self,
        id: ConsumerId,
        wants: Consumer,
        held: &[Token],
    ) -> Vec<Token> {
        let lost = self.leader.consume(&self.ledger, id, wants, held, self.now);
        self.settle_down();
        lost
    }

    pub(super) fn settle(&mut self, delivery: &Delivery, action: Action<Region>) -> bool {
        let done =
            self.leader.settle(&self.ledger, delivery.seq, delivery.lease.token, action, self.now);
        self.settle_down();
        done
    }

    #[track_caller]
    pub(super) fn take(&mut self) -> Delivery {
        self.inbox.pop_front().expect("a delivery")
    }

    /// Acks the next `count` deliveries, or as many as come without time passing.
    pub(super) fn work(&mut self, count: usize) -> Vec<Delivery> {
        let next = |_| self.inbox.pop_front().inspect(|one| assert!(self.settle(one, Action::Ack)));
        (0..count).map_while(next).collect()
    }

    /// Acks whatever comes in the next `span` milliseconds, at once.
    pub(super) fn work_for(&mut self, span: Millis) -> Vec<Delivery> {
        let done = (0..span).flat_map(|_| {
            let done = self.work(usize::MAX);
            self.wait(1);
            done
        });
        done.collect()
    }

    /// Acks the next `count` deliveries, each `span` after the one before.
    pub(super) fn work_slowly(&mut self, count: usize, span: Millis) -> Vec<Delivery> {
        let next = |_| {
            self.pass(span * 1000);
            self.work(1).pop().expect("a delivery")
        };
        (0..count).map(next).collect()
    }

    pub(super) fn report(&mut self, side: Side) -> Report {
        self.leader.report(&self.ledger, side, self.now)
    }

    pub(super) fn obstacles(&mut self) -> Vec<(Obstacle, u64)> {
        self.report(Side::Main).obstacles.into_iter().collect()
    }

    fn store(&mut self, command: Command<Region>) -> Command<Body> {
        match command {
            Command::Bound(id, progress) => Command::Bound(id, progress),
            Command::Enqueue(seq, Submission { key, weight, extra, seen, body }) => {
                self.disk.insert(seq, body);
                Command::Enqueue(
                    seq,
                    Submission { key, weight, extra, seen, body: Body { at: seq, len: 10 } },
                )
            }
            Command::Receipt { producer, oldest, receipt } => {
                Command::Receipt { producer, oldest, receipt }
            }
            Command::Lease(seq, lease) => Command::Lease(seq, lease),
            Command::Remove(seq) => Command::Remove(seq),
            Command::End(seq, state, keep, result) => {
                Command::End(seq, state, keep, result.map(|_| Box::new(Body { at: 0, len: 5 })))
            }
            Command::Note(seq, note) => Command::Note(seq, note),
            Command::HoldKey(side, key, until) => Command::HoldKey(side, key, until),
            Command::Schedule(name, schedule) => Command::Schedule(name, schedule),
            Command::Ticked(name, ticks) => Command::Ticked(name, ticks),
            Command::Return(seq) => Command::Return(seq),
            Command::Retry(seq, due, error) => Command::Retry(seq, due, error),
            Command::Bury(seq, cause) => Command::Bury(seq, cause),
            Command::Redrive(seq, expires) => Command::Redrive(seq, expires),
            Command::Reschedule(seq, due) => Command::Reschedule(seq, due),
            Command::Forget(last) => Command::Forget(last),
            Command::Doubt(trusted) => Command::Doubt(trusted),
            Command::Rewind(window) => Command::Rewind(window),
        }
    }
}

fn lead(ledger: &Ledger, policy: &Policy, now: Now, trusted: Option<Millis>) -> Leader<Region> {
    let mut leader = Leader::new(ledger, [policy.clone(), Policy::default()], now, now.mono);
    leader.doubt_time(ledger, trusted);
    while !leader.load(ledger, now) {}
    leader
}

pub(super) fn count_of(deliveries: &[Delivery], name: &str) -> usize {
    deliveries.iter().filter(|one| one.message.key.name() == Some(name)).count()
}

pub(super) fn seqs(deliveries: &[Delivery]) -> Vec<Seq> {
    deliveries.iter().map(|one| one.seq).collect()
}

pub(super) fn nack() -> Action<Region> {
    Action::Nack { delay: None, error: Some("boom".into()) }
}
