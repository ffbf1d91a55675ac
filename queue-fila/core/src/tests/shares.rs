//! Seeded tenants and workers, against an ideal weighted share of the same deliveries.
//!
//! `FILA_SEEDS=1000` runs more seeds than the default.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::world::*;
use crate::*;

/// How far each other key may put one behind its share, as `docs/fila-fairness.md` states.
const PER_KEY: f64 = 130.0;
const SECOND: Micros = 1_000_000;

#[test]
fn no_key_falls_behind_its_ideal_share_by_more_than_the_stated_bound() {
    let seeds = std::env::var("FILA_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    let mut contended = 0;
    for seed in 0..seeds {
        let run = std::panic::catch_unwind(|| Simulation::new(seed).run());
        contended += run.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    assert!(contended > 2000 * seeds, "too few deliveries were contended: {contended}");
}

struct Tenant {
    weight: u16,
    job_time: Micros,
    /// The size of the burst that it sends whenever it has nothing waiting, if it does that.
    refill: Option<u64>,
    sent: u64,
    served: u64,
    /// What it would have had, were each delivery divided by weight among those that want more.
    ideal: f64,
}

struct Simulation {
    rng: Rng,
    world: World,
    tenants: Vec<Tenant>,
    /// The jobs under way, by when they end.
    jobs: BTreeMap<(Micros, Seq), Delivery>,
    /// The most deliveries that a tenth of a second can hold.
    fastest_round: f64,
    delivered: u64,
    contended: u64,
}

/// A number from 1 to `most`, with each order of magnitude as likely and both ends common.
fn spread(rng: &mut Rng, most: u64) -> u64 {
    ((most as f64).powf(rng.f64() * 1.2 - 0.1) as u64).clamp(1, most)
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let workers = spread(&mut rng, 64);
        // Jobs are all slow, all instant, or each tenant's of any length.
        let (shortest, longest) =
            [(SECOND, 10 * SECOND), (0, 0), (0, 10 * SECOND)][seed as usize % 3];
        let count = rng.usize(2..10);
        let tenant = |_| Tenant {
            weight: if rng.bool() { 1 } else { spread(&mut rng, 1000) as u16 },
            job_time: shortest + spread(&mut rng, longest - shortest + 1) - 1,
            refill: (rng.u8(..5) == 0).then(|| spread(&mut rng, 100)),
            sent: 0,
            served: 0,
            ideal: 0.0,
        };
        let tenants: Vec<Tenant> = (0..count).map(tenant).collect();
        let quickest = tenants.iter().map(|one| one.job_time / 2 + 1).min().unwrap();
        let policy = Policy { visibility_timeout: 1 << 40, ..Policy::default() };
        let mut world = World::new(policy);
        world.consume(1, wants(workers as u32), &[]);
        let fastest_round = (workers * SECOND / 10 / quickest) as f64;
        let jobs = BTreeMap::new();
        Self { rng, world, tenants, jobs, fastest_round, delivered: 0, contended: 0 }
    }

    fn run(mut self) -> u64 {
        let mut next_burst = 0;
        while self.delivered < 15_000 {
            if self.delivered >= next_burst || self.jobs.is_empty() {
                let (tenant, size) =
                    (self.rng.usize(..self.tenants.len()), spread(&mut self.rng, 10_000));
                self.send(tenant, size);
                next_burst = self.delivered + spread(&mut self.rng, 3000) - 1;
            }
            for tenant in 0..self.tenants.len() {
                let Tenant { refill, sent, served, .. } = self.tenants[tenant];
                refill.filter(|_| sent == served).inspect(|size| self.send(tenant, *size));
            }
            let ((ends, _), job) = self.jobs.pop_first().unwrap();
            self.world.pass(ends - self.world.now.mono);
            assert!(self.world.settle(&job, Action::Ack));
            self.start_jobs();
        }
        self.contended
    }

    fn send(&mut self, tenant: usize, size: u64) {
        let weight = Some(self.tenants[tenant].weight);
        self.tenants[tenant].sent += size;
        self.world.fill(Candidate { weight, ..message(&tenant.to_string()) }, size as usize);
        self.start_jobs();
    }

    fn start_jobs(&mut self) {
        while let Some(job) = self.world.inbox.pop_front() {
            let index: usize = job.message.key.name().unwrap().parse().unwrap();
            let tenant = &mut self.tenants[index];
            tenant.served += 1;
            let time = self.rng.u64(tenant.job_time / 2..=tenant.job_time) + 1;
            self.jobs.insert((self.world.now.mono + time, job.seq), job);
            self.delivered += 1;
            self.share_out_one_delivery();
            self.check();
        }
    }

    fn share_out_one_delivery(&mut self) {
        let wanted = |one: &Tenant| one.sent as f64 - one.ideal;
        let mut hungry: Vec<&mut Tenant> =
            self.tenants.iter_mut().filter(|one| wanted(one) > 1e-9).collect();
        hungry.sort_by(|a, b| {
            (wanted(a) * f64::from(b.weight)).total_cmp(&(wanted(b) * f64::from(a.weight)))
        });
        self.contended += u64::from(hungry.len() > 1);
        let (mut left, mut weights) =
            (1.0, hungry.iter().map(|one| f64::from(one.weight)).sum::<f64>());
        for one in hungry {
            let part = wanted(one).min(left * f64::from(one.weight) / weights);
            one.ideal += part;
            (left, weights) = (left - part, weights - f64::from(one.weight));
        }
    }

    fn check(&self) {
        let weights: u32 = self.tenants.iter().map(|one| u32::from(one.weight)).sum();
        let round = self.fastest_round.min(f64::from(weights * self.world.policy.quantum));
        let bound = PER_KEY * (self.tenants.len() - 1) as f64 + round;
        for (index, one) in self.tenants.iter().enumerate() {
            let behind = one.ideal - one.served as f64;
            assert!(behind <= bound, "key {index} is {behind} behind, and the bound is {bound}");
        }
    }
}
