//! One look over a node's groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fila_log::Vote;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Plan, Planner, Plans,
    health::{Health, Survey},
};
use crate::{
    format::entry::META_GROUP,
    raft::GroupStatus,
    transport::{MemberId, Mesh},
};

/// How much later than the one before it each voter stands for a group without a leader, beyond
/// what disks and links take.
const STAGGER: Duration = Duration::from_millis(200);
/// How long the founders of a new group leave it to the one that is meant to lead it.
const FOUNDING: Duration = Duration::from_secs(2);
/// How many groups go back to their planned leaders in one round.
const REBALANCED: usize = 32;
/// How long a member with a full disk may lag before it is sent a snapshot instead of entries.
const FULL: Duration = Duration::from_secs(2);

/// What is remembered of a group from one round to the next.
#[derive(Default)]
pub(super) struct Watch {
    /// When to stand for it next, while it has no leader.
    stand_at: Option<Instant>,
    standing: Option<AbortOnDropHandle<()>>,
    /// This node's vote a round ago. A new one means that an election is under way.
    vote: Option<Vote>,
    /// What it had applied a round ago. A follower that has as much is keeping up.
    applied: u64,
    /// Since when a member with a full disk has lagged.
    full_since: Option<Instant>,
    changing: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Round<'a, P> {
    mesh: &'a Mesh,
    planner: &'a Arc<P>,
    members: &'a [MemberId],
    now: Instant,
    survey: Survey,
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
    pub(super) fn new(
        mesh: &'a Mesh,
        planner: &'a Arc<P>,
        plans: &'a Plans,
        survey: Survey,
    ) -> Self {
        Self {
            now: Instant::now(),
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
            survey,
        }
    }

    pub(super) fn look_at(&mut self, plan: &Plan, watch: &mut Watch) {
        let (group, mesh) = (&plan.group, self.mesh);
        let status = group.status();
        // A node that is alone has nobody to leave its groups to.
        let takes_part = mesh.is_alone() || self.health(plan, mesh.me).is_some();
        let is_up = |member| member == mesh.me || self.health(plan, member).is_some();
        let has_quorum = takes_part && status.has_quorum(is_up);
        group.set_quorum(has_quorum);
        let term = group.led_term();
        let is_led = term.is_some() || mesh.leader_of(group.id).is_some();
        self.is_complete &= !group.is_damaged()
            && (!plan.members.contains(&mesh.me) || (is_led && status.is_full_voter(mesh.me)));
        watch.stand_at.take_if(|_| is_led);
        watch.standing.take_if(|task| is_led || task.is_finished());
        watch.changing.take_if(|task| term.is_none() || task.is_finished());
        group.set_room_until(term.map_or(u64::MAX, |_| self.room_until(plan, &status)));
        let is_willing = || self.health(plan, mesh.me).is_some_and(|own| !own.stopping);
        match term {
            Some(term) => self.lead(term, &status, plan, watch),
            None if !is_led && has_quorum && is_willing() && mesh.may_take_part() => {
                self.stand(&status, plan, watch);
            }
            None => {}
        }
        (watch.applied, watch.vote) = (status.applied, group.log.vote());
    }

    /// How `member` is doing, if it is up and takes part in the group.
    fn health(&self, plan: &Plan, member: MemberId) -> Option<&Health> {
        self.survey.up.get(&member).filter(|health| !health.damaged.contains(&plan.group.id))
    }

    /// This node's appended bytes when the group's majority with the most room will have none.
    fn room_until(&self, plan: &Plan, status: &GroupStatus) -> u64 {
        let room = |member| match member == self.mesh.me {
            true => u64::MAX,
            false => self.health(plan, member).map_or(0, |health| health.room),
        };
        let rooms = status.voters().map(room);
        let most = rooms.filter(|least| status.has_quorum(|voter| room(voter) >= *least)).max();
        most.unwrap_or(u64::MAX).saturating_add(self.survey.appended)
    }

