//! One seed: a cluster is founded, works under faults, and must then drain by itself.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use clap::ValueEnum;
use felix_fila_wire::fila::{
    admin::Call,
    settings::{Limit, QueueSettings, Selector, Throttle},
};
use fila_broker::{LEVEL, bugs, clock::HOLD};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    clients::{Jobs, Topic, Worker, produce},
    cluster::Cluster,
    faults::Faults,
    history::Promises,
    host::{START_OF_RUN, Shared, WallClock},
    options::{Bug, Fault},
    trace::{self, Logs},
};

/// How long faults are brought about.
const FAULTS: Duration = Duration::from_secs(60);
/// How long the cluster may take to be founded, and after the faults to drain.
const BOUND: Duration = Duration::from_secs(120);
/// One seed in so many goes on until a step of all clocks has been followed, and its correction too.
const LONG_SEEDS: u64 = 20;
/// One seed in this many has a single node, whose groups commit without openraft.
const STANDALONE_SEEDS: u64 = 7;
/// That step. It is shorter than a producer is remembered, so no resend may double.
const LASTING_STEP_MS: i64 = 600_000;

pub(crate) struct Outcome {
    pub(crate) trace: String,
    pub(crate) counts: BTreeMap<String, u64>,
    pub(crate) violation: Option<String>,
}

struct Queue {
    name: &'static str,
    settings: QueueSettings,
    promises: Promises,
    producers: usize,
}

