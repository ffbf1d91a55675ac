//! A queue's ledger as the state of a Raft group.

use std::{
    io::{self, Read, Write},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use fila_core::{Body, Image, Ledger};
use fila_log::Location;
use fila_replication::{Machine, View};

use crate::{
    bugs::{self, Bug},
    format::{self, RESULT, batch, image},
    index_memory::{Charge, IndexMemory, QUEUE_BYTES},
};

/// The default one counts toward no node.
#[derive(Default)]
pub(crate) struct QueueMachine {
    pub(crate) ledger: Ledger,
    /// The length of the bodies of all queues on the node, which tells when to compact.
    node_bytes: Arc<AtomicU64>,
    memory: Charge,
}

impl QueueMachine {
    pub(crate) fn new(node_bytes: Arc<AtomicU64>, memory: &Arc<IndexMemory>) -> Self {
        Self { ledger: Ledger::default(), node_bytes, memory: memory.charge(QUEUE_BYTES) }
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let before = self.ledger.live_bytes();
        let result = change(&mut self.ledger);
        self.node_bytes.fetch_add(self.ledger.live_bytes().wrapping_sub(before), Ordering::Relaxed);
        self.memory.set(QUEUE_BYTES + self.ledger.footprint());
        result
    }
}

impl Drop for QueueMachine {
    fn drop(&mut self) {
        self.node_bytes.fetch_sub(self.ledger.live_bytes(), Ordering::Relaxed);
    }
}

impl Machine for QueueMachine {
    fn apply(&mut self, term: u64, data: &Bytes, at: u64) -> io::Result<bool> {
        let (planned_in, batch) =
            batch::decode(data, at).map_err(|error| format::unreadable("an entry", error))?;
        // A node can lose and regain the lead between planning a batch and proposing it.
        Ok(planned_in == term && self.change(|ledger| ledger.apply(batch)))
    }

    fn relocate(&mut self, id: u64, from: Location, to: Location) {
        let relocate = if id & RESULT == 0 { Ledger::relocate } else { Ledger::relocate_result };
        relocate(&mut self.ledger, id & !RESULT, format::body(from), format::body(to));
    }

    fn blobs_from(&self, first: u64, most: usize) -> Vec<(u64, Location)> {
        let image = self.ledger.image();
        let messages = image.messages.iter().flat_map(|side| side.from(first).take(most));
        let kept = image.outcomes.from(first).take(most).map(|(seq, one)| (seq, &one.message));
        let mut blobs: Vec<_> = messages.chain(kept).map(|(seq, one)| (seq, one.body)).collect();
        blobs.sort_unstable_by_key(|(seq, _)| *seq);
        let blobs = blobs.into_iter().chain(results(image, first.saturating_sub(RESULT)));
        blobs.take(most).map(|(id, body)| (id, format::location(body))).collect()
    }

    fn blobs_in(&self, data: &Bytes) -> Vec<(u64, Range<usize>)> {
        batch::blobs(data).collect()
    }

    fn capture(&mut self) -> Box<dyn View> {
        Box::new(QueueView(self.ledger.image().clone()))
    }

    fn load(&mut self, input: &mut dyn Read) -> io::Result<()> {
        let mut image = image::read(input)?;
        if bugs::is_planted(Bug::SnapshotOmitsLeases) {
            image.leases.clear();
        }
        self.change(|ledger| *ledger = Ledger::restore(image));
        Ok(())
    }
}

/// The ids and places of the results from message `first` on.
fn results(image: &Image, first: u64) -> impl Iterator<Item = (u64, Body)> {
    image.outcomes.from(first).filter_map(|(seq, outcome)| Some((seq | RESULT, outcome.result?)))
}

/// Where the blob with this id is.
pub(super) fn blob(ledger: &Ledger, id: u64) -> Option<Body> {
    let outcome = || ledger.image().outcomes.get(id & !RESULT);
    match id & RESULT {
        0 => Some(ledger.message(id).or_else(|| Some(&outcome()?.message))?.body),
        _ => outcome()?.result,
    }
}

struct QueueView(Image);

impl View for QueueView {
    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        let messages = self.0.messages.iter().flat_map(|side| side.iter());
        let kept = self.0.outcomes.iter().map(|(seq, outcome)| (seq, &outcome.message));
        let bodies = messages.chain(kept).map(|(seq, message)| (seq, message.body));
        bodies.chain(results(&self.0, 0)).for_each(|(id, body)| visit(id, format::location(body)));
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        image::write(&self.0, out, &|body| format::body(locate(format::location(body))))
    }
}
