//! The faults of a random run. The seed decides their order, their lengths and their victims' roles.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use felix_fila_harness::metric;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use crate::brokers::BROKERS;
use crate::cluster::{Cluster, META, PEER_PORT, peer_addr};
use crate::network::{CLIENTS, Host};
use crate::plan::Plan;
use crate::queues::{QUEUES, TOPIC};
use crate::server::{get, persist};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    KillAll,
    Freeze,
    /// The victim reaches its clients, and no other node.
    Isolate,
    /// It reaches nobody.
    Unplug,
    /// It is in a minority, as large as one can be.
    Split,
    /// Only its link to one other node is cut.
    Sever,
    /// What other nodes send it is lost, and what it sends arrives.
    Deafen,
    /// It can connect to other nodes, and they cannot connect to it.
    Firewall,
    Loss,
    Delay,
    SlowDisk,
    HungDisk,
    FullDisk,
    ClockStep,
    Wipe,
    FlipBit,
    ZeroTail,
    Replace,
    RollingRestart,
}

const FAULTS: [Fault; 20] = {
    use Fault::*;
    [
        Kill,
        KillAll,
        Freeze,
        Isolate,
        Unplug,
        Split,
        Sever,
        Deafen,
        Firewall,
        Loss,
        Delay,
        SlowDisk,
        HungDisk,
        FullDisk,
        ClockStep,
        Wipe,
        FlipBit,
        ZeroTail,
        Replace,
        RollingRestart,
    ]
};

/// What happens to a Felix broker meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum BrokerFault {
    Kill,
    Terminate,
    Freeze,
    /// It reaches its clients, and not Fila.
    Isolate,
    /// It reaches Fila, and not its clients.
    Hide,
    Loss,
}

const BROKER_FAULTS: [BrokerFault; 6] = {
    use BrokerFault::*;
    [Kill, Terminate, Freeze, Isolate, Hide, Loss]
};

#[derive(Debug, Clone, PartialEq, Eq)]
struct Step {
    fault: Fault,
    broker: Option<(BrokerFault, Host)>,
    /// The victim is this group's leader, or else any node.
    leader_of: Option<&'static str>,
    length: Duration,
    /// A node is killed while the fault is in force.
    with_kill: bool,
    /// The quiet time that follows.
    rest: Duration,
    /// The seed of whatever else is left to chance.
    seed: u64,
}

/// Every fault once in some order, and then again. The first always takes a leader away.
fn schedule(seed: u64) -> impl Iterator<Item = Step> {
    let (mut rng, mut deck) = (Rng::with_seed(seed), Vec::new());
    (0..).map(move |count| {
        if deck.is_empty() {
            deck.extend(FAULTS);
            rng.shuffle(&mut deck);
        }
        let mut groups = QUEUES.iter().map(|queue| queue.name).chain([TOPIC; 4]);
        let leader_of = groups.nth(rng.usize(..QUEUES.len() + 10)).or(rng.bool().then_some(META));
        let mut time = |from, to| Duration::from_millis(rng.u64(from..to));
        let (length, rest) = (time(500, 4500), time(0, 1500));
        let (with_kill, seed) = (rng.u8(..4) == 0, rng.u64(..));
        let broker = BROKER_FAULTS.get(rng.usize(..9)).copied().zip(rng.choice(BROKERS));
        if count == 0 {
            let (fault, length) = (Fault::Kill, Duration::from_secs(3));
            return Step {
                fault,
                broker,
                leader_of: Some(META),
                length,
                with_kill: false,
                rest,
                seed,
            };
        }
        Step {
            fault: deck.pop().expect("it was refilled"),
            broker,
            leader_of,
            length,
            with_kill,
            rest,
            seed,
        }
    })
}

pub(crate) async fn inflict(plan: &Plan, cluster: &mut Cluster) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(plan.seconds);
    let mut damaged = None;
    for step in schedule(plan.seed).take_while(|_| Instant::now() < end) {
        if let Some((fault, broker)) = step.broker.filter(|_| plan.has_felix()) {
            disturb_broker(cluster, fault, broker).await?;
        }
        let taken = take(&step, cluster, &mut damaged).await;
        taken.with_context(|| format!("during {:?}", step.fault))?;
        cluster.revive().await?;
        cluster.recorder.fault("none");
        sleep(step.rest).await;
    }
    Ok(())
}

