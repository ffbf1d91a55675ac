//! One machine, which restarts its node whenever that ends, as systemd would.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use felix_fila_auth::Keyring;
use felix_fila_telemetry::Tracer;
use fila_broker::{Clock, Environment, LEVEL, Node, Operations, Settings};
use fila_log::{disk::Barrier, sim::SimDisk};
use fila_replication::{NodeId, Remedy, is_damage, transport::Stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    disk::{Disk, OpenLog},
    history::History,
    life::Life,
    network::Network,
    options::Bug,
    trace::{self, Path},
};

/// The wall clock when a run starts, in milliseconds.
pub(crate) const START_OF_RUN: f64 = 1.8e12;
/// How often a node's replicas are compared with the others'.
const SAMPLE: Duration = Duration::from_millis(500);
/// A node's byte budget, which a few requests fill.
const MAX_INFLIGHT: usize = 16 << 10;

pub(crate) struct Host {
    pub(crate) id: NodeId,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

/// What the hosts of a run share.
pub(crate) struct Shared {
    pub(crate) network: Arc<Network>,
    pub(crate) history: Arc<History>,
    /// The `cluster.peers` of a node that starts now, each with the level of its release.
    pub(crate) peers: Mutex<BTreeMap<NodeId, u32>>,
    /// There is one node, which has no `cluster.peers` at all.
    pub(crate) is_standalone: bool,
    pub(crate) bug: Option<Bug>,
    pub(crate) start: Instant,
}

pub(crate) struct State {
    pub(crate) disk: Disk,
    disk_seed: u64,
    was_set_aside: bool,
    pub(crate) wall: WallClock,
    /// How many faults keep its node from starting.
    pub(crate) held_down: u32,
    /// The present or last process.
    pub(crate) process: Process,
    /// Its disk has been made to fail, or its node is being removed.
    pub(crate) may_exit: bool,
    /// Its disk has been put back from a copy, or has lost more than can be fetched again.
    pub(crate) may_start_over: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Process {
    pub(crate) life: Life,
    /// Asks it to hand over and stop.
    pub(crate) terminate: CancellationToken,
    /// Set while it takes clients.
    pub(crate) operations: Option<Operations>,
    pub(crate) is_ready: bool,
    /// It has read all its messages, and none is damaged.
    pub(crate) is_scrubbed: bool,
    pub(crate) inflight_bytes: usize,
}

/// A wall clock that read `at_since` at `since`.
pub(crate) struct WallClock {
    since: Instant,
    at_since: f64,
    rate: f64,
}

impl WallClock {
    /// One that is `ahead_ms` off, in a run that began at `start`.
    pub(crate) fn new(start: Instant, ahead_ms: i64) -> Self {
        Self { since: start, at_since: START_OF_RUN + ahead_ms as f64, rate: 1.0 }
    }

    fn read(&self) -> f64 {
        self.at_since + self.since.elapsed().as_millis() as f64 * self.rate
    }

