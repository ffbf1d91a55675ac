//! How far a pattern subscription has got in each of its streams.

use std::collections::{HashMap, HashSet, VecDeque};

use felix_fila_backlog::Item;
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::delivery::Gap;

use crate::Frame;
use crate::limits::UNCONFIRMED_RUNS;

/// The number of the next event of each stream, by the stream's epoch. One that is not listed is
/// at its first.
pub(crate) type Offsets = HashMap<u64, u64>;

/// Turns a client's tally of events back into a place in each stream.
///
/// It lists what was sent, in order, for as long as the client may not have received it. Older
/// runs are folded into the offsets.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    offsets: Offsets,
    /// The tally that the offsets stand for.
    tally: u64,
    runs: VecDeque<Run>,
    /// The credit that the runs took.
    cost: u64,
    /// The credit that has been used and not returned.
    unconfirmed: u64,
}

/// Consecutive events of one stream, sent or counted in a gap.
#[derive(Debug)]
struct Run {
    first: Position,
    count: u64,
    cost: u64,
}

impl Cursor {
    /// At tally 0.
    pub(crate) fn new(offsets: Offsets) -> Self {
        Self { offsets, ..Self::default() }
    }

    /// Notes the next item sent.
    pub(crate) fn record(&mut self, item: &Item<Frame>) {
        let run = match item {
            Item::Events(frame) => {
                let (first, records) = (frame.events().first, &frame.events().records);
                Run { first, count: records.count() as u64, cost: records.cost() }
            }
            Item::Gap(Gap::Counted { first, count, .. }) => {
                Run { first: *first, count: *count, cost: 0 }
            }
            Item::Gap(Gap::Unknown) => return,
        };
        self.cost += run.cost;
        self.unconfirmed += run.cost;
        match self.runs.back_mut() {
            Some(last) if last.at(last.count) == run.first => {
                last.count += run.count;
                last.cost += run.cost;
            }
            _ => {
                self.trim();
                self.runs.push_back(run);
            }
        }
    }

    /// The client has returned `credit`, so it has the events that took it.
    pub(crate) fn confirm(&mut self, credit: u64) {
        self.unconfirmed = self.unconfirmed.saturating_sub(credit);
        self.trim();
        if self.runs.len() < self.runs.capacity() / 4 {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }

    /// The offsets of a client that has counted `tally` events, and whether they are exact. If
    /// they are not, they lie after everything that it can have received.
    pub(crate) fn offsets_at(&self, tally: u64) -> (Offsets, bool) {
        let (mut offsets, mut reached) = (self.offsets.clone(), self.tally);
        for run in &self.runs {
            let count = run.count.min(tally.saturating_sub(reached));
            if count == 0 {
                break;
            }
            offsets.insert(run.first.epoch, run.at(count).seq);
            reached += count;
        }
        (offsets, reached == tally)
    }

    /// Lets go of the streams whose epochs are over.
    pub(crate) fn forget(&mut self, retired: &HashSet<u64>) {
        self.offsets.retain(|epoch, _| !retired.contains(epoch));
    }

    /// About the memory that its lists take.
    pub(crate) fn bytes(&self) -> usize {
        self.offsets.capacity() * 20 + self.runs.capacity() * size_of::<Run>()
    }

    /// Folds the runs that the client has confirmed, and as many as make room for one more.
    fn trim(&mut self) {
        let (least, most) = UNCONFIRMED_RUNS;
        while let Some(oldest) = self.runs.front() {
            // A gap costs nothing, so only credit for something after it confirms it.
            let is_confirmed = self.cost.saturating_sub(self.unconfirmed) >= oldest.cost.max(1);
            if self.runs.len() < if is_confirmed { least } else { most } {
                break;
            }
            self.offsets.insert(oldest.first.epoch, oldest.at(oldest.count).seq);
            self.tally += oldest.count;
            self.cost -= oldest.cost;
            self.runs.pop_front();
        }
    }
}

impl Run {
    /// The place after its first `count` events.
    fn at(&self, count: u64) -> Position {
        Position::new(self.first.epoch, self.first.seq + count)
    }
}
