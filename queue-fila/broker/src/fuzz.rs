//! The decoders of what the broker stores, for fuzzers and property tests. None may panic.

use std::path::Path;

use bytes::Bytes;
use fila_core::{Batch, Ledger};

use fila_replication::format::{checked::CheckedWriter, entry};

use crate::{
    archive::restore,
    format::{self, batch, content::Content, image},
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
    batch::salvage(&data, 0);
    _ = entry::decode::<Change>(format::CHANGE, &data);
    _ = entry::decode::<entry::Members>(entry::MEMBERS, &data);
    _ = Content::decode(&data);
}

/// Reads `data` as a queue's part of a checkpoint.
pub fn image(mut data: &[u8]) {
    if let Ok(mut ledger) = image::read(&mut data).map(Ledger::restore) {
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
