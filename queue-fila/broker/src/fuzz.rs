//! The decoders of what the broker stores, for fuzzers and property tests. None may panic.

use std::{convert::Infallible, path::Path};

use bytes::Bytes;
use felix_fila_wire::{name::Pattern, topic::Seek};
use fila_core::{Batch, Ledger};

use fila_replication::format::{checked::CheckedWriter, entry};
use fila_topic::{Block, Query, Source};

use crate::{
    archive::restore,
    format::{self, batch, content::Content, image, topic},
    registry::Change,
};

/// Reads `data` as each kind of log entry, and as a message's contents.
pub fn entry(data: &[u8]) {
    let data = Bytes::copy_from_slice(data);
    if let Ok((_, batch)) = batch::decode(&data, 0) {
        let mut ledger = Ledger::default();
        // The second time, the commands meet what they made.
        [batch.clone(), batch].into_iter().for_each(|batch| ledger.apply_unchecked(batch));
    }
    if let Ok((_, batch)) = topic::decode(&data, 0) {
        let mut ledger = fila_topic::Ledger::default();
        [batch.clone(), batch].into_iter().for_each(|batch| ledger.apply_unchecked(batch));
        Stored { ledger, log: &data }.read();
    }
    format::find_blobs(&data);
    batch::salvage(&data, 0);
    _ = entry::decode::<Change>(format::CHANGE, &data);
    _ = entry::decode::<entry::Members>(entry::MEMBERS, &data);
    _ = Content::decode(&data);
}

/// Reads `data` as a queue's part of a checkpoint, and as a topic's.
pub fn image(data: &[u8]) {
    if let Ok(mut ledger) = topic::read(&mut { data }).map(fila_topic::Ledger::restore) {
        let (serial, time) = (ledger.image().serial + 1, ledger.image().time);
        let expiry = fila_topic::Expiry { now: time, max_bytes: 1000, ..Default::default() };
        ledger.apply_unchecked(fila_topic::Batch { serial, time, expiry, commands: Vec::new() });
        Stored { ledger, log: &Bytes::new() }.read();
    }
    if let Ok(mut ledger) = image::read(&mut { data }).map(Ledger::restore) {
        let serial = ledger.image().serial.saturating_add(1);
        ledger.apply_unchecked(Batch { serial, time: 0, commands: Vec::new() });
    }
}

/// Restores `data` into the empty directory `dir`: as it is, and then as the inside of a backup
/// whose checksums are right.
pub fn backup(data: &[u8], dir: &Path) {
    let mut sealed = b"FILABACK\x01\0\0\0".to_vec();
    let mut pieces = CheckedWriter::new(&mut sealed);
    _ = std::io::Write::write_all(&mut pieces, data).and_then(|()| pieces.finish().map(drop));
    _ = restore(data, dir).or_else(|_| restore(sealed.as_slice(), dir));
}

/// A topic whose blobs are in `log`. Their checksums are not looked at, so that damage reaches the runs.
struct Stored<'a> {
    ledger: fila_topic::Ledger,
    log: &'a Bytes,
}

impl Stored<'_> {
    /// Reads it whole, by a pattern, and by the stream `a`.
    fn read(&self) {
        let anywhere = [Seek::Earliest, Seek::Position(2), Seek::Time(1)];
        let reads = anywhere.into_iter().flat_map(|from| [">", "a"].map(|streams| (from, streams)));
        for (from, streams) in reads.chain([(Seek::Seq(2), "a"), (Seek::Last(2), "a")]) {
            let pattern = Pattern::parse(streams).ok();
            _ = fila_topic::read(self, &Query { from, pattern, max_records: 9, max_bytes: 999 });
        }
    }
}

impl Source for Stored<'_> {
    type Error = Infallible;

    fn look<T>(&self, look: impl FnOnce(&fila_topic::Image) -> T) -> T {
        look(self.ledger.image())
    }

    fn content(&self, Block { body, .. }: &Block) -> Result<Option<Bytes>, Infallible> {
        let blob = self.log.get(body.at as usize..).and_then(|rest| rest.get(4..body.len as usize));
        Ok(blob.map(|content| self.log.slice_ref(content)))
    }
}
