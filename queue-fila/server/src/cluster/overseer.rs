//! The one timer for all of a node's Raft groups.
//!
//! Nodes tell each other in their pulses which groups they lead. Ten times a second this looks
//! over the groups that the node keeps: it has it stand for those that nobody claims, and moves the
//! members and the lead of its own towards what the registry says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{StreamExt, future::BoxFuture, stream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    mesh::{Call, MemberId, PULSE},
    meta::{self, Roster},
    meters,
    node::Node,
    raft::{Consensus, Outlook},
};

/// How much later than the one before it each voter stands for a group without a leader.
const STAGGER: Duration = Duration::from_millis(300);
/// How long the founders of a new queue leave it to the one that is meant to lead it.
const FOUNDING: Duration = Duration::from_secs(2);
/// How long a node must have been up before it is given back the lead of its queues.
const STEADY: Duration = Duration::from_secs(3);
/// How many groups change leader for that reason in one round.
const REBALANCED: usize = 32;
/// The time between rounds on a node without peers, which only looks for groups that have failed.
const ALONE: Duration = Duration::from_secs(1);
/// What each group adds to that, so that many idle queues cost no more than a few.
const ALONE_PER_GROUP: Duration = Duration::from_millis(1);

pub(super) async fn run(node: &Arc<Node>) {
    let (mut watches, mut was_up) = (HashMap::default(), BTreeSet::new());
    loop {
        let news = node.mesh().news.notified();
        let mut round = Round::new(node, &was_up);
        watches = round.look_over(watches);
        was_up = round.up.keys().copied().collect();
        stream::iter(round.publish()).for_each_concurrent(256, |order| order).await;
        let pause = match (node.mesh().is_alone(), node.mesh().status.lock().ready) {
            (true, true) => ALONE + ALONE_PER_GROUP * watches.len() as u32,
            (true, false) => PULSE / 10,
            (false, _) => PULSE,
        };
        _ = timeout(pause, news).await;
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

/// What the registry wants of a group.
struct Plan<'a> {
    members: BTreeSet<MemberId>,
    leader: Option<MemberId>,
    founders: &'a BTreeSet<MemberId>,
}

/// A member that is up.
#[derive(Clone, Copy)]
struct Health {
    stopping: bool,
    fresh: bool,
    steady: bool,
}

struct Round<'a> {
    node: &'a Arc<Node>,
    now: Instant,
    roster: Arc<Roster>,
    up: BTreeMap<MemberId, Health>,
    /// A peer has come up, and may have forgotten how far each log is committed.
    newcomer: bool,
    leads: BTreeMap<u64, u64>,
    in_use: BTreeSet<MemberId>,
    behind: BTreeSet<MemberId>,
    /// This node votes in every group that it should, and each has a leader.
    whole: bool,
    settled: Option<u64>,
    rebalanced: usize,
    orders: Vec<BoxFuture<'static, ()>>,
}