/// Runs on a new thread, so that nothing of another seed is left in a thread's own state.
pub(crate) fn seed(seed: u64, bug: Option<Bug>) -> Outcome {
    let run = || {
        let _logs = tracing::subscriber::set_default(Logs);
        fastrand::seed(seed);
        match bug {
            Some(Bug::GrantorDoesNotWait) => bugs::plant(bugs::Bug::GrantorDoesNotWait),
            Some(Bug::ResendIsNotRecognised) => bugs::plant(bugs::Bug::ResendIsNotRecognised),
            Some(Bug::SnapshotOmitsLeases) => bugs::plant(bugs::Bug::SnapshotOmitsLeases),
            Some(Bug::PublishIsNotRecognised) => bugs::plant(bugs::Bug::PublishIsNotRecognised),
            Some(Bug::PositionFollowsMessages) => bugs::plant(bugs::Bug::PositionFollowsMessages),
            Some(Bug::GapIsNotShown) => bugs::plant(bugs::Bug::GapIsNotShown),
            Some(Bug::WipedNodeVotes) => bugs::plant(bugs::Bug::WipedNodeVotes),
            Some(Bug::ConfirmBeforeSync) | None => {}
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        // This decides the order of `select!`'s branches, and of a watch's readers.
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
        let runtime = builder.enable_time().start_paused(true).build().expect("a runtime");
        runtime.block_on(async {
            trace::start();
            // Each seed leaves some faults out, so that the others come up more and go further.
            let faults = Fault::value_variants().iter().copied();
            let faults = faults.filter(|_| fastrand::bool()).collect();
            let mut run = tokio::spawn(run(seed, faults, bug));
            while !trace::has_violation()
                && timeout(Duration::from_secs(1), &mut run).await.is_err()
            {}
            trace::take()
        })
    };
    let trace = thread::scope(|scope| scope.spawn(run).join()).expect("panics are in tasks");
    Outcome { trace: trace.lines, counts: trace.counts, violation: trace.violation }
}

async fn run(seed: u64, mut faults: Vec<Fault>, bug: Option<Bug>) {
    let is_standalone = seed % STANDALONE_SEEDS == STANDALONE_SEEDS - 1;
    faults.retain(|fault| !is_standalone || fault.fits_one_node());
    let (is_long, has_topic) = (seed % LONG_SEEDS == LONG_SEEDS - 1, seed % 2 == 1);
    // A cluster of the level before cannot doubt its clock.
    let is_mixed =
        faults.contains(&Fault::Upgrade) && !faults.contains(&Fault::ClockJump) && !is_long;
    let level = || if is_mixed && fastrand::bool() { LEVEL - 1 } else { LEVEL };
    let nodes = if is_standalone { 1 } else { fastrand::u64(3..=5) };
    let peers: BTreeMap<_, _> = (1..=nodes).map(|id| (id, level())).collect();
    trace::note(format_args!("nodes and their levels {peers:?}, faults {faults:?}"));
    let (network, history) = Default::default();
    let cluster = Cluster::start(Shared {
        network,
        history,
        peers: peers.into(),
        is_standalone,
        bug,
        start: Instant::now(),
    });
    let injector = Faults::new(cluster.clone());
    // The grants of a window over 10 s are committed, and those of a shorter one are waited out.
    let (count, window_ms) =
        fastrand::choice([(10, 1000), (40, 5000), (100, 12_000)]).unwrap_or_default();
    let (limit, history) = (Limit { count, window_ms }, &cluster.shared.history);
    let queues = queues(limit);
    if timeout(BOUND, create(&cluster, &queues)).await.is_err() {
        return trace::violation("a sound cluster did not get its queues");
    }

    let (end, mut producers) = (Instant::now() + FAULTS, JoinSet::new());
    for &Queue { name: queue, promises, producers: count, .. } in &queues {
        (0..count).for_each(|_| _ = producers.spawn(produce(cluster.clone(), queue, end, 800)));
        let worker = Worker { cluster: cluster.clone(), queue, promises, unreliable_until: end };
        tokio::spawn(worker.clone().consume());
        if !promises.is_throttled {
            tokio::spawn(worker.clone().receive());
        }
        tokio::spawn(worker.poll());
    }
    // The level before has none of what these use.
    let jobs = (!is_mixed).then(|| Jobs::new(cluster.clone(), limit, end));
    jobs.iter().for_each(|jobs| _ = producers.spawn(jobs.clone().run()));
    let topic = (!is_mixed && has_topic).then(|| Topic::new(cluster.clone(), end));
    topic.iter().for_each(|topic| _ = producers.spawn(topic.clone().run()));
    let clocks = [Fault::ClockStep, Fault::ClockJump, Fault::ClockDrift];
    let clocks_agree = !clocks.iter().any(|fault| faults.contains(fault));
    let under_way = injector.run(faults, end).await;

    // A node that started on a wrong clock holds messages until it has followed the correction.
    let bound = if clocks_agree { BOUND } else { BOUND + HOLD };
    let mut awaited = String::new();
    let drained = async {
        drain(&cluster, &queues, under_way, producers, &mut awaited).await;
        if let Some(topic) = &topic {
            topic.drain(clocks_agree, &mut awaited).await;
        }
        settle(&cluster, &mut awaited).await;
    };
    if timeout(bound, drained).await.is_err() {
        return trace::violation(format!(
            "{bound:?} after the faults, it still waits for {awaited}"
        ));
    }
    if clocks_agree {
        history.check_throttle(limit);
        jobs.inspect(|jobs| jobs.check_throttle());
    }
    if is_long
        && timeout(4 * HOLD, outlast_hold(&cluster, &queues, topic.as_deref())).await.is_err()
    {
        trace::violation("it did not drain after its clocks had stepped and been corrected");
    }
}

/// Steps all clocks for long enough to be followed, corrects them, and requires the present again.
async fn outlast_hold(cluster: &Arc<Cluster>, queues: &[Queue], topic: Option<&Topic>) {
    let (start, margin) = (cluster.shared.start, Duration::from_secs(20));
    let (end, mut producers) = (Instant::now() + 2 * (HOLD + margin), JoinSet::new());
    producers.spawn(produce(cluster.clone(), queues[0].name, end, 10_000));
    for step_ms in [LASTING_STEP_MS, 0] {
        cluster.hosts().iter().for_each(|host| host.state().wall = WallClock::new(start, step_ms));
        sleep(HOLD + margin).await;
        let check = |what, time: u64| {
            let ahead = time as i64 - START_OF_RUN as i64 - start.elapsed().as_millis() as i64;
            if ahead.abs_diff(step_ms) > 2 * margin.as_millis() as u64 {
                trace::violation(format!(
                    "{what} is {ahead} ms ahead, and all clocks {step_ms} ms"
                ));
            }
        };
        check("a queue", cluster.shared.history.latest_time());
        if let Some(topic) = topic {
            check("the topic", topic.time().await);
        }
    }
    drain(cluster, queues, JoinSet::new(), producers, &mut String::new()).await;
    settle(cluster, &mut String::new()).await;
}

fn queues(limit: Limit) -> Vec<Queue> {
    // Only a wrong clock makes a message this old.
    let retention_ms = Some(12 * 3_600_000);
    let endless = QueueSettings { max_attempts: Some(0), retention_ms, ..QueueSettings::default() };
    let throttle = Throttle {
        name: "api".into(),
        limits: vec![limit],
        by: Vec::new(),
        skip_missing: false,
        cost: false,
    };
    let throttled = QueueSettings { throttles: Some(vec![throttle]), ..endless.clone() };
    let ordered = QueueSettings { order_by: Some(Selector::Key), ..endless.clone() };
    let failing = QueueSettings {
        max_attempts: Some(1),
        dead_letter_queue: Some("plain".into()),
        ..QueueSettings::default()
    };
    let usual = Promises::default();
    let queue = |name, settings, promises, producers| Queue { name, settings, promises, producers };
    vec![
        queue("plain", endless, usual, 1),
        queue("ordered", ordered, Promises { is_ordered: true, ..usual }, 2),
        queue("failing", failing, Promises { moves_messages: true, ..usual }, 1),
        queue("throttled-1", throttled.clone(), Promises { is_throttled: true, ..usual }, 1),
        queue("throttled-2", throttled, Promises { is_throttled: true, ..usual }, 1),
    ]
}

async fn create(cluster: &Cluster, queues: &[Queue]) {
    until(|| cluster.hosts().iter().all(|host| host.is_ready())).await;
    for Queue { name, settings, .. } in queues {
        let call = Call::CreateQueue { queue: (*name).into(), settings: settings.clone().into() };
        cluster.create(call).await;
    }
}

/// Waits until all is done, and keeps in `awaited` what it is waiting for.
async fn drain(
    cluster: &Arc<Cluster>,
    queues: &[Queue],
    faults: JoinSet<()>,
    producers: JoinSet<()>,
    awaited: &mut String,
) {
    *awaited = "every node to be ready after a change of members or disks".into();
    faults.join_all().await;
    *awaited = "the answers to enqueues and publishes, and the ends of followed jobs".into();
    producers.join_all().await;
    while let Some(serial) = cluster.shared.history.any_open() {
        *awaited = format!("message {serial}, which was confirmed");
        sleep(Duration::from_millis(100)).await;
    }
    for Queue { name, .. } in queues {
        *awaited = format!("queue {name} to be empty");
        cluster.until_empty(name).await;
    }
}

/// Waits in the same way until every node is well.
async fn settle(cluster: &Cluster, awaited: &mut String) {
    for host in cluster.hosts() {
        *awaited = format!("node {} to be ready, with all its byte budget free", host.id);
        until(|| host.is_ready() && host.state().process.inflight_bytes == 0).await;
    }
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(100)).await;
    }
}
