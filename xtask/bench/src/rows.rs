//! What is measured, against whom, and the ratio that is aimed at.

use crate::measure::Sample;
use crate::systems::{Durability, System};
use crate::workload::{Job, Network, Workload};

/// Runs that take turns, and the comparisons that are drawn from them. The first is its headline.
#[derive(Debug)]
pub(crate) struct Row {
    /// What `--only` calls it.
    pub(crate) name: &'static str,
    pub(crate) cases: Vec<Case>,
}

#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) what: &'static str,
    pub(crate) metric: Metric,
    pub(crate) ours: Run,
    /// The ratio is to the best of these.
    pub(crate) peers: Vec<Run>,
    /// The least ratio that is aimed at. A case without one is only shown.
    pub(crate) target: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) name: &'static str,
    pub(crate) system: System,
    pub(crate) workload: Workload,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    /// With its unit.
    Rate(&'static str),
    P50,
    P99,
    Burst,
    ServerCpu,
}

impl Metric {
    pub(crate) fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::Rate(_) => sample.rate,
            Self::P50 => sample.p50,
            Self::P99 => sample.p99,
            Self::Burst => sample.burst,
            Self::ServerCpu => sample.server_cpu.unwrap_or(f64::NAN),
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        if let Self::Rate(unit) = self { unit } else { "µs" }
    }

    /// Above 1 is better for us.
    pub(crate) fn ratio(self, ours: f64, peer: f64) -> f64 {
        if let Self::Rate(_) = self { ours / peer } else { peer / ours }
    }
}

impl Row {
    /// Each run once, however many cases draw on it.
    pub(crate) fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        for run in self.cases.iter().flat_map(|case| [&case.ours].into_iter().chain(&case.peers)) {
            if !runs.contains(run) {
                runs.push(*run);
            }
        }
        runs
    }
}

const DELIVERIES: Metric = Metric::Rate("deliveries/s");
const MESSAGES: Metric = Metric::Rate("messages/s");
const RECORDS: Metric = Metric::Rate("records/s");
const REQUESTS: Metric = Metric::Rate("requests/s");

pub(crate) fn all() -> Vec<Row> {
    felix()
        .into_iter()
        .chain(nats())
        .chain(fila())
        .chain(topics())
        .chain(python())
        .chain([growth()])
        .collect()
}

fn felix() -> [Row; 9] {
    use System::{Felix, Nats, Relay, Valkey};
    let peers = |what, workload| case(what, DELIVERIES, workload, Felix, &[Nats, Valkey]);
    let bare =
        |workload| case("The same, to its bare limit", DELIVERIES, workload, Felix, &[Relay]);
    let [small, medium, large] = [64, 1024, 16 * 1024].map(|size| Workload::fanout(size, 10));
    let tuned = |workload| Case {
        ours: Run::new(Felix, Workload { tuned: true, ..workload }).named("Felix, tuned"),
        ..peers("The same, with the throughput profile", workload)
    };
    let in_batches = Case {
        ours: Run::new(Felix, Workload { reads_batches: true, ..small }).named("Felix, batches"),
        ..peers("The same, read with `next_batch`", small)
    };
    let [narrow, stock] = [Network::Ethernet, Network::Stock].map(|network| medium.over(network));
    let far = Workload { batch: 64, ..medium.window(1024).over(Network::FarClients) };
    let singles = Run::new(Felix, Workload { job: Job::Singles, ..small });
    let batched = Run::new(Felix, small).named("Felix, batched");
    let ping = Workload::new(Job::Singles, 256).per_second(1000);
    let latency = |what, metric, peer| case(what, metric, ping, Felix, &[peer]);
    let [gets, puts] = [Job::Gets, Job::Puts].map(|job| Workload::new(job, 256).window(1024));
    let cache = |what, workload| case(what, REQUESTS, workload, Felix, &[Valkey]).target(1.3);
    [
        row(
            "fanout-64",
            [
                peers("64 B to 10 subscribers", small).target(4.0),
                in_batches,
                tuned(small),
                bare(small),
            ],
        ),
        row(
            "fanout-1k",
            [
                peers("1 KiB to 10", medium).target(2.0),
                bare(medium),
                peers("1 KiB to 100", Workload::fanout(1024, 100)).target(1.5),
            ],
        ),
        row("fanout-1k-mtu", [peers("1 KiB to 10, MTU 1,452", narrow), bare(narrow)]),
        row("fanout-1k-stock", [peers("1 KiB to 10, stock Linux", stock).target(1.1), bare(stock)]),
        row("fanout-1k-20ms", [peers("1 KiB to 10, 20 ms away", far), bare(far)]),
        row("fanout-16k", [peers("16 KiB to 10", large).target(2.0), bare(large)]),
        row(
            "publish-single",
            [versus("64 B to 10, a call for each", DELIVERIES, singles, batched).target(0.5)],
        ),
        row(
            "latency",
            [
                latency("256 B, one in flight, p50", Metric::P50, Relay).target(0.9),
                latency("The same, p99", Metric::P99, Relay).target(0.9),
                latency("p50, to NATS", Metric::P50, Nats),
                latency("p99, to NATS", Metric::P99, Nats),
            ],
        ),
        row("cache", [cache("256 B gets", gets), cache("256 B puts", puts)]),
    ]
}

