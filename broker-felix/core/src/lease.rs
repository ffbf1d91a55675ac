//! When a broker of a cluster may serve, so that no two serve the same name at once.
//!
//! A broker serves only under a lease on its view. The control plane renews it, and expires nobody
//! whose lease may still run. Failing that, the other brokers of the view renew it together, each
//! by confirming that it has no newer one.
//!
//! A broker that adopts a view *releases* the earlier ones: it gives up the names that it has lost,
//! and waits out what it has confirmed for brokers that are gone. Once all have done so the view is
//! *settled*, and only then does any serve a name that it has gained.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::peer::{Peer, PeerStatus};

use crate::Share;

/// How many brokers are kept track of while a view settles. With more, every name waits.
const MAX_CONTENDERS: usize = 1024;

/// One broker's lease. Times are those of a monotonic clock.
#[derive(Debug)]
pub struct Lease {
    me: String,
    duration: Duration,
    view: Option<ViewId>,
    members: BTreeSet<String>,
    /// Whether the names that `view` takes from this broker have been given up.
    is_applied: bool,
    until: Duration,
    is_surrendered: bool,
    /// When the view was adopted, or the lease surrendered.
    changed_at: Duration,
    gain: Option<Gain>,
    /// When each broker was last told that there is no newer view. The empty id stands for all
    /// that were not members, which keeps this bounded.
    confirmed: BTreeMap<String, Duration>,
}

/// The names that are this broker's, and that another may still serve.
#[derive(Debug)]
struct Gain {
    /// Every broker since the last settled view, and the names that none of the others had.
    /// `None` while this one joins, when it has gained every name.
    kept: Option<(BTreeSet<String>, Share)>,
    is_settled: bool,
    /// Expired brokers that may be renewing each other's leases, unknown to any member.
    suspects: Vec<String>,
}

/// A new view.
#[derive(Debug, Clone)]
pub struct Adoption {
    /// Which.
    pub view: ViewId,
    /// Its brokers.
    pub members: BTreeSet<String>,
    /// Those of every view from the last to this one. `None` unless this broker was in them all.
    pub contenders: Option<BTreeSet<String>>,
    /// The brokers that were lately expired, and are not back.
    pub expired: Vec<String>,
}

/// Why a broker may not serve a name that its view gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unserved {
    /// The lease ran out at this time.
    Lapsed(Duration),
    /// The broker gave the lease up at this time, in order to leave.
    Surrendered(Duration),
    /// The name's last owner may still serve it. The view was adopted at this time.
    Unsettled(Duration),
}

impl Lease {
    /// That of broker `me`, which has no view yet. Each renewal is good for `duration`.
    pub fn new(me: String, duration: Duration) -> Self {
        Self {
            me,
            duration,
            view: None,
            members: BTreeSet::new(),
            is_applied: false,
            until: Duration::ZERO,
            is_surrendered: false,
            changed_at: Duration::ZERO,
            gain: Some(Gain { kept: None, is_settled: false, suspects: Vec::new() }),
            confirmed: BTreeMap::new(),
        }
    }

    /// Notes that an earlier run of this broker may have confirmed the leases of `ids` until `now`.
    pub fn inherit(&mut self, ids: impl IntoIterator<Item = String>, now: Duration) {
        self.confirmed.extend(ids.into_iter().map(|id| (id, now)));
    }

    /// Takes on a view. Call it before any name is gained, and [`applied`](Self::applied) once
    /// those that are lost have been given up.
    pub fn adopt(
        &mut self,
        Adoption { view, members, contenders, expired }: Adoption,
        now: Duration,
    ) {
        let contenders = match self.gain.take() {
            None => contenders,
            Some(gain) => gain.kept.zip(contenders).map(|((earlier, _), later)| &earlier | &later),
        };
        self.gain = match contenders.filter(|all| all.len() <= MAX_CONTENDERS) {
            Some(all) if all == members => None,
            Some(all) => {
                let share = Share::new(&Vec::from_iter(all.iter().map(String::as_str)), &self.me);
                Some(Gain { kept: Some((all, share)), is_settled: false, suspects: Vec::new() })
            }
            None => Some(Gain { kept: None, is_settled: false, suspects: expired }),
        };
        self.confirmed.retain(|_, at| now < *at + self.duration);
        (self.view, self.members) = (Some(view), members);
        (self.is_applied, self.changed_at) = (false, now);
    }

