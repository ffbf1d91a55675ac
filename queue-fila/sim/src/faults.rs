//! Bringing faults about, and ending them.
//!
//! Any of them may overlap, except those that take a node's data or its place in the cluster. An
//! operator would let the cluster recover from one of those before the next. An old copy
//! overlaps with nothing, since it is only noticed by a peer that has stayed up.

use std::{sync::Arc, time::Duration};

use felix_fila_wire::fila::admin::Call;
use fila_broker::LEVEL;
use fila_log::sim::SimDisk;
use fila_replication::NodeId;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, RwLock},
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{clients::back_up, cluster::Cluster, damage, host::Host, options::Fault, trace};

const NODES: std::ops::RangeInclusive<usize> = 3..=5;

pub(crate) struct Faults {
    cluster: Arc<Cluster>,
    /// How long a sync takes at most on a sound disk, and a message on a sound link, in milliseconds.
    usual_sync_ms: u64,
    usual_delay_ms: u64,
    /// Held while the cluster is short of a node's data. It has the highest node id so far.
    recovering: Arc<Mutex<NodeId>>,
    /// Read by each fault, and written by one that overlaps with nothing.
    under_way: RwLock<()>,
}

type Recovering = OwnedMutexGuard<NodeId>;

impl Faults {
    /// Picks the speed of this run's sound disks and links.
    pub(crate) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let pick = |times: [u64; 4]| times[fastrand::usize(..4)];
        let faults = Self {
            usual_sync_ms: pick([1, 2, 10, 30]),
            usual_delay_ms: pick([0, 1, 5, 20]),
            recovering: Arc::new(Mutex::new(cluster.hosts().len() as NodeId)),
            under_way: RwLock::new(()),
            cluster,
        };
        faults.cluster.hosts().iter().for_each(|host| faults.set_usual_speed(host));
        Arc::new(faults)
    }

    /// Brings about one of `faults` every few seconds until `end`. Gives those that are under way.
    pub(crate) async fn run(self: Arc<Self>, faults: Vec<Fault>, end: Instant) -> JoinSet<()> {
        let mut under_way = JoinSet::new();
        while Instant::now() < end {
            if let Some(fault) = fastrand::choice(&faults) {
                under_way.spawn(self.clone().inject(*fault));
            }
            sleep(Duration::from_millis(fastrand::u64(100..5000))).await;
        }
        under_way
    }

    async fn inject(self: Arc<Self>, fault: Fault) {
        let (host, time) =
            (self.cluster.any_host(), Duration::from_millis(fastrand::u64(50..8000)));
        let count = self.cluster.hosts().len();
        let is_possible = match fault {
            Fault::Upgrade => self.cluster.shared.peers.lock().values().any(|level| *level < LEVEL),
            Fault::OldCopy => self.cluster.hosts().iter().all(|host| host.is_ready()),
            Fault::AddNode => count < *NODES.end(),
            Fault::RemoveNode => count > *NODES.start(),
            _ => true,
        };
        let takes_data = {
            use Fault::*;
            matches!(
                fault,
                WipedDisk
                    | DamagedDisk
                    | TwoDamagedDisks
                    | DamagedTail
                    | OldCopy
                    | AddNode
                    | RemoveNode
            )
        };
        let recovering = takes_data.then(|| self.recovering.clone().try_lock_owned().ok());
        let (alone, beside) = match fault {
            Fault::OldCopy => (self.under_way.try_write().ok(), None),
            _ => (None, self.under_way.try_read().ok()),
        };
        let is_possible = is_possible && (alone.is_some() || beside.is_some());
        if !is_possible || matches!(recovering, Some(None)) {
            return;
        }
        trace::count(fault.label());
        trace::note(format_args!("{} at node {} for {time:?}", fault.label(), host.id));
        match recovering.flatten() {
            Some(recovering) => self.take_data(fault, &host, time, recovering).await,
            None => self.disturb(fault, &host, time).await,
        }
        trace::note(format_args!("{} at node {} is over", fault.label(), host.id));
    }

    async fn disturb(&self, fault: Fault, host: &Arc<Host>, time: Duration) {
        let (hosts, id) = (self.cluster.hosts(), host.id);
        let others = || hosts.iter().map(|other| other.id).filter(|other| *other != id);
        let disk = host.state().disk.clone();
        match fault {
            Fault::Crash => down(&[host], Host::kill, time).await,
            Fault::PowerCut => {
                let share = fastrand::choice([0.0, 0.5, 1.0]).unwrap_or_default();
                let hit = hosts.iter().filter(|other| other.id == id || fastrand::f32() < share);
                down(&hit.collect::<Vec<_>>(), Host::cut_power, time).await;
            }
            Fault::PowerCutInWrite => {
                let life = host.state().process.life.clone();
                host.state().may_exit = true;
                disk.files.halt_after(fastrand::u64(..20));
                _ = tokio::time::timeout(time, life.ended.cancelled()).await;
                down(&[host], Host::cut_power, time / 4).await;
            }
            Fault::Restart => stopped(host, sleep(time / 4)).await,
            Fault::Upgrade => {
                let peers = &self.cluster.shared.peers;
                for old in hosts.iter().filter(|it| peers.lock().get(&it.id) < Some(&LEVEL)) {
                    let upgrade =
                        async { _ = peers.lock().entry(old.id).and_modify(|it| *it = LEVEL) };
                    stopped(old, upgrade).await;
                    sleep(time / 2).await;
                }
            }
            Fault::Partition => {
                let side: Vec<_> =
                    others().filter(|_| fastrand::u8(..4) == 0).chain([id]).collect();
                self.cut(self.links_around(&side), time).await;
            }
            Fault::OneWayPartition => {
                let is_deaf = fastrand::bool();
                let links = others().map(|other| if is_deaf { (other, id) } else { (id, other) });
                self.cut(links.collect(), time).await;
            }
            Fault::CutLink => {
                let other = fastrand::choice(others().collect::<Vec<_>>()).unwrap_or(id);
                self.cut(vec![(id, other), (other, id)], time).await;
            }
            Fault::Delay => {
                self.set_delays(id, 200);
                sleep(time).await;
                self.set_delays(id, self.usual_delay_ms);
            }
            Fault::SlowDisk => {
                disk.speed.lock().sync_ms = fastrand::u64(50..1000);
                sleep(time).await;
                disk.speed.lock().sync_ms = self.usual_sync_ms;
            }
            Fault::HungDisk => {
                disk.speed.lock().hung_until = Some(Instant::now() + time);
                sleep(time).await;
            }
            Fault::FullDisk => {
                // With no room for the copies of headers, later damage may be of no known entry.
                host.state().may_exit = true;
                host.state().may_start_over = true;
                disk.files.set_capacity(disk.files.used() + fastrand::u64(..64 << 10));
                sleep(time).await;
                disk.files.set_capacity(1 << 40);
            }
            Fault::ClockStep => shift_clock(host, fastrand::i64(-300_000..300_000), time).await,
            Fault::ClockJump => shift_clock(host, fastrand::i64(1..30) * 86_400_000, time).await,
            Fault::ClockDrift => host.state().wall.adjust(0, 0.95 + fastrand::f64() / 10.0),
            Fault::Backup => _ = back_up(&self.cluster).await,
            _ => unreachable!("{fault:?} takes data"),
        }
    }

    async fn take_data(
        &self,
        fault: Fault,
        host: &Host,
        time: Duration,
        mut recovering: Recovering,
    ) {
        let cluster = &self.cluster;
        match fault {
            Fault::WipedDisk => {
                // The worst moment: one node lacks the latest entries, and another is about to go.
                let [behind, next] = [(); 2].map(|()| cluster.any_host().id);
                self.cut(self.links_around(&[behind]), time / 4).await;
                host.kill();
                host.wipe(false);
                self.cut(self.links_around(&[next]), time).await;
            }
            Fault::DamagedDisk => self.damage(host, time, damage::flip_any_bit).await,
            Fault::DamagedTail => self.damage(host, time, damage::lose_tail).await,
            Fault::TwoDamagedDisks => {
                let others = cluster.hosts().into_iter().filter(|other| other.id != host.id);
                let Some(other) = fastrand::choice(others.collect::<Vec<_>>()) else { return };
                tokio::join!(
                    self.damage(host, time, |disk| damage::flip_bit_of_entry(disk, 0)),
                    self.damage(&other, time, |disk| damage::flip_bit_of_entry(disk, 1)),
                );
            }
            Fault::OldCopy => {
                host.state().may_start_over = true;
                let copy = host.state().disk.files.files();
                sleep(time + Duration::from_secs(2)).await;
                host.cut_power();
                let disk = host.state().disk.files.clone();
                disk.files().keys().for_each(|name| disk.replace(name, None));
                copy.iter().for_each(|(name, bytes)| disk.replace(name, Some(bytes)));
            }
            Fault::AddNode => {
                *recovering += 1;
                let (id, addr) = (*recovering, recovering.to_string());
                self.set_usual_speed(&cluster.add_host(id));
                cluster.admin::<()>(Call::AddNode { id, addr }, Result::is_ok).await;
                cluster.shared.peers.lock().insert(id, LEVEL);
            }
            Fault::RemoveNode => {
                host.state().may_exit = true;
                // Its level no longer counts from some moment of its removal on.
                cluster.shared.peers.lock().entry(host.id).and_modify(|level| *level = LEVEL);
                cluster.admin::<()>(Call::RemoveNode { id: host.id }, Result::is_ok).await;
                cluster.remove_host(host);
            }
            _ => unreachable!("{fault:?} takes no data"),
        }
        while !cluster.hosts().iter().all(|host| host.is_ready()) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Crashes a node, damages its files, and waits until it has found and healed all of that.
    async fn damage(&self, host: &Host, time: Duration, damage: impl FnOnce(&SimDisk)) {
        // Damage to the last commits before a power cut passes for a torn write, so this is a node
        // that has started since any, and its copies of headers outlast the next.
        if !host.is_ready() {
            return;
        }
        let disk = host.state().disk.files.clone();
        let copies = disk.files().into_iter().filter(|(name, _)| name.ends_with(".headers"));
        copies.for_each(|(name, bytes)| disk.replace(&name, Some(&bytes)));
        host.state().held_down += 1;
        host.kill();
        damage(&host.state().disk.files);
        sleep(time / 2).await;
        host.state().held_down -= 1;
        while !(host.is_ready() && host.state().process.is_scrubbed) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The links in both directions between `side` and the other nodes.
    fn links_around(&self, side: &[NodeId]) -> Vec<(NodeId, NodeId)> {
        let others = self.cluster.hosts().into_iter().filter(|host| !side.contains(&host.id));
        let pairs = others.flat_map(|other| side.iter().map(move |id| (*id, other.id)));
        pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect()
    }

    async fn cut(&self, links: Vec<(NodeId, NodeId)>, time: Duration) {
        let network = &self.cluster.shared.network;
        trace::note(format_args!("cut {links:?}"));
        links.iter().for_each(|&(from, to)| network.change_link(from, to, |link| link.cuts += 1));
        sleep(time).await;
        links.iter().for_each(|&(from, to)| network.change_link(from, to, |link| link.cuts -= 1));
    }

    fn set_usual_speed(&self, host: &Host) {
        host.state().disk.speed.lock().sync_ms = self.usual_sync_ms;
        self.set_delays(host.id, self.usual_delay_ms);
    }

    fn set_delays(&self, id: NodeId, most_ms: u64) {
        for (from, to) in self.links_around(&[id]) {
            let delay = Duration::from_millis(fastrand::u64(..=most_ms));
            self.cluster.shared.network.change_link(from, to, |link| link.delay = delay);
        }
    }
}

/// Ends the nodes of `hosts`, and keeps them down for `time`.
async fn down(hosts: &[&Arc<Host>], end: fn(&Host), time: Duration) {
    for host in hosts {
        host.state().held_down += 1;
        end(host);
    }
    sleep(time).await;
    hosts.iter().for_each(|host| host.state().held_down -= 1);
}

/// Has a node stop in order, and keeps it down for `meanwhile`.
async fn stopped(host: &Host, meanwhile: impl Future<Output = ()>) {
    host.state().held_down += 1;
    let process = host.state().process.clone();
    process.terminate.cancel();
    process.life.ended.cancelled().await;
    meanwhile.await;
    host.state().held_down -= 1;
}

async fn shift_clock(host: &Host, step_ms: i64, time: Duration) {
    host.state().wall.adjust(step_ms, 1.0);
    sleep(time).await;
    host.state().wall.adjust(-step_ms, 1.0);
}