/// One client, against Felix's NATS port and against `nats-server`.
fn nats() -> [Row; 3] {
    let both =
        |what, metric, load| case(what, metric, load, System::FelixNats, &[System::PlainNats]);
    let fanout = |what, size| both(what, DELIVERIES, Workload::fanout(size, 10)).target(1.5);
    let request = Workload::new(Job::Requests, 256).per_second(1000);
    [
        row("nats-fanout-64", [fanout("64 B to 10, a NATS client", 64)]),
        row("nats-fanout-1k", [fanout("1 KiB to 10, a NATS client", 1024)]),
        row(
            "nats-request",
            [
                both("256 B request and reply, p50", Metric::P50, request).target(1.0),
                both("The same, p99", Metric::P99, request).target(1.0),
            ],
        ),
    ]
}

fn fila() -> [Row; 7] {
    use Durability::{Always, EverySecond, Majority};
    use System::{BareLink, Fila, IdealShare, JetStream, Log, RabbitMq, ValkeyStreams};
    let queue = Workload::new(Job::Queue, 1024).window(256);
    let rate = |what, nodes, peers: &[System]| case(what, MESSAGES, queue, Fila(nodes), peers);
    let far = |what, network, nodes, peers: &[System]| {
        case(what, MESSAGES, queue.over(network), Fila(nodes), peers)
    };
    let single = queue.window(1).per_second(250);
    let latency = |what, peer| case(what, Metric::P50, single, Fila(1), &[peer]);
    let features = Run::new(Fila(1), Workload { job: Job::Features, keys: 10_000, ..queue });
    let plain = Run::new(Fila(1), queue).named("Fila, plain");
    let behind = |waiting| Workload::new(Job::Tenants(waiting), 256).window(1024).per_second(200);
    let wait = |what, peer, name| {
        let peer = Run::new(peer, behind(1000)).named(name);
        versus(what, Metric::P99, Run::new(Fila(1), behind(1_000_000)), peer)
    };
    let burst = Workload::new(Job::Burst(10_000), 256).window(500);
    let (syncing, lax) =
        ([ValkeyStreams(Always), RabbitMq(1)], [ValkeyStreams(EverySecond), JetStream]);
    let clusters = [RabbitMq(3), ValkeyStreams(Majority)];
    [
        row(
            "queue",
            [
                rate("Enqueue, deliver and ack 1 KiB, synced", 1, &syncing).target(5.0),
                rate("The same, to peers that do not sync", 1, &lax).target(1.0),
                rate("The same, to its bare limit", 1, &[Log]),
            ],
        ),
        row(
            "queue-single",
            [
                latency("One message at a time, p50", ValkeyStreams(Always)).target(1.1),
                latency("The same, to its bare limit", Log),
            ],
        ),
        row(
            "queue-features",
            [versus("10,000 keys, a hook and a throttle", MESSAGES, features, plain).target(0.75)],
        ),
        row("queue-cluster", [rate("Three nodes", 3, &clusters).target(4.0)]),
        row("queue-20ms", [far("Clients 20 ms away", Network::FarClients, 1, &syncing)]),
        row(
            "queue-cluster-20ms",
            [far("Three nodes 20 ms apart", Network::FarNodes, 3, &[BareLink]).target(0.8)],
        ),
        row(
            "quiet-tenant",
            [
                wait("p99 wait behind a million", Fila(1), "Fila, behind 1,000").target(0.5),
                wait("The same, to a FIFO", ValkeyStreams(Always), "Valkey always, behind 1,000"),
                // Within 1.2 times as long.
                case(
                    "A burst of 500 behind slow jobs",
                    Metric::Burst,
                    burst,
                    Fila(1),
                    &[IdealShare],
                )
                .target(0.84),
            ],
        ),
    ]
}