/// `damaged` is the node with damage, which it may not have come across yet.
async fn take(step: &Step, cluster: &mut Cluster, damaged: &mut Option<Host>) -> Result<()> {
    let mut rng = Rng::with_seed(step.seed);
    let victim = match step.leader_of {
        Some(group) => cluster.leader(group).await?,
        None => rng.choice(cluster.all()).context("no node")?,
    };
    if matches!(step.fault, Fault::Wipe | Fault::FlipBit | Fault::ZeroTail | Fault::Replace) {
        // A queue survives the loss of one disk at a time.
        cluster.mend().await?;
        if let Some(id) = damaged.take() {
            persist(async || is_scrubbed(id).await.context("its damage is not healed")).await?;
        }
    }
    let mut others = cluster.others(&[victim]);
    rng.shuffle(&mut others);
    cluster.recorder.fault(format_args!("{:?} of node {victim}", step.fault));
    let network = &mut cluster.network;
    match step.fault {
        Fault::Kill => cluster.kill(&[victim]).await?,
        Fault::KillAll => return cluster.kill(&cluster.all()).await,
        Fault::Freeze => cluster.node(victim).signal(Signal::STOP)?,
        Fault::Isolate => network.cut(&[victim], &others).await?,
        Fault::Unplug => network.cut(&[victim], &[&others[..], &[CLIENTS]].concat()).await?,
        Fault::Split => {
            let (with, against) = others.split_at(others.len() / 2 - 1);
            network.cut(&[with, &[victim]].concat(), against).await?;
        }
        Fault::Sever => network.cut(&[victim], &others[..1]).await?,
        Fault::Deafen => network.deafen(victim, &others, "").await?,
        Fault::Firewall => {
            network.deafen(victim, &others, &format!("tcp dport {PEER_PORT}")).await?
        }
        Fault::Loss => {
            let some = percent(rng.u8(5..=30));
            let everyone = [&others[..], &[victim, CLIENTS]].concat();
            for &host in everyone.iter().filter(|host| **host != CLIENTS) {
                network.deafen(host, &everyone, &some).await?;
            }
        }
        Fault::Delay => {
            network.congest(victim, rng.u32(300..3000), Duration::from_millis(200)).await?;
        }
        Fault::SlowDisk => {
            let by = Duration::from_millis(rng.u64(20..1000));
            let hit = others.iter().take(rng.usize(..=others.len())).chain([&victim]);
            hit.copied().try_for_each(|id| cluster.machine(id).slow_syncs(by))?;
        }
        Fault::HungDisk => cluster.machine(victim).slow_syncs(step.length * 2)?,
        // The node's reserve, and at most as much again.
        Fault::FullDisk => cluster.machine(victim).fill(rng.u64(1 << 20..2 << 20)).await?,
        Fault::ClockStep => cluster.machine(victim).step_clock(rng.i64(-30..=30) * 86_400)?,
        Fault::Wipe => return cluster.wipe(victim).await,
        Fault::FlipBit | Fault::ZeroTail => {
            *damaged = Some(victim);
            cluster.kill(&[victim]).await?;
            let damage = match step.fault {
                Fault::FlipBit => cluster.machine(victim).flip_bit(&mut rng)?,
                _ => cluster.machine(victim).zero_tail(&mut rng)?,
            };
            cluster.recorder.fault(damage);
            return Ok(());
        }
        Fault::Replace => return replace(cluster, victim, step).await,
        Fault::RollingRestart => return rolling_restart(cluster).await,
    }
    sleep(step.length / 2).await;
    if step.with_kill {
        cluster.kill(&others[..1]).await?;
        cluster.start(others[0])?;
    }
    sleep(step.length / 2).await;
    Ok(())
}

async fn disturb_broker(cluster: &mut Cluster, fault: BrokerFault, broker: Host) -> Result<()> {
    cluster.recorder.fault(format_args!("{fault:?} of broker {broker}"));
    match fault {
        BrokerFault::Kill => cluster.kill_broker(broker).await,
        BrokerFault::Terminate => cluster.brokers.get(broker).terminate().await,
        BrokerFault::Freeze => cluster.brokers.get(broker).signal(Signal::STOP),
        BrokerFault::Isolate => cluster.network.cut(&[broker], &cluster.all()).await,
        BrokerFault::Hide => cluster.network.cut(&[broker], &[CLIENTS]).await,
        BrokerFault::Loss => cluster.network.deafen(broker, &[CLIENTS], &percent(20)).await,
    }
}

/// The condition that so many packets in a hundred fit.
fn percent(share: u8) -> String {
    format!("numgen random mod 100 < {share}")
}

/// Whether a node has read all its messages since it started, and none is damaged.
async fn is_scrubbed(id: Host) -> Option<()> {
    let page = get(id, "/metrics").await?;
    let scrubs = metric(&page, "fila_storage_scrubs_total")?;
    (scrubs > 0.0 && metric(&page, "fila_storage_damaged_messages")? == 0.0).then_some(())
}

/// Adds the spare node, and removes the victim, dead or alive. It is the next spare.
async fn replace(cluster: &mut Cluster, victim: Host, step: &Step) -> Result<()> {
    let spare = cluster.spare().context("no spare node")?;
    let admin =
        cluster.client_of(&cluster.others(&[victim]), Duration::from_secs(30)).await?.admin();
    cluster.members.insert(spare);
    cluster.start(spare)?;
    persist(async || Ok(admin.add_node(spare, &peer_addr(spare)).await?))
        .await
        .context("adding")?;
    sleep(step.length / 2).await;
    if step.with_kill {
        cluster.kill(&[victim]).await?;
    }
    persist(async || Ok(admin.remove_node(victim).await?)).await.context("removing")?;
    cluster.members.remove(&victim);
    cluster.node(victim).wait().await?;
    Ok(std::fs::remove_dir_all(cluster.machine(victim).data_dir())?)
}

/// Restarts the nodes as the manual says: one at a time, with SIGTERM, waiting for `/ready`.
pub(crate) async fn rolling_restart(cluster: &mut Cluster) -> Result<()> {
    cluster.mend().await?;
    for id in cluster.all() {
        cluster.recorder.fault(format_args!("SIGTERM for node {id}"));
        cluster.node(id).terminate().await?;
        cluster.start(id)?;
        cluster.node(id).wait_until_ready().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_schedule_which_has_every_fault() {
        let steps = |seed| schedule(seed).take(1 + FAULTS.len()).collect::<Vec<_>>();
        assert_eq!(steps(7), steps(7));
        assert_ne!(steps(7), steps(8));
        assert!(FAULTS.iter().all(|fault| steps(7)[1..].iter().any(|step| step.fault == *fault)));
    }
}
