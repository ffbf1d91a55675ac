//! Whose turn it is. `docs/fila-fairness.md` states the promises that this keeps.
//!
//! Backlogged keys are in the *round*, where the one with the lowest [`Tag`] has the turn. Tags count
//! every delivery, so a turn can be of any length without changing a share. The first messages of a
//! burst have a *head start*: they are served between those of the round.

mod metered;

use std::num::NonZeroU16;

use foldhash::HashMap;

use super::{
    fair_queue::{FairQueue, Tag, Ticket, UNIT},
    rate::{ROUND, Rate},
};
use crate::{Key, Micros, table::trim};

/// How many messages of a burst have a head start.
const HEAD_START: u64 = 32;
/// How far head starts may put a key ahead of its share. Without a limit, a key that sent one small
/// burst after another would take half of all deliveries.
const MOST_AHEAD: u64 = 4 * HEAD_START;
/// How many rounds a key may be owed, beyond a head start's worth. More only builds up when long
/// turns meet a sudden slowdown, and making it good would stall the keys that are ahead.
const OWED_ROUNDS: u64 = 10;
/// The most idle keys that are remembered as being ahead of their share.
const REMEMBERED: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tier {
    /// The first message of a burst. It has a tier of its own, so that a lone newcomer does not wait
    /// for other keys' head starts.
    First,
    /// The rest of a head start.
    HeadStart,
    Round,
}

/// The keys that have something to deliver, from when the queue last had nothing.
#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Deliveries count for different amounts, as [`metered`] has it.
    is_metered: bool,
    tiers: [Members; 3],
    /// The key of the round that is being served. It is in no [`FairQueue`] meanwhile.
    turn: Option<Turn>,
    /// The highest tag at which the round has delivered.
    horizon: Tag,
    /// What head starts have taken since the round's last delivery. At [`UNIT`] the round is next.
    borrowed: u64,
    first_went_last: bool,
    rate: Option<Rate>,
    delivered: u64,
    /// The most messages that one key has had waiting.
    largest: u64,
    /// The [`Standing::earned_at`] of idle keys.
    ahead: HashMap<Key, Tag>,
}

#[derive(Debug, Default)]
struct Members {
    queue: FairQueue,
    weight: u64,
    /// The tag of the last to leave.
    last_tag: Tag,
}

#[derive(Debug)]
struct Turn {
    lane: usize,
    tag: Tag,
    /// It ends at this tag or this time.
    until: (Tag, Micros),
}

/// One key's standing, for one burst.
#[derive(Debug)]
pub(super) struct Standing {
    tier: Tier,
    tag: Tag,
    ticket: Option<Ticket>,
    /// The round's time at which the key's share covers all that it has had.
    earned_at: Tag,
    weight: u16,
    /// What one delivery adds to a tag.
    stride: u64,
    served: u64,
    /// How many of those had a head start.
    head_started: u8,
    /// How many deliveries other keys had before the burst, up to [`HEAD_START`].
    late_by: u8,
}

/// All that there is to the standing of a key that waits for its first delivery, and owes nothing.
#[derive(Debug, Clone, Copy)]
pub(super) struct Newcomer {
    ticket: Ticket,
    weight: NonZeroU16,
    late_by: u8,
}

impl From<Newcomer> for Standing {
    fn from(Newcomer { ticket, weight, late_by }: Newcomer) -> Self {
        Self { ticket: Some(ticket), ..Self::new(weight.get(), late_by) }
    }
}

impl Standing {
    fn new(weight: u16, late_by: u8) -> Self {
        Self {
            tier: Tier::First,
            tag: 0,
            ticket: None,
            earned_at: 0,
            weight,
            stride: stride(weight),
            served: 0,
            head_started: 0,
            late_by,
        }
    }

    /// Its short form, if that loses nothing.
    pub(super) fn as_newcomer(&self) -> Option<Newcomer> {
        let Self { tier: Tier::First, tag: 0, earned_at: 0, served: 0, head_started: 0, .. } = self
        else {
            return None;
        };
        let (ticket, weight) = (self.ticket?, NonZeroU16::new(self.weight)?);
        Some(Newcomer { ticket, weight, late_by: self.late_by })
    }