fn topics() -> [Row; 3] {
    use System::{Felix, Fila, JetStream, JetStreamPull};
    let rate = |what, workload, peers: &[System]| case(what, RECORDS, workload, Fila(1), peers);
    let publish =
        |what, window| rate(what, Workload::publish(1024).window(window), &[JetStream]).target(2.0);
    let replay = Workload::replay(1024, 500_000);
    let fanout = Workload::fanout(1024, 10);
    let acked = |durable| Run::new(Felix, Workload { job: Job::Acked { durable }, ..fanout });
    let durable = |what, peer| versus(what, DELIVERIES, acked(true).named("Felix, durable"), peer);
    [
        row(
            "topic-publish",
            [
                publish("Publish 1 KiB, synced, 256 in flight", 256),
                // What NATS's Go client allows its asynchronous publishes by default.
                publish("The same, 4,000 in flight", 4000),
            ],
        ),
        row(
            "topic-replay",
            [rate("Read 1 KiB from the start", replay, &[JetStream, JetStreamPull]).target(2.0)],
        ),
        row(
            "topic-fanout",
            [durable("1 KiB to 10", acked(false).named("Felix, in memory")).target(0.5)],
        ),
    ]
}

fn python() -> [Row; 2] {
    use System::{Celery, NatsPy, PythonFelix, PythonFila};
    let jobs = |concurrency, threads| Workload {
        batch: 16,
        ..Workload::new(Job::Tasks { concurrency, threads }, 8).window(1024)
    };
    let celery = Run::new(Celery, jobs(64, false));
    let worker =
        |what, load| versus(what, Metric::Rate("jobs/s"), Run::new(PythonFila, load), celery);
    let events = Workload::fanout(256, 1);
    [
        row(
            "python-worker",
            [
                worker("Empty jobs in one Python process, 64 at a time", jobs(64, false))
                    .target(10.0),
                worker("The same, in threads", jobs(64, true)),
                worker("The same, one at a time", jobs(1, false)),
            ],
        ),
        row(
            "python-subscriber",
            [case("256 B to a Python subscriber", DELIVERIES, events, PythonFelix, &[NatsPy])
                .target(2.0)],
        ),
    ]
}

/// The server's time for each message, with ten times as many of one thing and without.
fn growth() -> Row {
    let tenfold = |what, name, system, count: u64, workload: fn(u64) -> Workload| {
        let before = Run::new(system, workload(count)).named(name);
        versus(what, Metric::ServerCpu, Run::new(system, workload(10 * count)), before)
    };
    let subscribers = |count| Workload::fanout(1024, count as usize);
    let streams = |lanes| Workload { lanes, batch: 16, ..Workload::fanout(1024, 1) };
    let queues = |lanes| Workload { lanes, ..Workload::new(Job::Queue, 1024).window(32 * lanes) };
    let keys = |keys| Workload { keys, ..Workload::new(Job::Queue, 1024).window(256) };
    let cases = [
        tenfold("Server time, 100 subscribers", "Felix, 10", System::Felix, 10, subscribers),
        tenfold("Server time, 1,000 streams", "Felix, 100", System::Felix, 100, streams),
        tenfold("Server time, 100 queues", "Fila, 10", System::Fila(1), 10, queues).target(0.84),
        tenfold("Server time, 10,000 keys", "Fila, 1,000", System::Fila(1), 1000, keys),
    ];
    row("growth", cases)
}

fn row(name: &'static str, cases: impl Into<Vec<Case>>) -> Row {
    Row { name, cases: cases.into() }
}

/// Several systems under one workload.
fn case(
    what: &'static str,
    metric: Metric,
    load: Workload,
    ours: System,
    peers: &[System],
) -> Case {
    let peers = peers.iter().map(|peer| Run::new(*peer, load)).collect();
    Case { what, metric, ours: Run::new(ours, load), peers, target: None }
}

fn versus(what: &'static str, metric: Metric, ours: Run, peer: Run) -> Case {
    Case { what, metric, ours, peers: vec![peer], target: None }
}

impl Case {
    fn target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }
}

impl Run {
    fn new(system: System, workload: Workload) -> Self {
        Self { name: system.name(), system, workload }
    }

    fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }
}
