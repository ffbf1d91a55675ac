//! Elections, handovers and changes of members: the one timer for all of a node's groups.
//!
//! Nodes tell each other in their heartbeats which groups they lead. Ten times a second this looks
//! over the groups that the node keeps: it has it stand for those that nobody claims, and moves the
//! members and the lead of its own towards their plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    groups::{Groups, META_GROUP},
    raft::{Consensus, GroupStatus},
    shutdown::Shutdown,
    transport::{HEARTBEAT, MemberId, Mesh},
};

/// How long a stopping node waits for others to take over what it leads.
const HANDOVER: Duration = Duration::from_secs(5);
/// How much later than the one before it each voter stands for a group without a leader.
const STAGGER: Duration = Duration::from_millis(300);
/// How long the founders of a new group leave it to the one that is meant to lead it.
const FOUNDING: Duration = Duration::from_secs(2);
/// How long a node must have been up before it is given back the lead of its groups.
const STEADY: Duration = Duration::from_secs(3);
/// How many groups change leader for that reason in one round.
const REBALANCED: usize = 32;
/// The time between rounds on a node without peers, which only looks for groups that have failed.
const ALONE: Duration = Duration::from_secs(1);
/// What each group adds to that, so that many idle groups cost no more than a few.
const ALONE_PER_GROUP: Duration = Duration::from_millis(1);

/// Says what the groups should be like. It learns that from the meta group.
pub trait Planner: Send + Sync + 'static {
    fn plans(&self) -> Plans;

    /// Whether `group` is still to have `members`, going by all that the meta group has committed,
    /// and its newcomers are ready for that. An old plan could bring back a member that has left.
    fn confirm(
        &self,
        group: &Consensus,
        members: &BTreeSet<MemberId>,
    ) -> impl Future<Output = bool> + Send;

    /// Notes that this node has taken over the lead of so many groups.
    fn took_leads(&self, count: usize);
}

/// The plans for all the groups that a node runs.
pub struct Plans {
    /// The index of the meta group that they follow.
    pub index: u64,
    /// They have lately been confirmed with the meta group's leader.
    pub is_fresh: bool,
    /// The node runs every group that it should, and each has been given all its members.
    pub is_complete: bool,
    /// Every member of the cluster.
    pub members: Vec<MemberId>,
    pub groups: Vec<Plan>,
}

/// What one group should be like.
pub struct Plan {
    pub group: Arc<Consensus>,
    pub members: BTreeSet<MemberId>,
    /// Who leads it when all are well.
    pub leader: Option<MemberId>,
    /// The members that it begins with.
    pub founders: BTreeSet<MemberId>,
}

/// Keeps the node's groups led and in line with their plans. Never returns.
pub async fn supervise(mesh: &Mesh, shutdown: &Shutdown, planner: Arc<impl Planner>) {
    let (mut watches, mut was_up) = (BTreeMap::<u64, Watch>::new(), BTreeSet::new());
    loop {
        let changed = mesh.changed.notified();
        let (plans, mut old) = (planner.plans(), std::mem::take(&mut watches));
        let mut round = Round::new(mesh, &planner, &plans, &was_up);
        for plan in &plans.groups {
            let id = plan.group.id;
            if let Some(failure) = plan.group.failure() {
                shutdown.fail(anyhow::anyhow!("Raft group {id} cannot go on: {failure}"));
            }
            round.look_at(plan, watches.entry(id).or_insert(old.remove(&id).unwrap_or_default()));
        }
        was_up = round.up.keys().copied().collect();
        stream::iter(round.publish()).for_each_concurrent(256, |action| action).await;
        drop((plans, old));
        let pause = match (mesh.is_alone(), mesh.status.lock().ready) {
            (true, true) => ALONE + ALONE_PER_GROUP * watches.len() as u32,
            (true, false) => HEARTBEAT / 10,
            (false, _) => HEARTBEAT,
        };
        _ = timeout(pause, changed).await;
    }
}

