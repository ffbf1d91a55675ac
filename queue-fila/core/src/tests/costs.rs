//! Shares of time and of costs, and throttles that count costs.

use std::collections::BTreeMap;

use super::world::*;
use crate::*;

fn sharing(share_by: ShareBy) -> Policy {
    Policy { share_by, visibility_timeout: 3_600_000, ..Policy::default() }
}

fn counting(count: u32, window: Millis, by: Option<Selector>) -> Rule {
    Rule { by_cost: true, ..rule("tokens", count, window, by) }
}

/// The milliseconds that each key's jobs have of `workers`, in the first `span`.
fn busy_times(
    world: &mut World,
    workers: u32,
    span: Millis,
    length: impl Fn(&str) -> Millis,
) -> BTreeMap<String, Millis> {
    let (end, mut running) = (world.now.wall + span, BTreeMap::new());
    let mut times = BTreeMap::<String, Millis>::new();
    world.consume(1, wants(workers), &[]);
    loop {
        for one in world.inbox.drain(..) {
            let name = one.message.key.name().unwrap();
            *times.entry(name.into()).or_default() += length(name).min(end - world.now.wall);
            running.insert((world.now.wall + length(name), one.seq), one);
        }
        let Some(((at, _), done)) = running.pop_first().filter(|((at, _), _)| *at < end) else {
            return times;
        };
        world.pass((at - world.now.wall) * 1000);
        assert!(world.settle(&done, Action::Ack));
    }
}

#[test]
fn two_keys_get_equal_time_however_long_their_jobs_are() {
    for (workers, span, slow) in [(8, 10_000, 2000), (1, 60_000, 2000), (8, 20_000, 3_000_000)] {
        let mut world = World::new(sharing(ShareBy::Time));
        world.fill(message("slow"), 100);
        world.fill(message("fast"), 10_000);
        let times =
            busy_times(&mut world, workers, span, |key| if key == "slow" { slow } else { 20 });
        let percent = 100 * times["slow"] / (u64::from(workers) * span);
        // A job that never ends keeps its worker, so that share can be off by one of those.
        let most = if slow > span { 63 } else { 54 };
        assert!((46..=most).contains(&percent), "{percent}% of {workers} workers for {span} ms");
    }
}

#[test]
fn a_hundred_keys_share_the_time_of_eight_workers_by_weight() {
    let mut world = World::new(sharing(ShareBy::Time));
    let weight = |key: u64| 1 + key % 4;
    for key in 0..100 {
        let weight = Some(weight(key) as u16);
        world.fill(Candidate { weight, ..message(&key.to_string()) }, 3000);
    }
    let length = |key: &str| [20, 200, 2000][key.parse::<usize>().unwrap() % 3];
    for (key, time) in busy_times(&mut world, 8, 400_000, length) {
        let due = 8 * 400_000 * weight(key.parse().unwrap()) / 250;
        assert!(time.abs_diff(due) <= due / 50 + length(&key), "{key} had {time} of {due}");
    }
}

#[test]
fn keys_get_equal_costs_as_corrected_also_behind_one_bucket() {
    let throttled = |by| vec![counting(1000, 100, by)];
    for throttles in [vec![], throttled(None), throttled(by_region())] {
        let mut world = World::new(Policy { throttles, ..sharing(ShareBy::Cost) });
        world.fill(costing("dear", 100), 500);
        world.fill(costing("cheap", 10), 5000);
        world.consume(1, Consumer { limit: Some(2200), ..wants(4) }, &[]);
        let dear = count_of(&world.work_for(6000), "dear");
        assert!((190..=210).contains(&dear), "{dear}");
    }
    let mut world = World::new(sharing(ShareBy::Cost));
    ["honest", "modest"].into_iter().for_each(|key| world.fill(costing(key, 10), 500));
    world.consume(1, wants(1), &[]);
    let modest = (0..400).filter(|_| {
        let one = world.take();
        let is_modest = one.message.key == key("modest");
        let cost = Some(if is_modest { 30 } else { 10 });
        world.settle(&one, Action::Complete { result: None, cost }) && is_modest
    });
    assert!((99..=101).contains(&modest.count()));
}

#[test]
fn a_backlog_fills_each_window_of_a_cost_throttle_and_never_more() {
    for by in [None, by_region()] {
        let mut world =
            World::new(Policy { throttles: vec![counting(1000, 1000, by)], ..Policy::default() });
        let mut rng = fastrand::Rng::with_seed(1);
        world.enqueue((0..2000).map(|n| costing(["a", "b", "c"][n % 3], rng.u32(1..100))));
        world.consume(1, wants(8), &[]);
        let done = world.work_for(20_000);
        let cost = |from: Millis, span: Millis| -> u32 {
            let within = done.iter().filter(|one| (from..from + span).contains(&one.at));
            within.map(|one| one.message.cost()).sum()
        };
        assert!(done.iter().all(|one| cost(one.at, 1000) <= 1000));
        assert!(cost(START, 20_000) >= 18_000, "{}", cost(START, 20_000));
    }
}

#[test]
fn cheap_messages_do_not_starve_a_dear_one() {
    for (by, newcomers) in [(None, false), (None, true), (by_region(), false), (by_region(), true)]
    {
        let mut world =
            World::new(Policy { throttles: vec![counting(100, 1000, by)], ..Policy::default() });
        world.consume(1, wants(4), &[]);
        let mut done = Vec::new();
        for step in 0..600 {
            world.enqueue((step == 50).then(|| costing("dear", 100)));
            let name = if newcomers { step.to_string() } else { "cheap".into() };
            world.fill(costing(&name, 1), 2);
            done.extend(world.work_for(10));
        }
        assert_eq!(count_of(&done, "dear"), 1, "{:?}, {newcomers}", world.policy.throttles);
    }
}