    pub(crate) fn adjust(&mut self, step_ms: i64, rate: f64) {
        *self = Self { at_since: self.read() + step_ms as f64, since: Instant::now(), rate };
    }
}

impl Host {
    pub(crate) fn start(id: NodeId, shared: Arc<Shared>) -> Arc<Self> {
        let disk_seed = fastrand::u64(..);
        let state = State {
            disk: Disk { files: new_disk(disk_seed, shared.bug), speed: Arc::default() },
            disk_seed,
            was_set_aside: false,
            wall: WallClock::new(shared.start, 0),
            held_down: 0,
            process: Process::default(),
            may_exit: false,
            may_start_over: false,
        };
        let host = Arc::new(Self { id, shared, state: Mutex::new(state) });
        tokio::spawn(host.clone().supervise());
        host
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn is_ready(&self) -> bool {
        let process = &self.state().process;
        process.is_ready && !process.life.is_over()
    }

    /// Kills its process. What that had written stays in the page cache.
    pub(crate) fn kill(&self) {
        self.end_process(SimDisk::kill).reset.cancel();
    }

    /// Its peers hear nothing until its node starts again.
    pub(crate) fn cut_power(&self) {
        self.end_process(SimDisk::power_loss);
    }

    /// Gives a host whose node is down an empty disk.
    pub(crate) fn wipe(&self, was_set_aside: bool) {
        let mut state = self.state();
        // A disk's seed decides the member id of the directory that is made on it.
        if self.shared.bug != Some(Bug::WipedNodeVotes) || was_set_aside {
            state.disk_seed = fastrand::u64(..);
        }
        state.disk.files = new_disk(state.disk_seed, self.shared.bug);
        state.was_set_aside = was_set_aside;
    }

    fn end_process(&self, on_disk: fn(&SimDisk)) -> Life {
        let mut state = self.state();
        state.process.life.ended.cancel();
        state.process.operations = None;
        on_disk(&state.disk.files);
        self.shared.network.wake_readers();
        state.process.life.clone()
    }

    async fn supervise(self: Arc<Self>) {
        loop {
            while self.state().held_down > 0 {
                sleep(Duration::from_millis(50)).await;
            }
            let (process, disk) = (Process::default(), self.state().disk.clone());
            std::mem::replace(&mut self.state().process, process.clone()).life.reset.cancel();
            self.shared.network.wake_readers();
            trace::note(format_args!("node {} starts", self.id));
            let run = tokio::spawn(self.clone().run(process.clone(), disk));
            if let Some(exit) = process.life.ended.run_until_cancelled(run).await
                && !process.life.is_over()
            {
                self.kill();
                self.on_exit(exit.unwrap_or_else(|panic| Err(panic.into())));
            }
            sleep(Duration::from_millis(fastrand::u64(10..500))).await;
        }
    }

    fn on_exit(&self, exit: anyhow::Result<()>) {
        let Err(error) = exit else { return trace::note(format_args!("node {} exits", self.id)) };
        trace::note(format_args!("node {} fails: {error:#}", self.id));
        let is_expected = match Remedy::of(&error) {
            Some(Remedy::Reopen) => true,
            Some(Remedy::SetAside) => {
                Path::SetAside.count();
                self.wipe(true);
                self.state().may_start_over
            }
            None => self.state().may_exit,
        };
        if !is_expected {
            trace::violation(format_args!("node {} failed without cause: {error:#}", self.id));
        }
    }

    async fn run(self: Arc<Self>, process: Process, disk: Disk) -> anyhow::Result<()> {
        let life = &process.life;
        anyhow::ensure!(!life.is_over(), "it was killed as it started");
        let is_member = !self.shared.is_standalone;
        let OpenLog { log, writer: _writer } =
            disk.open(life, is_member).map_err(|error| failed_start(error, is_member))?;
        log.1.trimmed.iter().for_each(|_| Path::TornWriteTrimmed.count());
        let (interface, incoming) = self.shared.network.attach(self.id, life.clone());
        let (host, was_set_aside) = (self.clone(), self.state().was_set_aside);
        let environment = Environment {
            log,
            was_set_aside,
            executor: disk.executor(life),
            network: Arc::new(interface),
            clock: Clock::new(move || host.state().wall.read() as u64),
            answers: felix_fila_admission::Buffers::new(MAX_INFLIGHT),
            tracer: Tracer::default(),
            keyring: Keyring::disabled(),
            sqs_master_key: None,
        };
        let node = Node::start(self.settings(), environment)
            .await
            .map_err(|error| failed_start(error, is_member))?;
        let serve = async {
            tokio::select! {
                () = node.operations().shutdown().cancelled() => {}
                () = async { process.terminate.cancelled().await; node.step_down().await } => {}
                _ = async { tokio::join!(self.open(&node, life), self.sample(&node, life)) } => {}
            }
            node.operations().shutdown().cancel();
            // A server gives its clients a moment to take their answers.
            sleep(Duration::from_millis(fastrand::u64(..200))).await;
        };
        tokio::select! {
            () = life.ended.cancelled() => {}
            () = serve => {}
            () = serve_peers(&node, incoming) => {}
        }
        node.close().await
    }

    fn settings(&self) -> Settings {
        let peers = self.shared.peers.lock();
        let ids = peers.keys().copied().chain([self.id]).filter(|_| !self.shared.is_standalone);
        Settings {
            node_id: self.id,
            peers: ids.map(|id| (id, id.to_string())).collect(),
            replicas: 3,
            addresses: Default::default(),
            level: peers.get(&self.id).copied().unwrap_or(LEVEL),
            max_inflight: MAX_INFLIGHT,
            max_index_bytes: u64::MAX,
            max_polls: usize::MAX,
            inbox_capacity: 16,
            idle_timeout: Duration::from_millis(100),
            min_token_lease: Duration::from_millis(20),
            quantum: 1000,
            visibility_timeout: Duration::from_secs(30),
            lua: fila_lua::Limits { timeout: Duration::from_millis(10), memory: 1 << 20 },
        }
    }

    /// Lets clients in, and says when the node is ready.
    async fn open(&self, node: &Node, life: &Life) {
        node.wait_open().await;
        self.report(life, |process| process.operations = Some(node.operations().clone()));
        node.wait_ready().await;
        trace::note(format_args!("node {} is ready", self.id));
        self.report(life, |process| process.is_ready = true);
    }

    async fn sample(&self, node: &Node, life: &Life) {
        while !life.is_over() {
            self.shared.history.compare_replicas(self.id, node.capture());
            self.shared.history.check_level(node.level(), &self.shared.peers.lock());
            let bytes = node.inflight_bytes();
            if bytes > MAX_INFLIGHT {
                trace::violation(format_args!("node {} holds {bytes} bytes of requests", self.id));
            }
            let damage = node.damage();
            if damage.lost > 0 {
                trace::violation(format_args!("node {} gave up {} messages", self.id, damage.lost));
            }
            self.report(life, |process| {
                process.inflight_bytes = bytes;
                process.is_scrubbed = damage.scrubs > 0 && damage.waiting == 0;
            });
            sleep(SAMPLE).await;
        }
    }

    fn report(&self, life: &Life, change: impl FnOnce(&mut Process)) {
        if !life.is_over() {
            change(&mut self.state().process);
        }
    }
}

/// As a server does, a member sets aside what is too damaged to start on.
fn failed_start(error: impl Into<anyhow::Error>, is_member: bool) -> anyhow::Error {
    let error = error.into();
    if is_member && is_damage(&error) { error.context(Remedy::SetAside) } else { error }
}

async fn serve_peers(node: &Node, mut incoming: mpsc::UnboundedReceiver<Stream>) {
    let mut connections = JoinSet::new();
    while let Some(stream) = incoming.recv().await {
        while connections.try_join_next().is_some() {}
        let listener = node.listener().clone();
        connections.spawn(async move {
            if let Ok(Ok(greeted)) = timeout(Duration::from_secs(10), listener.greet(stream)).await
            {
                listener.serve(greeted).await;
            }
        });
    }
}

fn new_disk(seed: u64, bug: Option<Bug>) -> SimDisk {
    let disk = SimDisk::new(seed);
    if bug == Some(Bug::ConfirmBeforeSync) {
        disk.skip(Barrier::Append);
    }
    disk
}