    /// Notes that the names that were lost with the view have been given up.
    pub fn applied(&mut self) {
        self.is_applied = true;
    }

    /// Extends the lease, since `view` was current at some time after it was `asked` for.
    pub fn renew(&mut self, view: &ViewId, asked: Duration) {
        if self.view.as_ref() == Some(view) {
            self.until = self.until.max(asked + self.duration);
        }
    }

    /// Ends the lease, since there is a newer view than `view`.
    pub fn supersede(&mut self, view: &ViewId, now: Duration) {
        if self.view.as_ref() == Some(view) {
            self.until = self.until.min(now);
        }
    }

    /// Ends the lease for good.
    pub fn surrender(&mut self, now: Duration) {
        (self.is_surrendered, self.changed_at) = (true, now);
    }

    /// Notes that every other member of `view` has released the views before it.
    pub fn settle(&mut self, view: &ViewId, now: Duration) {
        if self.released(now) == Some(view) {
            self.update_gain(|gain| gain.is_settled = true);
        }
    }

    /// Notes that none of the [`suspects`](Self::suspects) of `view` has said that it holds a lease.
    pub fn clear_suspects(&mut self, view: &ViewId) {
        if self.view.as_ref() == Some(view) {
            self.update_gain(|gain| gain.suspects.clear());
        }
    }

    /// Answers another broker, and remembers it if that may renew its lease by the answer.
    pub fn answer(&mut self, peer: &Peer, now: Duration) -> PeerStatus {
        if let Some((ours, theirs)) = self.view.as_ref().zip(peer.renews.as_ref())
            && !ours.supersedes(theirs)
        {
            let id = self.members.get(&peer.id).cloned().unwrap_or_default();
            self.confirmed.insert(id, now);
        }
        PeerStatus {
            view: self.view.clone(),
            releasing: self.released(now).is_none(),
            leased: !self.is_surrendered && now < self.until,
        }
    }

    /// Whether the broker may serve `name`, or with `None` every name that is its own.
    pub fn check(&self, name: Option<&[u8]>, now: Duration) -> Result<(), Unserved> {
        let is_kept = |gain: &Gain| {
            gain.kept.as_ref().zip(name).is_some_and(|((_, share), name)| share.covers(name))
        };
        if self.is_surrendered {
            Err(Unserved::Surrendered(self.changed_at))
        } else if now >= self.until {
            Err(Unserved::Lapsed(self.until))
        } else if self.gain.as_ref().is_none_or(is_kept) {
            Ok(())
        } else {
            Err(Unserved::Unsettled(self.changed_at))
        }
    }

    /// Until when [`check`](Self::check) passes for every name, if nothing changes.
    pub fn serves_all_until(&self) -> Duration {
        if self.is_surrendered || self.gain.is_some() { Duration::ZERO } else { self.until }
    }

    /// When the lease runs out, or ran out.
    pub fn until(&self) -> Duration {
        self.until
    }

    /// The view, once there is one.
    pub fn view(&self) -> Option<&ViewId> {
        self.view.as_ref()
    }

    /// The view, if this broker has released those before it. Other members speak for themselves.
    pub fn released(&self, now: Duration) -> Option<&ViewId> {
        let is_over = |(id, at): (&String, &Duration)| {
            self.members.contains(id) || now >= *at + self.duration
        };
        self.view.as_ref().filter(|_| self.is_applied && self.confirmed.iter().all(is_over))
    }

    /// Whether the broker waits to hear that its view is settled.
    pub fn is_unsettled(&self) -> bool {
        self.gain.as_ref().is_some_and(|gain| !gain.is_settled)
    }

    /// Whether it has yet to serve any name since it joined.
    pub fn is_joining(&self) -> bool {
        self.gain.as_ref().is_some_and(|gain| gain.kept.is_none())
    }

    /// The expired brokers that a joining one must ask whether they still hold a lease.
    pub fn suspects(&self) -> &[String] {
        self.gain.as_ref().map_or(&[], |gain| &gain.suspects)
    }

    fn update_gain(&mut self, update: impl FnOnce(&mut Gain)) {
        self.gain.as_mut().map(update);
        self.gain.take_if(|gain| gain.is_settled && gain.suspects.is_empty());
    }
}
