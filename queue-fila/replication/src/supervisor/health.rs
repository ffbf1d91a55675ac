//! How this node and its peers are doing, as each round begins.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use tokio::time::Instant;

use super::Plans;
use crate::{
    storage::Storage,
    transport::{HEARTBEAT, MemberId, Mesh, Status},
};

/// How long a node must have been up before it is given back the lead of its groups.
const STEADY: Duration = Duration::from_secs(3);
/// For how long peers must reach a member that this node does not, before the link counts as cut.
/// A node that dies is not missed by all at the same moment.
const CUT_LINK: Duration = Duration::from_secs(2);
/// How much later than a peer measured its room this node may still go by that.
const ROOM_AGE: Duration = HEARTBEAT.saturating_mul(2);

/// A member that is up, and whose disk does not hang.
pub(super) struct Health {
    pub(super) stopping: bool,
    pub(super) fresh: bool,
    /// It may be given more to lead: it is well, and reaches every member that another does.
    pub(super) steady: bool,
    pub(super) full: bool,
    pub(super) room: u64,
    pub(super) damaged: BTreeSet<u64>,
}

pub(super) struct Survey {
    pub(super) up: BTreeMap<MemberId, Health>,
    /// A peer has come up, and may have forgotten how far each log is committed.
    pub(super) has_newcomer: bool,
    pub(super) has_cut_link: bool,
    /// The longest that one commit and one round trip have lately taken.
    pub(super) step: Duration,
    /// The bytes that this node had appended before the peers measured their room.
    pub(super) appended: u64,
}

pub(super) struct Monitor<'a> {
    mesh: &'a Mesh,
    storage: &'a Storage,
    was_up: BTreeSet<MemberId>,
    cut_since: Option<Instant>,
    /// Two earlier readings of the appended bytes, and when the later one was taken.
    appended: ([u64; 2], Instant),
}

impl<'a> Monitor<'a> {
    pub(super) fn new(mesh: &'a Mesh, storage: &'a Storage) -> Self {
        let appended = ([storage.log.appended_bytes(); 2], Instant::now());
        Self { mesh, storage, was_up: BTreeSet::new(), cut_since: None, appended }
    }

    /// Also brings this node's own status up to date.
    pub(super) fn survey(&mut self, plans: &Plans) -> Survey {
        let (mesh, now, peers) = (self.mesh, Instant::now(), self.mesh.peers());
        let reaches: BTreeSet<MemberId> =
            peers.iter().filter_map(|peer| peer.member()).chain([mesh.me]).collect();
        let mut reached = reaches.clone();
        for peer in &peers {
            peer.status(|status| reached.extend(status.reaches.iter().flatten()));
        }
        reached.retain(|member| plans.members.contains(member));
        self.cut_since = (!reached.is_subset(&reaches)).then(|| self.cut_since.unwrap_or(now));
        let has_cut_link = self.cut_since.is_some_and(|since| now >= since + CUT_LINK);

        let mut step = Duration::ZERO;
        let mut health = |status: &Status, is_settled: bool, round_trip: Duration| {
            let connected = status.reaches.as_ref().is_none_or(|own| reached.is_subset(own));
            let health = Health {
                stopping: status.stopping,
                fresh: status.fresh,
                steady: is_settled && connected && status.ready && status.fresh && !status.stopping,
                full: status.full,
                room: status.room.filter(|_| status.member != mesh.me).unwrap_or(u64::MAX),
                damaged: status.damage.groups.clone(),
            };
            (!status.hung).then(|| {
                step = step.max(Duration::from_millis(status.commit_ms) + round_trip);
                (status.member, health)
            })
        };
        let mut up = BTreeMap::new();
        for peer in &peers {
            let is_settled = peer.up_since().is_ok_and(|since| now >= since + STEADY);
            let round_trip = peer.round_trips().0;
            up.extend(peer.status(|status| health(status, is_settled, round_trip)).flatten());
        }
        let (log, room) = (&self.storage.log, self.make_room(now));
        let mut own = mesh.status.lock();
        if std::mem::replace(&mut own.hung, log.is_hung()) != own.hung {
            match own.hung {
                true => tracing::error!("the disk hangs, so this node takes part in no group"),
                false => tracing::info!("the disk works again"),
            }
        }
        (own.commit_ms, own.room) = (log.commit_time().as_millis() as u64, room);
        (own.full, own.fresh) = (self.storage.is_full(), plans.is_fresh);
        (own.reaches, own.has_cut_link) = (Some(reaches), has_cut_link);
        up.extend(health(&own, false, Duration::ZERO));

        let was_up = std::mem::replace(&mut self.was_up, up.keys().copied().collect());
        let has_newcomer = up.keys().any(|member| *member != mesh.me && !was_up.contains(member));
        Survey { up, has_newcomer, has_cut_link, step, appended: self.appended.0[0] }
    }

    /// The room to tell the peers of. If it is running out, a checkpoint is asked for, as a leader
    /// would for the messages that it admits.
    fn make_room(&mut self, now: Instant) -> Option<u64> {
        let (log, (readings, taken)) = (&self.storage.log, &mut self.appended);
        if now >= *taken + ROOM_AGE {
            (*readings, *taken) = ([readings[1], log.appended_bytes()], now);
        }
        (!self.mesh.is_alone()).then(|| {
            log.reclaim_for(readings[1] - readings[0], self.storage.live_bytes.load(Relaxed));
            log.room()
        })
    }
}