    pub(super) fn is_backlogged(&self) -> bool {
        self.tier == Tier::Round
    }

    pub(super) fn weight(&self) -> u16 {
        self.weight
    }

    /// What `count` deliveries add to a tag.
    pub(super) fn span(&self, count: u64) -> Tag {
        Tag::from(self.stride) * Tag::from(count)
    }
}

impl Turns {
    /// The standing of a key that was idle.
    pub(super) fn begin_burst(&mut self, key: &Key, weight: u16) -> Standing {
        let earned_at = if self.ahead.is_empty() { None } else { self.ahead.remove(key) };
        Standing {
            tier: if self.is_metered { Tier::Round } else { Tier::First },
            tag: earned_at.filter(|_| self.is_metered).unwrap_or(0),
            earned_at: earned_at.unwrap_or(0),
            ..Standing::new(weight, self.delivered.min(HEAD_START) as u8)
        }
    }

    /// Notes a key that has left and has nothing waiting, while other keys have.
    pub(super) fn end_burst(&mut self, key: Key, standing: &Standing) {
        let clock = self.clock(Tier::Round);
        if self.ahead.len() >= REMEMBERED {
            self.ahead.retain(|_, earned_at| *earned_at > clock);
            if self.ahead.len() >= REMEMBERED / 2 {
                self.ahead.clear();
            }
        }
        if standing.earned_at > clock {
            self.ahead.insert(key, standing.earned_at);
        }
    }

    /// Starts afresh once no key has anything waiting, since then none is owed anything.
    pub(super) fn reset(&mut self) {
        self.tiers.iter_mut().for_each(|members| members.last_tag = 0);
        self.ahead.clear();
        trim(&mut self.ahead);
        let (tiers, ahead) = (std::mem::take(&mut self.tiers), std::mem::take(&mut self.ahead));
        *self = Self { tiers, ahead, ..Self::new(self.is_metered) };
    }

    /// Notes how many messages one key has waiting.
    pub(super) fn note_backlog(&mut self, waiting: u64) {
        self.largest = self.largest.max(waiting);
    }

    /// Notes that a consumer is done with a message.
    pub(super) fn finished(&mut self, now: Micros) {
        if let Some(rate) = &mut self.rate {
            rate.finished(now);
        }
    }

    /// The key to serve next.
    pub(super) fn front(&self) -> Option<usize> {
        let front = |tier| self.members(tier).queue.front().map(|(_, lane)| lane);
        let round = || self.turn.as_ref().map(|turn| turn.lane).or_else(|| front(Tier::Round));
        let head_start = || match self.first_went_last {
            true => front(Tier::HeadStart).or_else(|| front(Tier::First)),
            false => front(Tier::First).or_else(|| front(Tier::HeadStart)),
        };
        if self.borrowed < UNIT { head_start().or_else(round) } else { round().or_else(head_start) }
    }

    /// Gives a key a place, unless it has one. It is owed nothing for the time that it was away.
    pub(super) fn join(&mut self, lane: usize, standing: &mut Standing) {
        if standing.ticket.is_none() && !self.has_turn(lane) {
            standing.tag = standing.tag.max(self.clock(standing.tier));
            self.enter(lane, standing, FairQueue::push_back);
        }
    }

    /// Moves a key ahead of the others that have its tag.
    pub(super) fn pass_equals(&mut self, lane: usize, standing: &mut Standing) {
        if standing.ticket.is_some() && self.leave(lane, standing) {
            self.enter(lane, standing, FairQueue::push_front);
        }
    }

    /// Takes a key out, and says whether it had a place.
    pub(super) fn leave(&mut self, lane: usize, standing: &mut Standing) -> bool {
        let members = &mut self.tiers[standing.tier as usize];
        match standing.ticket.take() {
            Some(ticket) => members.queue.remove(standing.tag, ticket),
            None if self.turn.take_if(|turn| turn.lane == lane).is_some() => {}
            None => return false,
        }
        members.weight -= u64::from(standing.weight);
        members.last_tag = standing.tag;
        true
    }

