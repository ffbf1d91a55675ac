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
use fila_core::{Image, Ledger};
use fila_log::Location;
use fila_replication::{Machine, View};

use crate::{
    bugs::{self, Bug},
    format::{self, batch, image},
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

    fn relocate(&mut self, seq: u64, from: Location, to: Location) {
        self.ledger.relocate(seq, format::body(from), format::body(to));
    }

    fn blobs_from(&self, first: u64, most: usize) -> Vec<(u64, Location)> {
        let sides = self.ledger.image().messages.iter();
        let messages = sides.flat_map(|side| side.from(first).take(most));
        let mut blobs: Vec<_> =
            messages.map(|(seq, one)| (seq, format::location(one.body))).collect();
        blobs.sort_unstable();
        blobs.truncate(most);
        blobs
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

struct QueueView(Image);

impl View for QueueView {
    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        for (seq, message) in self.0.messages.iter().flat_map(|side| side.iter()) {
            visit(seq, format::location(message.body));
        }
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        image::write(&self.0, out, &|body| format::body(locate(format::location(body))))
    }
}