/// Has other nodes take over the groups that this one leads, as far as they can.
pub async fn step_down(mesh: &Mesh, groups: &Groups) {
    let led = {
        let mut status = mesh.status.lock();
        status.stopping = true;
        status.leads.clone().unwrap_or_default()
    };
    mesh.changed.notify_waiters();
    let is_willing = |member| {
        mesh.member(member).is_some_and(|peer| peer.status(|status| !status.stopping) == Some(true))
    };
    let handed_over = async {
        for id in led.into_keys() {
            // The group may be removed meanwhile.
            while mesh.leader_of(id).is_none()
                && groups.get(id).is_some_and(|group| group.status().voters().any(is_willing))
            {
                sleep(HEARTBEAT / 4).await;
            }
        }
    };
    if timeout(HANDOVER, handed_over).await.is_err() {
        tracing::warn!("stopping although not every group has a new leader");
    }
}

/// What is remembered of a group from one round to the next.
#[derive(Default)]
struct Watch {
    /// When to stand for it next, while it has no leader.
    stand_at: Option<Instant>,
    /// What it had applied a round ago. A follower that has as much is keeping up.
    applied: u64,
    changing: Option<AbortOnDropHandle<()>>,
}

/// A member that is up.
#[derive(Clone, Copy)]
struct Health {
    stopping: bool,
    fresh: bool,
    steady: bool,
}

struct Round<'a, P> {
    mesh: &'a Mesh,
    planner: &'a Arc<P>,
    members: &'a [MemberId],
    now: Instant,
    up: BTreeMap<MemberId, Health>,
    /// A peer has come up, and may have forgotten how far each log is committed.
    newcomer: bool,
    leads: BTreeMap<u64, u64>,
    in_use: BTreeSet<MemberId>,
    behind: BTreeSet<MemberId>,
    /// This node votes in every group that it should, and each has a leader.
    is_complete: bool,
    settled: Option<u64>,
    rebalanced: usize,
    actions: Vec<BoxFuture<'static, ()>>,
}

impl<'a, P: Planner> Round<'a, P> {
    fn new(
        mesh: &'a Mesh,
        planner: &'a Arc<P>,
        plans: &'a Plans,
        was_up: &BTreeSet<MemberId>,
    ) -> Self {
        let now = Instant::now();
        let mut up = BTreeMap::from([(
            mesh.me,
            Health { stopping: mesh.status.lock().stopping, fresh: plans.is_fresh, steady: false },
        )]);
        for peer in mesh.peers() {
            let settled = peer.up_since().is_ok_and(|since| now >= since + STEADY);
            up.extend(peer.status(|status| {
                (
                    status.member,
                    Health {
                        stopping: status.stopping,
                        fresh: status.fresh,
                        steady: settled && status.ready && status.fresh && !status.stopping,
                    },
                )
            }));
        }
        Self {
            newcomer: up.keys().any(|member| *member != mesh.me && !was_up.contains(member)),
            settled: Some(plans.index),
            members: &plans.members,
            leads: BTreeMap::new(),
            in_use: BTreeSet::new(),
            behind: BTreeSet::new(),
            is_complete: plans.is_complete,
            rebalanced: 0,
            actions: Vec::new(),
            mesh,
            planner,
            now,
            up,
        }
    }

    fn look_at(&mut self, plan: &Plan, watch: &mut Watch) {
        let group = &plan.group;
        let (status, me) = (group.status(), self.mesh.me);
        group.set_quorum(status.has_quorum(|member| self.up.contains_key(&member)));
        let term = group.led_term();
        let is_led = term.is_some() || self.mesh.leader_of(group.id).is_some();
        self.is_complete &= !plan.members.contains(&me) || (is_led && status.is_full_voter(me));
        watch.stand_at.take_if(|_| is_led);
        watch.changing.take_if(|task| term.is_none() || task.is_finished());
        match term {
            Some(term) => self.lead(group, term, &status, plan, watch),
            None if !is_led && !self.up[&me].stopping => self.stand(group, &status, plan, watch),
            None => {}
        }
        watch.applied = status.applied;
    }