    /// Moves a key with `waiting` messages to the round if its head start is over, and says so.
    pub(super) fn end_head_start(
        &mut self,
        lane: usize,
        standing: &mut Standing,
        waiting: u64,
    ) -> bool {
        let is_over = !standing.is_backlogged() && !self.has_head_start(standing, waiting);
        if is_over {
            self.leave(lane, standing);
            self.promote(lane, standing, Tier::Round);
        }
        is_over
    }

    /// Counts one delivery of `units` for the key at the front, which leaves it `waiting` messages.
    pub(super) fn charge(
        &mut self,
        lane: usize,
        standing: &mut Standing,
        (units, waiting): (u64, u64),
        quantum: u32,
        now: Micros,
    ) {
        if self.is_metered {
            return self.shift(lane, standing, units.into(), FairQueue::push_back);
        }
        self.rate.get_or_insert_with(|| Rate::new(now));
        self.delivered += 1;
        standing.served += 1;
        match standing.tier {
            Tier::Round => self.charge_turn(lane, standing, quantum, now),
            _ => self.charge_head_start(lane, standing, waiting),
        }
    }

    /// Takes back the charge for a delivery that a throttle then denied, and makes its key next.
    /// Of several, the latest must be taken back first.
    pub(super) fn refund(&mut self, lane: usize, standing: &mut Standing, units: u64) {
        if self.is_metered {
            return self.shift(lane, standing, -i128::from(units), FairQueue::push_front);
        }
        let had_place = self.leave(lane, standing);
        self.delivered = self.delivered.saturating_sub(1);
        standing.earned_at = standing.earned_at.saturating_sub(standing.span(1));
        standing.tag = standing.tag.saturating_sub(standing.span(1));
        if standing.served > standing.head_started.into() {
            (self.borrowed, self.horizon) = (UNIT, self.horizon.min(standing.tag));
        } else {
            standing.head_started = standing.head_started.saturating_sub(1);
            let tier = if standing.head_started == 0 { Tier::First } else { Tier::HeadStart };
            if std::mem::replace(&mut standing.tier, tier) != tier || tier == Tier::First {
                standing.tag = self.clock(tier);
            }
            (self.borrowed, self.first_went_last) = (0, tier != Tier::First);
        }
        standing.served = standing.served.saturating_sub(1);
        if had_place {
            self.enter(lane, standing, FairQueue::push_front);
        }
    }

    /// Changes a key's weight, also for the wait that it is in.
    pub(super) fn set_weight(&mut self, lane: usize, standing: &mut Standing, weight: u16) {
        if weight == standing.weight {
            return;
        }
        let (old, new) = (Tag::from(standing.weight), Tag::from(weight.max(1)));
        let rescale = |tag: Tag, clock: Tag| clock.min(tag) + tag.saturating_sub(clock) * old / new;
        let tag = rescale(standing.tag, self.clock(standing.tier));
        standing.earned_at = rescale(standing.earned_at, self.clock(Tier::Round));
        let had_place = self.leave(lane, standing);
        (standing.tag, standing.weight, standing.stride) = (tag, weight, stride(weight));
        if had_place {
            self.enter(lane, standing, FairQueue::push_back);
        }
    }

    fn charge_turn(&mut self, lane: usize, standing: &mut Standing, quantum: u32, now: Micros) {
        let until = match &self.turn {
            Some(turn) => turn.until,
            None => self.begin_turn(standing, quantum, now),
        };
        self.borrowed = self.borrowed.saturating_sub(UNIT);
        self.horizon = self.horizon.max(standing.tag);
        standing.earned_at = standing.earned_at.max(standing.tag) + standing.span(1);
        standing.tag += standing.span(1);
        let others = &mut self.tiers[Tier::Round as usize].queue;
        if others.is_empty() || (standing.tag < until.0 && now < until.1) {
            self.turn = Some(Turn { lane, tag: standing.tag, until });
        } else {
            self.turn = None;
            standing.ticket = Some(others.push_back(standing.tag, lane));
        }
    }

