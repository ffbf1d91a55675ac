//! A topic's ledger as the state of a Raft group.

use std::{
    io::{self, Read, Write},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use fila_log::Location;
use fila_replication::{Machine, View};
use fila_topic::{Block, Image, Ledger};

use crate::{
    format::{self, topic},
    index_memory::{Charge, IndexMemory, QUEUE_BYTES},
};

/// The default one counts toward no node.
#[derive(Default)]
pub(crate) struct TopicMachine {
    pub(crate) ledger: Ledger,
    /// The length of all blobs on the node, which tells when to compact.
    node_bytes: Arc<AtomicU64>,
    memory: Charge,
}

impl TopicMachine {
    pub(crate) fn new(node_bytes: Arc<AtomicU64>, memory: &Arc<IndexMemory>) -> Self {
        Self { ledger: Ledger::default(), node_bytes, memory: memory.charge(QUEUE_BYTES) }
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let before = self.blob_bytes();
        let result = change(&mut self.ledger);
        self.node_bytes.fetch_add(self.blob_bytes().wrapping_sub(before), Relaxed);
        self.memory.set(QUEUE_BYTES + self.ledger.footprint());
        result
    }

    fn blob_bytes(&self) -> u64 {
        self.ledger.image().blocks.blob_bytes()
    }
}

impl Drop for TopicMachine {
    fn drop(&mut self) {
        self.node_bytes.fetch_sub(self.blob_bytes(), Relaxed);
    }
}

fn blob(block: &Block) -> (u64, Location) {
    (block.key(), format::location(block.body))
}

impl Machine for TopicMachine {
    fn apply(&mut self, term: u64, data: &Bytes, at: u64) -> io::Result<bool> {
        let (planned_in, batch) =
            topic::decode(data, at).map_err(|error| format::unreadable("an entry", error))?;
        Ok(planned_in == term && self.change(|ledger| ledger.apply(batch)))
    }

    fn relocate(&mut self, key: u64, from: Location, to: Location) {
        self.ledger.relocate(key, format::body(from), format::body(to));
    }

    fn blobs_from(&self, first: u64, most: usize) -> Vec<(u64, Location)> {
        self.ledger.image().blocks.by_key(first).take(most).map(blob).collect()
    }

    fn blobs_in(&self, data: &Bytes) -> Vec<(u64, Range<usize>)> {
        topic::blobs(data).collect()
    }

    fn capture(&mut self) -> Box<dyn View> {
        Box::new(TopicView(self.ledger.image().clone()))
    }

    fn load(&mut self, input: &mut dyn Read) -> io::Result<()> {
        topic::read(input).map(|image| self.change(|ledger| *ledger = Ledger::restore(image)))
    }
}

struct TopicView(Image);

impl View for TopicView {
    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        self.0.blocks.from(0).map(blob).for_each(|(key, location)| visit(key, location));
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        topic::write(&self.0, out, &|body| format::body(locate(format::location(body))))
    }
}
