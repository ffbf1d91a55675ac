//! A replica together with its blobs, on its way from one log to another.
//!
//! First comes its state as in a checkpoint, with every address 0. Then comes each blob, with the
//! key that the state knows it by.

use std::io::{self, Read, Write};

use felix_fila_wire::codec::{DecodeError, Put};
use fila_log::{BlobWriter, EntryId, Image, Location, Log, blob};

use super::replica::{Captured, Replica};
use crate::{
    format::{
        records::{self, RecordWriter},
        unreadable,
    },
    machine::Machine,
    storage::Storage,
};

/// The bytes of blobs that are read at a time.
const READ_BYTES: usize = 1 << 20;
const BLOB: u8 = 1;

fn nowhere(len: u32) -> Location {
    Location { at: 0, len }
}

impl Captured {
    /// Writes it out with its blobs. The log must have been pinned since before the capture. It
    /// fails at a damaged blob, which is reported as one of `group`.
    pub fn export(&self, group: u64, storage: &Storage, out: &mut dyn Write) -> io::Result<()> {
        self.write(out, &|location| nowhere(location.len))?;
        let mut records = RecordWriter::new(out);
        self.read_blobs(&storage.log, &mut |key, _, content| {
            let content =
                content.inspect_err(|error| _ = storage.report_blob(group, key, error))?;
            records.put(BLOB, |out| {
                out.put_varint(key);
                out.put_sized(&content);
            })
        })?;
        records.finish()
    }

    /// Reads each of its blobs, a few at a time, until `take` fails.
    pub fn read_blobs(
        &self,
        log: &Log,
        take: &mut dyn FnMut(u64, Location, fila_log::Result<bytes::Bytes>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut read = |keys: &mut Vec<u64>, locations: &mut Vec<Location>| {
            let contents = log.read_many(locations);
            let mut all = keys.drain(..).zip(locations.drain(..)).zip(contents);
            all.try_for_each(|((key, location), content)| take(key, location, content))
        };
        let (mut keys, mut locations, mut bytes, mut outcome) = (Vec::new(), Vec::new(), 0, Ok(()));
        self.blobs(&mut |key, location| {
            if outcome.is_ok() {
                keys.push(key);
                locations.push(location);
                bytes += location.len as usize;
                if bytes >= READ_BYTES {
                    (outcome, bytes) = (read(&mut keys, &mut locations), 0);
                }
            }
        });
        outcome.and_then(|()| read(&mut keys, &mut locations))
    }
}

impl<M: Machine + ?Sized> Replica<M> {
    /// Becomes what [`Captured::export`] wrote after the entry `applied`, with its blobs in `blobs`.
    pub fn import(
        &mut self,
        applied: Option<EntryId>,
        input: &mut dyn Read,
        blobs: &mut BlobWriter,
    ) -> io::Result<()> {
        self.load(applied, input)?;
        if !self.every_blob(|location| location.at == 0) {
            return Err(unreadable("a group", "a blob has an address"));
        }
        let mut failure = None;
        let outcome = records::read(input, |kind, reader| {
            let (key, content) = (reader.varint()?, reader.slice()?);
            if kind != BLOB {
                return Err(DecodeError::UnknownKind(kind));
            }
            let stored = blobs.put(content).map_err(|error| failure = Some(error));
            let from = nowhere((blob::OVERHEAD + content.len()) as u32);
            stored
                .map(|to| self.machine.relocate(key, from, to))
                .map_err(|()| DecodeError::Truncated)
        });
        failure.map_or(outcome, |error| Err(error.into()))?;
        match self.every_blob(|location| location.at != 0) {
            true => Ok(()),
            false => Err(unreadable("a group", "a blob is missing")),
        }
    }

    fn every_blob(&mut self, test: fn(Location) -> bool) -> bool {
        let mut all = true;
        self.capture().blobs(&mut |_, location| all &= test(location));
        all
    }
}