    /// Takes a key out of the round's queue, and gives the end of its turn. No turn passes a multiple
    /// of the quantum, so at each of those every key has had exactly `weight × quantum` more.
    fn begin_turn(&mut self, standing: &mut Standing, quantum: u32, now: Micros) -> (Tag, Micros) {
        let round = &mut self.tiers[Tier::Round as usize];
        standing.ticket.take().inspect(|ticket| round.queue.remove(standing.tag, *ticket));
        let messages = self.rate.as_ref().map_or(0, |rate| rate.per_round(now));
        let owed = standing.span(HEAD_START + OWED_ROUNDS * messages);
        standing.tag = standing.tag.max(self.horizon.saturating_sub(owed));
        let longest = Tag::from(quantum.max(1)) * Tag::from(UNIT);
        // A round that is no longer than a head start does no harm before the speed is known.
        let is_short = round.weight * u64::from(quantum) <= HEAD_START;
        let length = match is_short && self.rate.as_ref().is_some_and(|rate| rate.is_new(now)) {
            true => longest,
            false => Tag::from(messages) * Tag::from(UNIT / round.weight.max(1)),
        };
        ((standing.tag + length).min((standing.tag + 1).next_multiple_of(longest)), now + ROUND)
    }

    /// Head starts get every second delivery, or their share by weight if that is more. Only a key
    /// with a backlog counts the other head starts' weights, so many small keys cannot crowd out the
    /// round.
    fn charge_head_start(&mut self, lane: usize, standing: &mut Standing, waiting: u64) {
        let [first, rest, round] = self.tiers.each_ref().map(|members| members.weight);
        let claim = if waiting >= HEAD_START { first + rest } else { standing.weight.into() };
        self.borrowed += UNIT.div_ceil(claim.max(1)) * round.min(claim);
        self.first_went_last = standing.tier == Tier::First;
        standing.head_started += 1;
        standing.earned_at = standing.earned_at.max(self.clock(Tier::Round)) + standing.span(1);
        self.leave(lane, standing);
        if waiting == 0 {
            // Its burst is over.
        } else if !self.has_head_start(standing, waiting) {
            self.promote(lane, standing, Tier::Round);
        } else if standing.tier == Tier::First {
            self.promote(lane, standing, Tier::HeadStart);
        } else {
            standing.tag += standing.span(1);
            self.enter(lane, standing, FairQueue::push_back);
        }
    }

    /// Keys that start together, as under a new leader, have no earlier backlog to overtake. There
    /// the head start shrinks as a burst grows, to nothing at a third of the largest.
    fn has_head_start(&self, standing: &Standing, waiting: u64) -> bool {
        let (had, large) = (u64::from(standing.head_started), self.largest / 3);
        let by_size = || match had + waiting {
            ..=HEAD_START => HEAD_START,
            burst if burst < large => HEAD_START * (large - burst) / (large - HEAD_START),
            _ => 0,
        };
        (had < standing.late_by.into() || had < by_size())
            && standing.earned_at < self.clock(Tier::Round) + standing.span(MOST_AHEAD)
    }

    /// Puts a key in a later tier, behind the others if it has just been served.
    fn promote(&mut self, lane: usize, standing: &mut Standing, tier: Tier) {
        standing.tier = tier;
        standing.tag = self.clock(tier) + standing.span(standing.served.min(1));
        if tier == Tier::Round {
            let in_credit_at = standing.earned_at.saturating_sub(standing.span(MOST_AHEAD));
            standing.tag = standing.tag.max(in_credit_at);
        }
        self.enter(lane, standing, FairQueue::push_back);
    }

    fn enter(
        &mut self,
        lane: usize,
        standing: &mut Standing,
        push: fn(&mut FairQueue, Tag, usize) -> Ticket,
    ) {
        let members = &mut self.tiers[standing.tier as usize];
        members.weight += u64::from(standing.weight);
        standing.ticket = Some(push(&mut members.queue, standing.tag, lane));
    }

    /// A tier's virtual time: the lowest tag in it.
    fn clock(&self, tier: Tier) -> Tag {
        let members = self.members(tier);
        let turn = self.turn.as_ref().filter(|_| tier == Tier::Round).map(|turn| turn.tag);
        let front = members.queue.front().map(|(tag, _)| tag);
        turn.into_iter().chain(front).min().unwrap_or(members.last_tag)
    }

    fn has_turn(&self, lane: usize) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.lane == lane)
    }

    fn members(&self, tier: Tier) -> &Members {
        &self.tiers[tier as usize]
    }
}

fn stride(weight: u16) -> u64 {
    UNIT.div_ceil(weight.max(1).into())
}
