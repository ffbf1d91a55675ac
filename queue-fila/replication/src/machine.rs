//! What a group replicates.

use std::{
    io::{self, Read, Write},
    ops::Range,
};

use bytes::Bytes;
use fila_log::Location;

/// The state that a group replicates.
pub trait Machine: Send + 'static {
    /// Applies an entry of Raft term `term` that this node's log keeps at `at`, and says whether it
    /// took effect. The same entries must give the same state on every node. An error stops the
    /// node.
    fn apply(&mut self, term: u64, data: &Bytes, at: u64) -> io::Result<bool>;

    /// The state as it is now. Traffic waits while this runs, so it must share rather than copy.
    fn capture(&mut self) -> Box<dyn View>;

    /// Becomes the state that a [`View`] wrote.
    fn load(&mut self, input: &mut dyn Read) -> io::Result<()>;

    /// Notes that the blob it knows by `key` has moved, unless it has let go of it since. A
    /// machine without blobs is never told.
    fn relocate(&mut self, _key: u64, _from: Location, _to: Location) {}

    /// Up to `most` of its blobs, in order of key from `first` on.
    fn blobs_from(&self, _first: u64, _most: usize) -> Vec<(u64, Location)> {
        Vec::new()
    }

    /// The blobs that applying an entry would add, each by its key and its place in `data`.
    fn blobs_in(&self, _data: &Bytes) -> Vec<(u64, Range<usize>)> {
        Vec::new()
    }
}

/// A machine's state at one moment.
pub trait View: Send + Sync {
    /// Names each blob that it needs, under a key of its own.
    fn blobs(&self, _visit: &mut dyn FnMut(u64, Location)) {}

    /// Writes it out, with each blob at the place that `locate` gives.
    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()>;
}