    fn stand(
        &mut self,
        group: &Arc<Consensus>,
        status: &GroupStatus,
        plan: &Plan,
        watch: &mut Watch,
    ) {
        let me = self.mesh.me;
        let stand_at = *watch.stand_at.get_or_insert_with(|| {
            let place = |member: MemberId| (Some(member) != plan.leader, member ^ group.id);
            let ahead = status
                .voters()
                .filter(|voter| self.up.contains_key(voter) && place(*voter) < place(me));
            let founding = group.is_blank() && plan.leader != Some(me);
            self.now
                + STAGGER * ahead.count() as u32
                + if founding { FOUNDING } else { Duration::ZERO }
        });
        if stand_at <= self.now && status.has_quorum(|member| self.up.contains_key(&member)) {
            watch.stand_at = Some(self.now + STAGGER.mul_f32(1.0 + fastrand::f32()));
            let (group, founders) = (group.clone(), plan.founders.clone());
            self.actions.push(Box::pin(async move { group.stand(&founders).await }));
        }
    }

    fn lead(
        &mut self,
        group: &Arc<Consensus>,
        term: u64,
        status: &GroupStatus,
        plan: &Plan,
        watch: &mut Watch,
    ) {
        let (me, caught_up) = (self.mesh.me, watch.applied);
        let keeps_up = |member: MemberId| {
            status.matched(member) >= Some(caught_up)
                && status.voters().any(|voter| voter == member)
        };
        self.leads.insert(group.id, term);
        // A node leaves the meta group last, once no other group needs it.
        if group.id != META_GROUP {
            self.in_use.extend(status.members());
            self.in_use.extend(self.members.iter().filter(|_| !status.is_committed()));
        }
        let is_settled = plan.members.contains(&me)
            && status.consists_of(&plan.members)
            && status.is_known_to_all();
        self.settled.take_if(|_| !is_settled);
        self.behind
            .extend(plan.members.iter().filter(|member| **member != me && !keeps_up(**member)));

        let willing = status
            .voters()
            .filter(|voter| self.up.get(voter).is_some_and(|health| !health.stopping));
        let successor = if self.up[&me].stopping {
            group.retire();
            willing.max_by_key(|voter| {
                (
                    keeps_up(*voter),
                    plan.members.contains(voter),
                    status.matched(*voter),
                    voter.wrapping_mul(group.id),
                )
            })
        } else if !self.up[&me].fresh && group.id != META_GROUP {
            // Out of the meta group's reach it may be short of what its machine needs.
            willing.filter(|voter| self.up[voter].fresh).find(|voter| keeps_up(*voter))
        } else {
            let is_fit = |leader: &MemberId| {
                self.up.get(leader).is_some_and(|health| health.steady) && keeps_up(*leader)
            };
            plan.leader.filter(|leader| {
                self.rebalanced < REBALANCED && watch.changing.is_none() && is_fit(leader)
            })
        };
        let group = group.clone();
        if let Some(successor) = successor {
            self.rebalanced += 1;
            self.actions.push(Box::pin(async move { group.hand_over(term, successor).await }));
        } else if !plan.members.is_empty()
            && !status.consists_of(&plan.members)
            && watch.changing.is_none()
        {
            let (planner, members) = (self.planner.clone(), plan.members.clone());
            let change = async move {
                if planner.confirm(&group, &members).await
                    && let Err(error) = group.change_members(&members, caught_up).await
                {
                    tracing::debug!(group = group.id, %error, "its members did not change");
                }
            };
            watch.changing = Some(AbortOnDropHandle::new(tokio::spawn(change)));
        } else if self.newcomer {
            self.actions.push(Box::pin(async move { group.heartbeat().await }));
        }
    }

    /// Puts what it found in the node's status, and gives what is to be done.
    fn publish(self) -> Vec<BoxFuture<'static, ()>> {
        let mesh = self.mesh;
        let lags = mesh
            .peers()
            .iter()
            .any(|peer| peer.status(|status| status.behind.contains(&mesh.me)) == Some(true));
        let mut status = mesh.status.lock();
        if let Some(old) = status.leads.as_ref().filter(|old| **old != self.leads) {
            // A group's first term is no change.
            let is_new = |(group, term): &(&u64, &u64)| **term > 1 && old.get(group) != Some(term);
            self.planner.took_leads(self.leads.iter().filter(is_new).count());
            (status.leads, status.leads_version) = (Some(self.leads), status.leads_version + 1);
        }
        (status.in_use, status.behind, status.settled) = (self.in_use, self.behind, self.settled);
        status.fresh = self.up[&mesh.me].fresh;
        status.ready |= self.is_complete && !lags;
        self.actions
    }
}
