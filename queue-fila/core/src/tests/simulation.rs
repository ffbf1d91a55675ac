//! Random traffic, faults and clock jumps from a seed, with the promises checked at every step.
//!
//! `FILA_SEEDS=10000` runs more seeds than the default.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;

use super::world::*;
use crate::*;

const CLIENTS: ConsumerId = 4;
const PREFETCH: u32 = 4;
const KEYS: [&str; 4] = ["a", "b", "c", "d"];
const SHARES: [ShareBy; 3] = [ShareBy::Messages, ShareBy::Time, ShareBy::Cost];
const REGIONS: [&str; 2] = ["eu", "us"];

#[test]
fn the_promises_hold_under_any_seed() {
    let seeds = std::env::var("FILA_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let mut delivered = 0;
    for seed in 0..seeds {
        let run = std::panic::catch_unwind(|| Simulation::new(seed).run());
        delivered += run.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    assert!(delivered > 100 * seeds, "the runs did too little to show anything: {delivered}");
}

struct Client {
    side: Side,
    kind: LeaseKind,
    connected: bool,
    held: Vec<Delivery>,
}

struct Simulation {
    rng: Rng,
    world: World,
    /// Applies the same batches, and never restarts.
    replica: Ledger,
    clients: BTreeMap<ConsumerId, Client>,
    /// The one producer's latest request.
    request: (u64, Vec<Candidate<Region>>),
    /// How many messages each request was found to have added.
    added_by: BTreeMap<u64, usize>,
    /// The messages that the leader must account for.
    known: BTreeSet<Seq>,
    /// Those that someone had a right to delete.
    deletable: BTreeSet<Seq>,
    deleted: BTreeSet<Seq>,
    purging: bool,
    latest_token: HashMap<Seq, Token>,
    /// The times and tokens of each bucket's deliveries.
    drawn: HashMap<Bucket, Vec<(Micros, u32)>>,
    committed_grants: Vec<(Bucket, u32, Micros)>,
    ever_dead: BTreeSet<Seq>,
    /// How each job has ended, as far as the ledger has shown.
    ended: HashMap<Seq, JobState>,
    delivered: u64,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let long = Limit { count: 150, window: 11_000 };
        let throttles = [
            Rule {
                limits: vec![Limit { count: 12, window: 100 }, long],
                by_cost: rng.bool(),
                ..rule("all", 0, 0, None)
            },
            Rule { skip_missing: rng.bool(), ..rule("region", 3, 50, by_region()) },
            Rule { by_cost: rng.bool(), ..rule("tenant", 4, 200, Some(Selector::Key)) },
        ];
        let policy = Policy {
            visibility_timeout: rng.u64(50..2000),
            quantum: rng.u32(1..20),
            share_by: rng.choice(SHARES).unwrap(),
            keep_results: rng.u64(..2) * 3000,
            retry: Retry {
                max_attempts: Some(rng.u32(1..5)),
                backoff: rng.u64(..30),
                max_backoff: 100,
            },
            ask_on_failure: rng.bool(),
            delete_expired: rng.bool(),
            retention: (rng.u8(..4) == 0).then(|| rng.u64(500..5000)),
            max_in_flight_per_key: rng.bool().then(|| rng.u32(1..4)),
            max_backlog_per_key: rng.bool().then_some(60),
            ttl: (rng.u8(..4) == 0).then(|| rng.u64(500..5000)),
            max_token_lease: rng.choice([20, 80, 640]).unwrap(),
            throttles: throttles.into_iter().filter(|_| rng.u8(..3) == 0).collect(),
            ..Policy::default()
        };
        let client = |id| {
            (
                id,
                Client {
                    side: Side::BOTH[usize::from(id == 3)],
                    kind: if id == 4 { LeaseKind::Receive(0) } else { LeaseKind::Attached },
                    connected: false,
                    held: Vec::new(),
                },
            )
        };
        Self {
            rng,
            world: World::new(policy),
            replica: Ledger::default(),
            clients: (1..=CLIENTS).map(client).collect(),
            request: (0, Vec::new()),
            added_by: BTreeMap::new(),
            known: BTreeSet::new(),
            deletable: BTreeSet::new(),
            deleted: BTreeSet::new(),
            purging: false,
            latest_token: HashMap::new(),
            drawn: HashMap::new(),
            committed_grants: Vec::new(),
            ever_dead: BTreeSet::new(),
            ended: HashMap::new(),
            delivered: 0,
        }
    }

    fn run(mut self) -> u64 {
        for _ in 0..2000 {
            self.act();
            self.receive();
            self.check_each_message_is_in_one_state();
        }
        self.drain();
        self.delivered
    }

    fn act(&mut self) {
        let (id, world) = (self.rng.u64(1..=CLIENTS), &mut self.world);
        match self.rng.u32(..1000) {
            0..80 => self.produce(),
            80..230 => _ = world.propose(),
            230..360 => _ = self.apply(),
            360..490 => _ = self.land(),
            490..580 => _ = self.grant(),
            580..610 => _ = world.index(3),
            610..640 => self.judge(),
            640..850 => self.settle(id),
            850..880 => self.connect(id),
            880..885 => {
                world.leader.disconnect(&world.ledger, id, world.now);
                self.clients.get_mut(&id).unwrap().connected = false;
            }
            885..890 => {
                let paused_keys =
                    KEYS.into_iter().filter(|_| self.rng.u8(..5) == 0).map(key).collect();
                world.set_policy(Policy { paused_keys, ..world.policy.clone() });
            }
            890..893 => world.leader.start(0, Bulk::Redrive(None, Some(5))),
            893 => {
                world.leader.start(0, Bulk::Purge(Side::Main, Some(key("d"))));
                self.purging = true;
            }
            912 if self.rng.u8(..4) == 0 => {
                world.leader.start(0, Bulk::PurgeAll(Side::Main));
                self.deletable.extend(&self.known);
            }
            913..940 => self.steer(),
            940 => {
                let share_by = self.rng.choice(SHARES).unwrap();
                world.set_policy(Policy { share_by, ..world.policy.clone() });
            }
            894..897 => self.restart(),
            897..900 => world.now.wall = world.now.wall + self.rng.u64(..20_000) - 10_000,
            900..902 => world.pass(self.rng.u64(..7_000_000)),
            902..912 => self.check_nothing_deliverable_waits(),
            _ => world.pass(self.rng.u64(..15_000)),
        }
    }

    /// Sends the next request once the last is in the ledger, and otherwise that one again.
    fn produce(&mut self) {
        if self.request.0 == 0
            || self.added_by.contains_key(&self.request.0) && self.rng.u8(..5) > 0
        {
            let rng = &mut self.rng;
            let count = rng.usize(1..8);
            let mut candidate = |_| Candidate {
                key: key(rng.choice(KEYS).unwrap()),
                weight: (rng.u8(..9) == 0).then(|| rng.u16(1..5)),
                delay: (rng.u8(..6) == 0).then(|| rng.u64(..300)),
                ttl: (rng.u8(..6) == 0).then(|| rng.u64(1..900)),
                group: (rng.u8(..4) == 0).then(|| rng.u64(..3)),
                fingerprint: (rng.u8(..9) == 0).then(|| [rng.u8(..20); 16]),
                at: None,
                job: (rng.u8(..3) == 0).then(|| {
                    Box::new(JobFields {
                        cost: rng.u32(1..=4),
                        priority: rng.i16(-1..=1),
                        replace_key: rng.bool().then(|| [rng.u8(..3); 16]),
                        ..JobFields::default()
                    })
                }),
                redriven: false,
                body: Region(rng.choice(REGIONS).filter(|_| rng.u8(..4) > 0).map(str::to_owned)),
            };
            self.request = (self.request.0 + 1, (0..count).map(&mut candidate).collect());
        }
        let (world, (number, messages)) = (&mut self.world, self.request.clone());
        let sequence = Some(Sequence { producer: 1, number, oldest: number });
        for admission in world
            .leader
            .enqueue(&world.ledger, sequence, messages.into_iter().map(Ok), world.now)
            .unwrap()
        {
            if let Admission::Added(seq) = admission {
                self.known.extend(Some(seq).filter(|seq| !self.deleted.contains(seq)));
            }
        }
    }

    fn steer(&mut self) {
        let (world, rng) = (&mut self.world, &mut self.rng);
        let Some(&seq) = rng.choice(&self.known) else { return };
        let later = Steer::Reschedule(world.now.wall + rng.u64(..300));
        let steer = rng.choice([Steer::Cancel(1000), Steer::Keep(1000), Steer::Redrive, later]);
        let is_done = world.leader.steer(&world.ledger, seq, steer.unwrap(), world.now).is_ok();
        self.deletable.extend((is_done && steer == Some(Steer::Cancel(1000))).then_some(seq));
    }

    /// A job ends once, unless it is redriven.
    fn check_endings(&mut self, batch: &Batch<Body>) {
        for command in &batch.commands {
            if let Command::Redrive(seq, _) = command {
                self.ended.remove(seq);
            }
        }
        let ledger = &self.world.ledger;
        for seq in ledger.job_numbers(None, 0, usize::MAX) {
            let Some(JobStatus { state, .. }) = ledger.job(seq, batch.time) else { continue };
            let before = self.ended.get(&seq).copied();
            assert!(
                before.is_none_or(|before| before == state),
                "{seq} was {before:?}, and is {state:?}"
            );
            self.ended.extend(state.has_ended().then_some((seq, state)));
        }
    }

    fn apply(&mut self) -> bool {
        let Some(batch) = self.world.log.front().cloned() else { return false };
        for command in &batch.commands {
            match command {
                Command::Receipt { receipt, .. } => {
                    let added = receipt.count as usize - receipt.exceptions.len();
                    assert_eq!(
                        self.added_by.insert(receipt.number, added),
                        None,
                        "a resend was taken twice"
                    );
                }
                Command::Bury(seq, _) => _ = self.ever_dead.insert(*seq),
                Command::End(seq, JobState::Replaced, ..) => {
                    assert!(self.world.ledger.message(*seq).is_none_or(|one| one.job().is_some()));
                }
                Command::Remove(seq) | Command::End(seq, ..) => {
                    let may_go = |one: &Message| {
                        let retired =
                            self.world.policy.retention.map(|span| one.enqueued_at + span);
                        [one.expires(), retired].into_iter().flatten().any(|at| at <= batch.time)
                            || self.purging && one.key == key("d")
                    };
                    assert!(
                        self.deletable.contains(seq)
                            || self.world.ledger.message(*seq).is_none_or(may_go),
                        "{seq} was lost"
                    );
                }
                _ => {}
            }
        }
        assert!(self.replica.apply(batch.clone()) && self.world.apply());
        self.check_endings(&batch);
        let image = self.world.ledger.image();
        assert_eq!(self.replica.image(), image, "replicas differ");
        assert_eq!(
            self.added_by.values().sum::<usize>() as u64,
            image.last_seq,
            "a message came from nowhere"
        );
        true
    }

    fn land(&mut self) -> bool {
        self.world.land().map(|batch| self.note_deletions(&batch)).is_some()
    }

    fn note_deletions(&mut self, batch: &Batch<Body>) {
        for command in &batch.commands {
            if let Command::Remove(seq) | Command::End(seq, ..) = command {
                self.known.remove(seq);
                self.deleted.insert(*seq);
            }
        }
    }

    fn grant(&mut self) -> bool {
        let world = &mut self.world;
        let Some((side, draw)) = world.leader.outputs().draws.pop() else { return false };
        let grant = world.grantor.draw(1, &draw, world.now.mono);
        let at = world.now.mono + grant.lease + Terms::COMMIT_SLACK * 1000;
        self.committed_grants
            .extend(grant.to_commit.iter().map(|(bucket, count)| (bucket.clone(), *count, at)));
        world.pass(self.rng.u64(..500));
        world.leader.granted(&world.ledger, side, &grant, world.now);
        world.inbox.extend(world.leader.outputs().deliveries.drain(..));
        true
    }

    fn judge(&mut self) {
        let world = &mut self.world;
        for failure in std::mem::take(&mut world.leader.outputs().failures) {
            let verdict = self
                .rng
                .choice([None, Some(Verdict::Bury), Some(Verdict::Retry(Some(5)))])
                .unwrap();
            world.leader.judge(&world.ledger, failure, verdict, world.now);
        }
    }

    fn connect(&mut self, id: ConsumerId) {
        let (world, client) = (&mut self.world, self.clients.get_mut(&id).unwrap());
        client.held.retain(|_| self.rng.u8(..10) > 0);
        let held: Vec<Token> = client.held.iter().map(|one| one.lease.token).collect();
        world.leader.consume(
            &world.ledger,
            id,
            Consumer { side: client.side, kind: client.kind, ..wants(PREFETCH) },
            &held,
            world.now,
        );
        client.connected = true;
    }

    fn settle(&mut self, id: ConsumerId) {
        let action = match self.rng.u8(..16) {
            0..2 => nack(),
            2 => Action::Release,
            3 => Action::Extend(self.rng.u64(1..500)),
            4 => Action::Abandon,
            5 => Action::Discard,
            6..9 if self.clients[&id].kind.is_receive() => Action::Hide(self.rng.u64(..2) * 300),
            9 => Action::Progress(self.rng.u64(1..500), 5),
            10 => Action::BackOff(self.rng.u64(1..200), self.rng.bool().then(|| "region".into())),
            11 => Action::Reject(None),
            12 => Action::Complete { result: Some(Box::default()), cost: None },
            _ => Action::Ack,
        };
        self.settle_one(id, action);
    }

    fn settle_one(&mut self, id: ConsumerId, action: Action<Region>) {
        let (world, client) = (&mut self.world, self.clients.get_mut(&id).unwrap());
        let Some(place) = self.rng.choice(0..client.held.len()).filter(|_| client.connected) else {
            return;
        };
        let Delivery { seq, lease, .. } = client.held[place];
        let done = world.leader.settle(&world.ledger, seq, lease.token, action.clone(), world.now);
        let is_latest = self.latest_token[&seq] == lease.token;
        let deletes = matches!(action, Action::Ack | Action::Discard | Action::Complete { .. });
        let hides = matches!(action, Action::Hide(_));
        assert!(!done || is_latest || deletes || hides, "an old token was taken");
        if done && (is_latest && deletes || action == Action::Discard) {
            self.deletable.insert(seq);
        }
        if !matches!(action, Action::Extend(_) | Action::Progress(..)) {
            client.held.swap_remove(place);
        }
    }

    fn restart(&mut self) {
        (0..self.rng.usize(..=self.world.log.len())).for_each(|_| assert!(self.apply()));
        std::mem::take(&mut self.world.applied).iter().for_each(|batch| self.note_deletions(batch));
        let world = &mut self.world;
        self.known.retain(|seq| *seq <= world.ledger.image().last_seq);
        world.pass(self.rng.u64(1000..50_000));
        world.restart();
        world.grantor = Grantor::new(world.now.mono);
        for rule in &world.policy.throttles {
            let terms = Terms { lease: world.policy.max_token_lease, ..terms(rule) };
            world.grantor.inherit(rule.name.clone(), terms, world.now.mono);
        }
        for (bucket, count, at) in &self.committed_grants {
            let offset = (*at as i64 - world.now.mono as i64) / 1000 + 1;
            world.grantor.inherit_grant(bucket, (*count).into(), offset, world.now.mono);
        }
        self.clients.values_mut().for_each(|client| client.connected = false);
    }

    fn buckets(&self, seq: Seq, message: &Message) -> Vec<Bucket> {
        let rules = &self.world.policy.throttles;
        let shared = rules.iter().filter(|rule| rule.by.is_empty()).map(Rule::shared_bucket);
        shared
            .chain(Class::of(rules, &message.key, &self.world.disk[&seq]).buckets().to_vec())
            .collect()
    }

    fn rule(&self, bucket: &Bucket) -> Rule {
        let mut rules = self.world.policy.throttles.iter();
        rules.find(|rule| rule.name == bucket.throttle).unwrap().clone()
    }

    fn receive(&mut self) {
        while let Some(delivery) = self.world.inbox.pop_front() {
            let (seq, message) = (delivery.seq, &delivery.message);
            assert!(!self.deleted.contains(&seq), "{seq} came back after its deletion");
            assert_ne!(self.ended.get(&seq), Some(&JobState::Cancelled), "{seq} was leased again");
            assert!(
                self.latest_token.insert(seq, delivery.lease.token) < Some(delivery.lease.token)
            );
            if message.side() == Side::Main {
                self.check_limits(seq, message);
                self.check_order(&delivery);
            }
            let client = self.clients.get_mut(&delivery.lease.holder).unwrap();
            assert!(client.connected && client.side == message.side());
            client.held.push(delivery);
            // A detached lease frees its slot when it ends.
            let fits = client.kind.is_detached() || client.held.len() <= PREFETCH as usize;
            assert!(fits, "a consumer got more than it can hold");
            self.delivered += 1;
        }
    }

    fn check_limits(&mut self, seq: Seq, message: &Message) {
        let now = self.world.now.mono;
        for bucket in self.buckets(seq, message) {
            let Rule { limits, by_cost, .. } = self.rule(&bucket);
            let drawn = self.drawn.entry(bucket).or_default();
            drawn.push((now, if by_cost { message.cost() } else { 1 }));
            for Limit { count, window } in limits {
                let inside = drawn.iter().rev().take_while(|(at, _)| now - at <= window * 1000);
                let inside: u32 = inside.map(|(_, tokens)| tokens).sum();
                assert!(inside <= count, "{inside} tokens in a window of {window} ms");
            }
        }
        let leases = self.world.ledger.image().leases.keys();
        let leased = leases.filter_map(|seq| self.world.ledger.messages(Side::Main).get(*seq));
        let of_key = leased.filter(|one| one.key == message.key).count() as u32;
        assert!(
            self.world.policy.max_in_flight_per_key.is_none_or(|cap| of_key <= cap),
            "{of_key} in flight"
        );
    }

    fn check_order(&self, &Delivery { seq, lease, ref message, .. }: &Delivery) {
        let ledger = &self.world.ledger;
        let group = ledger.messages(Side::Main).iter().filter(|(other, one)| {
            *other != seq && one.group().is_some() && one.group() == message.group()
        });
        for (other, _) in group {
            match ledger.image().leases.get(&other) {
                Some(theirs) => assert!(
                    lease.kind.is_receive() && theirs.holder == lease.holder,
                    "{seq} and {other} are both in flight"
                ),
                None => {
                    assert!(
                        other > seq || self.ever_dead.contains(&other),
                        "{seq} overtook {other}"
                    )
                }
            }
        }
    }

    fn check_each_message_is_in_one_state(&self) {
        let mut members = self.world.leader.members();
        members.sort_unstable();
        assert!(members.iter().eq(&self.known), "{members:?} is not {:?}", self.known);
    }

    fn settle_down(&mut self) {
        loop {
            self.judge();
            let busy = self.world.propose() | self.apply() | self.land();
            self.receive();
            let busy = busy | self.grant() | self.world.index(100);
            self.receive();
            if !busy
                && self.world.idle_for() != Some(0)
                && self.world.leader.outputs().failures.is_empty()
            {
                return;
            }
        }
    }

    /// With a consumer that has room, only a message's own circumstances may hold it.
    fn check_nothing_deliverable_waits(&mut self) {
        self.settle_down();
        let report = self.world.report(Side::Main);
        if report
            .obstacles
            .keys()
            .any(|one| matches!(one, Obstacle::NoConsumer | Obstacle::NoCredit))
        {
            return;
        }
        let (ledger, policy) = (&self.world.ledger, &self.world.policy);
        let is_leased = |seq: &Seq| ledger.image().leases.contains_key(seq);
        let main = || ledger.messages(Side::Main).iter();
        for (seq, message) in main().filter(|(seq, _)| !is_leased(seq)) {
            let of_key =
                main().filter(|(seq, one)| one.key == message.key && is_leased(seq)).count();
            let held = message.due().is_some_and(|due| due > ledger.image().time)
                || policy.paused_keys.contains(&message.key)
                || (ledger.image().held_keys.get(&(Side::Main, message.key.clone())))
                    .is_some_and(|until| *until > ledger.image().time)
                || policy.max_in_flight_per_key.is_some_and(|cap| of_key >= cap as usize)
                || message.group().is_some()
                    && main().any(|(other, one)| other != seq && one.group() == message.group())
                || !self.buckets(seq, message).is_empty();
            assert!(held, "nothing holds {seq}, and it waits: {message:?}");
        }
    }

    /// Once the faults stop, everything is delivered and acked.
    fn drain(&mut self) {
        self.world.set_policy(Policy { paused_keys: BTreeSet::new(), ..self.world.policy.clone() });
        (1..=CLIENTS).for_each(|id| self.connect(id));
        for _ in 0..20_000 {
            self.settle_down();
            if self.known.is_empty() {
                self.world.wait(20_000);
                return assert_eq!(self.world.ledger.live_bytes(), 0);
            }
            if self.clients.values().all(|client| client.held.is_empty()) {
                self.world.pass(self.world.idle_for().expect("messages wait, and nothing is due"));
            }
            (1..=CLIENTS).for_each(|id| self.settle_one(id, Action::Ack));
        }
        panic!("{:?} never drained", self.known);
    }
}