#[test]
fn nor_do_those_of_another_queue() {
    let (rule, mut grantor) = (counting(100, 1000, None), Grantor::new(1));
    grantor.declare(rule.name.clone(), terms(&rule));
    let (mut asks_at, mut granted) = ([0, 500_000], [0; 2]);
    while let Some((now, queue)) = asks_at.into_iter().zip(0..).min().filter(|it| it.0 < 20_000_000)
    {
        let (count, cost) = [(5, 1), (1, 100)][queue];
        let wants = vec![Want { class: Class::default(), count, cost, unused: None }];
        let shared = [rule.shared_bucket()].into_iter().collect();
        let grant = grantor.draw(
            queue as u64,
            &Draw { shared, wants, lease: 20_000, ..Draw::default() },
            now,
        );
        granted[queue] += grant.granted[0];
        asks_at[queue] = now + grant.rooms[0].wait.max(100);
    }
    assert!(granted[0] >= 100 && granted[1] >= 8, "{granted:?}");
}

#[test]
fn nor_do_those_that_keep_each_of_its_two_buckets_full() {
    let in_region = |name, region: &str, cost| Candidate {
        body: Region(Some(region.into())),
        ..costing(name, cost)
    };
    for by in [by_region(), None] {
        for (prefetch, cost, later, name) in
            [(1, 90, 0, "a"), (8, 100, 370, "a"), (4, 95, 640, "c")]
        {
            let per_key = Rule { name: "keys".into(), ..counting(100, 1000, Some(Selector::Key)) };
            let throttles = vec![counting(100, 1000, by.clone()), per_key];
            let mut world = World::new(Policy { throttles, ..Policy::default() });
            world.consume(1, wants(prefetch), &[]);
            world.fill(in_region("a", "small", 10), 500);
            world.work_for(later);
            world.fill(in_region("b", "big", 7), 500);
            world.work_for(1500);
            let dear = job(name, JobFields { cost, priority: 9, ..JobFields::default() });
            world.enqueue([Candidate { body: Region(Some("big".into())), ..dear }]);
            let (done, after) = (world.work_for(5000), world.work_for(3000));
            let case = format!("{by:?}, prefetch {prefetch}");
            assert!(done.iter().any(|one| one.message.cost() == cost), "{case}");
            assert!(after.iter().map(|one| one.message.cost()).sum::<u32>() >= 190, "{case}");
        }
    }
}

#[test]
fn nor_do_two_queues_that_each_share_one_of_its_buckets() {
    let rules = ["a", "b"].map(|name| Rule { name: name.into(), ..counting(100, 1000, None) });
    let mut grantor = Grantor::new(1);
    rules.iter().for_each(|rule| grantor.declare(rule.name.clone(), terms(rule)));
    let (mut asks_at, mut granted) = ([0, 400_000, 700_000], [0; 3]);
    while let Some((now, queue)) = asks_at.into_iter().zip(0..).min().filter(|it| it.0 < 30_000_000)
    {
        let (count, cost, own) = [(5, 3, 0..1), (5, 3, 1..2), (1, 100, 0..2)][queue].clone();
        let wants = vec![Want { class: Class::default(), count, cost, unused: None }];
        let shared = rules[own].iter().map(Rule::shared_bucket).collect();
        let draw = Draw { shared, wants, lease: 20_000, ..Draw::default() };
        let grant = grantor.draw(queue as u64, &draw, now);
        granted[queue] += grant.granted[0];
        asks_at[queue] = now + grant.rooms.iter().map(|room| room.wait).max().unwrap().max(100);
    }
    assert!(granted[0].min(granted[1]) >= 40 && granted[2] >= 8, "{granted:?}");
}

#[test]
fn an_excess_delays_and_a_refund_hastens() {
    for (cost, delivered) in [(Some(100), 1), (None, 2), (Some(10), 6)] {
        let mut world = World::new(Policy {
            throttles: vec![counting(100, 60_000, None)],
            ..Policy::default()
        });
        world.fill(costing("a", 50), 20);
        world.consume(1, wants(1), &[]);
        let work = |_| {
            world.wait(1500);
            let one = world.inbox.pop_front()?;
            Some(world.settle(&one, Action::Complete { result: None, cost }))
        };
        assert_eq!((0..20).filter_map(work).count(), delivered);
    }
}

#[test]
fn a_cost_that_can_never_fit_dies_under_an_operator_and_waits_under_a_consumer() {
    let policy = |count, operator_count| {
        let throttles = vec![Rule { operator_count, ..counting(count, 1000, None) }];
        Policy { throttles, ..Policy::default() }
    };
    let mut world = World::new(policy(100, None));
    world.enqueue([costing("a", 200), costing("a", 300), costing("a", 1)]);
    world.consume(1, wants(1), &[]);
    assert_eq!(seqs(&world.work(9)), [3]);
    assert_eq!(world.obstacles(), [(Obstacle::TooCostly("tokens".into()), 2)]);
    world.set_policy(policy(250, Some(250)));
    assert_eq!(seqs(&world.work_for(10)), [1]);
    world.wait(2000);
    let error = world.ledger.message(2).and_then(Message::cause).unwrap().error.clone();
    assert_eq!(world.policy.check_cost(300, &key("a"), &()), Err(error.unwrap()));
}