impl<'a> Round<'a> {
    fn new(node: &'a Arc<Node>, was_up: &BTreeSet<MemberId>) -> Self {
        let (mesh, now) = (node.mesh(), Instant::now());
        let mut up = BTreeMap::from([(
            mesh.me,
            Health { stopping: mesh.status.lock().stopping, fresh: node.is_fresh(), steady: false },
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
            settled: Some(node.caught_up()),
            roster: node.roster(),
            leads: BTreeMap::new(),
            in_use: BTreeSet::new(),
            behind: BTreeSet::new(),
            whole: node.has_started(),
            rebalanced: 0,
            orders: Vec::new(),
            node,
            now,
            up,
        }
    }

    fn look_over(&mut self, mut old: HashMap<u64, Watch>) -> HashMap<u64, Watch> {
        let (mut watches, roster, me) =
            (HashMap::default(), self.roster.clone(), self.node.mesh().me);
        let mut look = |round: &mut Self, group: &Arc<Consensus>, plan: Plan| {
            let watch =
                watches.entry(group.id).or_insert(old.remove(&group.id).unwrap_or_default());
            round.look_at(group, &plan, watch);
        };
        let members = roster.meta_members();
        self.whole &= members.contains(&me);
        look(self, &self.node.meta, Plan { members, leader: None, founders: &BTreeSet::new() });
        // The steward asks which members the queues still need.
        self.in_use.clear();
        let (queues, config) = (self.node.queues(), &self.node.config.cluster);
        self.whole &= self.node.meta.read(|registry| {
            !registry.lacks_copies(config.replicas)
                && registry.queues_on(config.node_id) <= queues.len()
        });
        for queue in queues {
            let placement = &queue.profile().definition.placement;
            let leader = roster.nodes.get(&placement.leader).and_then(|seat| seat.member);
            look(
                self,
                &queue.group,
                Plan {
                    members: roster.members_for(placement),
                    leader,
                    founders: &placement.founders,
                },
            );
        }
        watches
    }

    fn look_at(&mut self, group: &Arc<Consensus>, plan: &Plan, watch: &mut Watch) {
        if let Some(failure) = group.failure() {
            self.node.fail(anyhow::anyhow!("Raft group {} cannot go on: {failure}", group.id));
        }
        let (outlook, me) = (group.outlook(), self.node.mesh().me);
        group.set_quorum(outlook.has_quorum(|member| self.up.contains_key(&member)));
        let term = group.led_term();
        let is_led = term.is_some() || self.node.mesh().leader_of(group.id).is_some();
        self.whole &= !plan.members.contains(&me) || (is_led && outlook.has_seated(me));
        watch.stand_at.take_if(|_| is_led);
        watch.changing.take_if(|task| term.is_none() || task.is_finished());
        match term {
            Some(term) => self.lead(group, term, &outlook, plan, watch),
            None if !is_led && !self.up[&me].stopping => self.stand(group, &outlook, plan, watch),
            None => {}
        }
        watch.applied = outlook.applied;
    }

    fn stand(&mut self, group: &Arc<Consensus>, outlook: &Outlook, plan: &Plan, watch: &mut Watch) {
        let me = self.node.mesh().me;
        let stand_at = *watch.stand_at.get_or_insert_with(|| {
            let place = |member: MemberId| (Some(member) != plan.leader, member ^ group.id);
            let ahead = outlook
                .voters()
                .filter(|voter| self.up.contains_key(voter) && place(*voter) < place(me));
            let founding = group.is_blank() && plan.leader != Some(me);
            self.now
                + STAGGER * ahead.count() as u32
                + if founding { FOUNDING } else { Duration::ZERO }
        });
        if stand_at <= self.now && outlook.has_quorum(|member| self.up.contains_key(&member)) {
            watch.stand_at = Some(self.now + STAGGER.mul_f32(1.0 + fastrand::f32()));
            let (group, founders) = (group.clone(), plan.founders.clone());
            self.orders.push(Box::pin(async move { group.stand(&founders).await }));
        }
    }

    fn lead(
        &mut self,
        group: &Arc<Consensus>,
        term: u64,
        outlook: &Outlook,
        plan: &Plan,
        watch: &mut Watch,
    ) {
        let (me, caught_up) = (self.node.mesh().me, watch.applied);
        let keeps_up = |member: MemberId| {
            outlook.matched(member) >= Some(caught_up)
                && outlook.voters().any(|voter| voter == member)
        };
        self.leads.insert(group.id, term);
        self.in_use.extend(outlook.members());
        if !outlook.is_committed() {
            self.in_use.extend(self.roster.nodes.values().filter_map(|seat| seat.member));
        }
        let is_settled = plan.members.contains(&me)
            && outlook.consists_of(&plan.members)
            && outlook.is_known_to_all();
        self.settled.take_if(|_| !is_settled);
        self.behind
            .extend(plan.members.iter().filter(|member| **member != me && !keeps_up(**member)));

        let willing = outlook
            .voters()
            .filter(|voter| self.up.get(voter).is_some_and(|health| !health.stopping));
        let successor = if self.up[&me].stopping {
            group.retire();
            willing.max_by_key(|voter| {
                (
                    keeps_up(*voter),
                    plan.members.contains(voter),
                    outlook.matched(*voter),
                    voter.wrapping_mul(group.id),
                )
            })
        } else if !self.up[&me].fresh && group.id != meta::GROUP {
            // Out of the meta group's reach it gets no tokens or settings, which another may.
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
            self.orders.push(Box::pin(async move { group.hand_over(term, successor).await }));
        } else if !plan.members.is_empty()
            && !outlook.consists_of(&plan.members)
            && watch.changing.is_none()
        {
            let change = change_members(
                self.node.clone(),
                self.roster.clone(),
                group,
                plan.members.clone(),
                caught_up,
            );
            watch.changing = Some(AbortOnDropHandle::new(tokio::spawn(change)));
        } else if self.newcomer {
            self.orders.push(Box::pin(async move { group.heartbeat().await }));
        }
    }

    /// Puts what it found in the node's status, and gives what is to be done.
    fn publish(self) -> Vec<BoxFuture<'static, ()>> {
        let mesh = self.node.mesh();
        let lags = mesh
            .peers()
            .iter()
            .any(|peer| peer.status(|status| status.behind.contains(&mesh.me)) == Some(true));
        let mut status = mesh.status.lock();
        if let Some(old) = status.leads.as_ref().filter(|old| **old != self.leads) {
            // A group's first term is no change.
            let is_new = |(group, term): &(&u64, &u64)| **term > 1 && old.get(group) != Some(term);
            meters::took_leads(self.leads.iter().filter(is_new).count());
            (status.leads, status.leads_version) = (Some(self.leads), status.leads_version + 1);
        }
        (status.in_use, status.behind, status.settled) = (self.in_use, self.behind, self.settled);
        status.fresh = self.up[&mesh.me].fresh;
        status.ready |= self.whole && !lags;
        self.orders
    }
}

async fn change_members(
    node: Arc<Node>,
    roster: Arc<Roster>,
    group: Arc<Consensus>,
    members: BTreeSet<MemberId>,
    caught_up: u64,
) {
    // A plan made from an old roster could bring back a member that has left.
    if node.sync().await.is_err() || node.roster() != roster {
        return;
    }
    if group.id != meta::GROUP {
        let (index, outlook) = (node.caught_up(), group.outlook());
        let queue = node.queue_numbered(group.id);
        if queue.is_none_or(|queue| {
            roster.members_for(&queue.profile().definition.placement) != members
        }) {
            return;
        }
        // A newcomer that had yet to act on an earlier placement could delete its copy as a voter.
        for newcomer in members.iter().filter(|new| outlook.members().all(|old| old != **new)) {
            let Some(peer) = node.mesh().member(*newcomer) else { return };
            if peer.call::<()>(&Call::CatchUp(index), Vec::new()).await.is_err() {
                return;
            }
        }
    }
    if let Err(error) = group.change_members(&members, caught_up).await {
        tracing::debug!(group = group.id, %error, "its members did not change");
    }
}
