//! Fetching messages' contents from the log, wherever compaction has moved them.

use std::io;

use fila_core::{Body, Seq};
use fila_log::{Error, Location};
use fila_replication::Storage;

use crate::format::{self, content::Content};

/// Reads each body, or if that has moved the one that `current` gives. One that is damaged is
/// reported as `group`'s, and left out. Blocks on the disk.
pub(super) fn read(
    storage: &Storage,
    group: u64,
    bodies: &[(Seq, Body)],
    current: impl Fn(Seq) -> Option<Body>,
) -> io::Result<Vec<Option<Content>>> {
    let log = &storage.log;
    let locations: Vec<Location> = bodies.iter().map(|(_, body)| format::location(*body)).collect();
    let follow = |(&(seq, mut body), mut read): (&(Seq, Body), fila_log::Result<_>)| {
        while matches!(read, Err(Error::Moved)) {
            match current(seq) {
                None => return Ok(None),
                Some(same) if same == body => break,
                Some(moved) => (body, read) = (moved, log.read(format::location(moved))),
            }
        }
        match read {
            Err(error) if storage.report_blob(group, seq, &error) => Ok(None),
            read => Content::decode(&read?).map(Some),
        }
    };
    bodies.iter().zip(log.read_many(&locations)).map(follow).collect()
}

/// How many of `bodies`, at least one, to fetch at a time.
pub(crate) fn portion(bodies: impl IntoIterator<Item = Body>, bytes: usize) -> usize {
    let mut total = 0;
    let mut before = |body: &Body| {
        total += body.len as usize;
        total - body.len as usize
    };
    bodies.into_iter().take_while(|body| before(body) < bytes).count()
}
