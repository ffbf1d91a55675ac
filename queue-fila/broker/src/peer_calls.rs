//! What nodes ask of each other beyond Raft and heartbeats, as JSON.

use fila_core::{Bucket, Class, Correction, Draw, Grant, Micros, Refund, Room, Stamp, Want};
use serde::{Deserialize, Serialize};

/// A call. Bulk data follows it as raw bytes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PeerCall {
    /// Gives an index of the meta group that covers everything committed so far.
    ReadIndex,
    /// Commits the change that follows, which says what it was decided on.
    Propose,
    /// Returns once the node has caught up with the meta group to this index, or is stopping.
    CatchUp(u64),
    Draw(DrawCall),
    /// Answers the admin call that follows, whose grants have been checked.
    Admin,
    /// The same for a call about jobs or schedules, on behalf of a key.
    AdminFor(Asker),
    /// Takes the Felix broker's report that follows, whose grant has been checked.
    BrokerReport,
    /// Gives where each live Felix broker stands on the claims of topics.
    Standings,
}

/// What a connection of its own is for.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PeerPurpose {
    /// The requests of a client whose grants have been checked, and their responses.
    Session,
    /// A queue's part of a backup, from the one who took the connection, or an error in its place.
    Export(u64),
}

/// Buckets on the wire, each as its throttle and key.
type Buckets = Vec<(String, String)>;
/// A [`Stamp`] on the wire.
type Stamped = (u64, Micros, bool);

/// A [`Draw`] on the wire. Its defaults, and those of the answer, are for a rolling upgrade.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DrawCall {
    pub(crate) asker: u64,
    shared: Buckets,
    wants: Vec<(Buckets, u32, Option<Stamped>)>,
    #[serde(default)]
    refunds: Vec<(Buckets, u32, Stamped)>,
    lease: Option<Micros>,
    #[serde(default)]
    ahead: Micros,
    /// Those of the wants and then of the refunds, unless all are 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    costs: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    corrections: Vec<(String, String, Corrected)>,
}

/// A [`Correction`] on the wire.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Corrected {
    Excess(u32),
    Unused(u32, Stamped),
    Hold(u64),
}

/// A [`Grant`] on the wire.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GrantAnswer {
    granted: Vec<u32>,
    rooms: Vec<(u32, Micros)>,
    #[serde(default)]
    waits: Vec<Micros>,
    #[serde(default)]
    queued: Micros,
    lease: Micros,
    stamp: Stamped,
}

impl DrawCall {
    pub(crate) fn new(asker: u64, draw: &Draw) -> Self {
        let buckets = |class: &Class| {
            class
                .buckets()
                .iter()
                .map(|one| (one.throttle.to_string(), one.key.to_string()))
                .collect()
        };
        let want = |want: &Want| (buckets(&want.class), want.count, want.unused.map(stamped));
        let refund = |one: &Refund| (buckets(&one.buckets), one.count, stamped(one.stamp));
        let costs =
            draw.wants.iter().map(|it| it.cost).chain(draw.refunds.iter().map(|it| it.cost));
        let correction = |(bucket, correction): &(Bucket, Correction)| {
            let corrected = match *correction {
                Correction::Excess(cost) => Corrected::Excess(cost),
                Correction::Unused(cost, at) => Corrected::Unused(cost, stamped(at)),
                Correction::Hold(span) => Corrected::Hold(span),
            };
            (bucket.throttle.to_string(), bucket.key.to_string(), corrected)
        };
        Self {
            costs: if costs.clone().all(|cost| cost == 1) { Vec::new() } else { costs.collect() },
            corrections: draw.corrections.iter().map(correction).collect(),
            asker,
            shared: buckets(&draw.shared),
            wants: draw.wants.iter().map(want).collect(),
            refunds: draw.refunds.iter().map(refund).collect(),
            lease: Some(draw.lease),
            ahead: draw.ahead,
        }
    }
}

impl From<DrawCall> for Draw {
    fn from(call: DrawCall) -> Self {
        let class = |buckets: Buckets| {
            buckets
                .into_iter()
                .map(|(throttle, key)| Bucket { throttle: throttle.into(), key: key.into() })
                .collect()
        };
        let cost = |place: usize| call.costs.get(place).copied().unwrap_or(1);
        let want = |((buckets, count, unused), place): ((_, _, Option<_>), _)| Want {
            class: class(buckets),
            count,
            cost: cost(place),
            unused: unused.map(stamp),
        };
        let refund = |((buckets, count, at), place)| Refund {
            buckets: class(buckets),
            count,
            cost: cost(place),
            stamp: stamp(at),
        };
        let correction = |(throttle, key, corrected): (String, String, _)| {
            let correction = match corrected {
                Corrected::Excess(cost) => Correction::Excess(cost),
                Corrected::Unused(cost, at) => Correction::Unused(cost, stamp(at)),
                Corrected::Hold(span) => Correction::Hold(span),
            };
            (Bucket { throttle: throttle.into(), key: key.into() }, correction)
        };
        Self {
            shared: class(call.shared),
            refunds: call.refunds.into_iter().zip(call.wants.len()..).map(refund).collect(),
            wants: call.wants.into_iter().zip(0..).map(want).collect(),
            corrections: call.corrections.into_iter().map(correction).collect(),
            lease: call.lease.unwrap_or(Micros::MAX),
            ahead: call.ahead,
        }
    }
}

impl From<Grant> for GrantAnswer {
    fn from(Grant { granted, waits, rooms, queued, lease, stamp, .. }: Grant) -> Self {
        Self {
            granted,
            waits,
            queued,
            rooms: rooms.iter().map(|room| (room.count, room.wait)).collect(),
            lease,
            stamp: stamped(stamp),
        }
    }
}

impl From<GrantAnswer> for Grant {
    fn from(answer: GrantAnswer) -> Self {
        let rooms = answer.rooms.into_iter().map(|(count, wait)| Room { count, wait }).collect();
        Self {
            granted: answer.granted,
            waits: answer.waits,
            queued: answer.queued,
            rooms,
            lease: answer.lease,
            stamp: stamp(answer.stamp),
            to_commit: Vec::new(),
            retry_after: None,
        }
    }
}

fn stamped(stamp: Stamp) -> Stamped {
    (stamp.term, stamp.at, stamp.renewed)
}

fn stamp((term, at, renewed): Stamped) -> Stamp {
    Stamp { term, at, renewed }
}

/// Who makes a call about jobs or schedules.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Asker {
    /// Its API key, unless auth is off.
    pub(crate) key: Option<String>,
    /// Whether it may reach other keys' jobs.
    pub(crate) is_admin: bool,
}