    fn stand(&mut self, status: &GroupStatus, plan: &Plan, watch: &mut Watch) {
        let (group, me) = (&plan.group, self.mesh.me);
        // A vote waits for the commit under way and then for its own, on the candidate and again
        // on each voter.
        let stagger = STAGGER + 2 * self.survey.step;
        let place = |member: MemberId| (Some(member) != plan.leader, member ^ group.id);
        let is_ahead =
            |voter: &MemberId| self.health(plan, *voter).is_some() && place(*voter) < place(me);
        let turn = self.now + stagger * status.voters().filter(is_ahead).count() as u32;
        if watch.stand_at.is_some() && group.log.vote() != watch.vote {
            watch.stand_at = Some(turn + stagger.mul_f32(2.0 + fastrand::f32()));
        }
        let founding = group.is_blank() && plan.leader != Some(me);
        let first = turn + if founding { FOUNDING } else { Duration::ZERO };
        if *watch.stand_at.get_or_insert(first) <= self.now && watch.standing.is_none() {
            watch.stand_at = Some(self.now + stagger.mul_f32(1.0 + fastrand::f32()));
            let (group, founders) = (group.clone(), plan.founders.clone());
            let stand = tokio::spawn(async move { group.stand(&founders).await });
            watch.standing = Some(AbortOnDropHandle::new(stand));
        }
    }

    fn lead(&mut self, term: u64, status: &GroupStatus, plan: &Plan, watch: &mut Watch) {
        let (group, me, caught_up) = (plan.group.clone(), self.mesh.me, watch.applied);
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

        // The entries that would free its disk come behind those that it has no room for.
        let is_full = |member| self.health(plan, member).is_some_and(|health| health.full);
        let is_stuck =
            status.members().any(|it| is_full(it) && status.matched(it) < Some(caught_up));
        watch.full_since = is_stuck.then(|| watch.full_since.unwrap_or(self.now));
        if watch.full_since.take_if(|since| self.now >= *since + FULL).is_some() {
            let group = group.clone();
            self.actions.push(Box::pin(async move { group.purge(caught_up).await }));
        }

        let may_rebalance = self.rebalanced < REBALANCED && watch.changing.is_none();
        if let Some(successor) = self.successor(plan, status, keeps_up, may_rebalance) {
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
        } else if self.survey.has_newcomer {
            self.actions.push(Box::pin(async move { group.heartbeat().await }));
        }
    }

    /// The member that should lead a group instead of this node.
    fn successor(
        &self,
        plan: &Plan,
        status: &GroupStatus,
        keeps_up: impl Fn(MemberId) -> bool,
        may_rebalance: bool,
    ) -> Option<MemberId> {
        let (group, own) = (&plan.group, self.health(plan, self.mesh.me)?);
        let voters = status.voters().filter_map(|voter| Some((voter, self.health(plan, voter)?)));
        let mut willing = voters.filter(|(_, health)| !health.stopping);
        let mut any = |is_fit: fn(&Health) -> bool| {
            willing.find(|(voter, health)| is_fit(health) && keeps_up(*voter)).map(|it| it.0)
        };
        if own.stopping {
            group.retire();
            willing.map(|(voter, _)| voter).max_by_key(|voter| {
                (
                    keeps_up(*voter),
                    plan.members.contains(voter),
                    status.matched(*voter),
                    voter.wrapping_mul(group.id),
                )
            })
        } else if !own.fresh && group.id != META_GROUP {
            // Out of the meta group's reach it may be short of what its machine needs.
            any(|health| health.fresh)
        } else if self.survey.has_cut_link {
            // Every node can pass requests on to one that reaches them all.
            any(|health| health.steady)
        } else {
            let is_fit = |leader: &MemberId| {
                self.health(plan, *leader).is_some_and(|it| it.steady && !it.full)
                    && keeps_up(*leader)
            };
            plan.leader.filter(|leader| may_rebalance && is_fit(leader))
        }
    }

    /// Puts what it found in the node's status, and gives what is to be done.
    pub(super) fn publish(self) -> Vec<BoxFuture<'static, ()>> {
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
        status.ready |= self.is_complete && !lags;
        self.actions
    }
}
