//! The checker: a pure function from a history to the promises that it breaks.

mod leases;
mod messages;
mod ordering;
mod progress;
mod registers;
mod streams;
mod throttles;
mod topic;

use std::collections::BTreeMap;
use std::fmt;

use self::progress::Figures;
use self::topic::Topic;
use crate::history::{Action, Delivery, Event, History, Id, Micros, Outcome, Record};
use crate::plan::Plan;

/// How many violations of each rule are shown.
const SHOWN: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    Trouble,
    Lost,
    TwoIds,
    Doubled,
    FromNowhere,
    LeaseAfterAck,
    OldToken,
    OutOfOrder,
    OverThrottle,
    NotLinearizable,
    Reordered,
    SilentLoss,
    Skipped,
    TooLittle,
    NotDrained,
    SlowFailover,
    FailedCall,
}

/// What was seen of each rule that was broken.
#[derive(Debug, Default)]
pub(crate) struct Violations(BTreeMap<Rule, Vec<String>>);

pub(crate) struct Verdict {
    plan: Plan,
    figures: Figures,
    pub(crate) violations: Violations,
}

/// What happened to one message once it was in its queue.
#[derive(Default)]
struct Life<'a> {
    /// Each with the time at which it arrived, in the order in which they were granted.
    leases: Vec<(Micros, &'a Delivery)>,
    settlements: Vec<Settlement<'a>>,
}

struct Settlement<'a> {
    start: Micros,
    end: Micros,
    token: u64,
    action: Action,
    outcome: &'a Outcome,
}

type Lives<'a> = BTreeMap<Id, Life<'a>>;

pub(crate) fn judge(history: &History) -> Verdict {
    let (records, mut violations) = (&history.records[..], Violations::default());
    let lives = lives(records);
    // A run that was cut short has not consumed what it confirmed.
    let is_over = records.iter().any(|record| matches!(record.event, Event::Drained { .. }));
    let topic = Topic::new(records);
    topic.check(&lives, &mut violations);
    messages::check(records, &topic, &lives, is_over, &mut violations);
    leases::check(&lives, &mut violations);
    // Until the dead letters are consumed, nothing shows when a message made way for the next.
    if records.iter().any(|record| matches!(record.event, Event::Drained { left: 0 })) {
        ordering::check(records, &lives, &mut violations);
    }
    throttles::check(records, &lives, &mut violations);
    registers::check(records, &mut violations);
    let figures = progress::check(history, &lives, &mut violations);
    Verdict { plan: history.plan, figures, violations }
}

fn lives(records: &[Record]) -> Lives<'_> {
    let mut lives = Lives::new();
    for &Record { start, end, ref event } in records {
        match *event {
            Event::Deliver(ref lease) => {
                lives.entry(lease.id).or_default().leases.push((end, lease))
            }
            Event::Settle { id, token, action, ref outcome } => {
                let settlement = Settlement { start, end, token, action, outcome };
                lives.entry(id).or_default().settlements.push(settlement);
            }
            _ => {}
        }
    }
    lives.values_mut().for_each(|life| life.leases.sort_by_key(|(_, lease)| lease.token));
    lives
}

impl Life<'_> {
    /// Whether an ack that could have deleted the message was sent before `time`. Only one under
    /// the last lease can have.
    fn may_be_acked_before(&self, time: Micros) -> bool {
        let last = self.leases.last().map(|(_, lease)| lease.token);
        self.settlements.iter().any(|one| {
            (one.action, Some(one.token)) == (Action::Ack, last)
                && one.outcome.may_have_happened()
                && one.start <= time
        })
    }

    /// Whether a newer lease had arrived when `settlement` was sent.
    fn was_superseded(&self, settlement: &Settlement) -> bool {
        let mut leases = self.leases.iter();
        leases.any(|(at, lease)| lease.token > settlement.token && *at <= settlement.start)
    }
}

impl Violations {
    fn add(&mut self, rule: Rule, what: String) {
        self.0.entry(rule).or_default().push(what);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = if self.violations.is_empty() { "passed" } else { "FAILED" };
        writeln!(f, "{word} {}: {}", self.plan, self.figures)?;
        for (rule, cases) in &self.violations.0 {
            for case in cases.iter().take(SHOWN) {
                writeln!(f, "  {rule:?}: {}", felix_fila_cli::escape(case))?;
            }
            if cases.len() > SHOWN {
                writeln!(f, "  {rule:?}: and {} more", cases.len() - SHOWN)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
