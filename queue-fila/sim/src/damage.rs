//! What a failing disk does to a node's files.

use fila_log::sim::SimDisk;

use crate::trace;

/// The size of a record's header in a hot segment, and where its kind, index and length are.
const HEADER: usize = 64;
const KIND: usize = 12;
const INDEX: usize = 40;
const LENGTH: usize = 52;

/// Flips a bit in what has been written of any file.
pub(crate) fn flip_any_bit(disk: &SimDisk) {
    let Some((name, bytes)) = fastrand::choice(disk.files()) else { return };
    if let Some(last) = bytes.iter().rposition(|byte| *byte != 0) {
        flip(disk, &name, bytes, fastrand::usize(..=last));
    }
}

/// Flips a bit in one of the later entries whose index has this parity, so that two nodes can be
/// damaged without both losing the same entry.
pub(crate) fn flip_bit_of_entry(disk: &SimDisk, parity: u8) {
    let Some((name, bytes)) = last_written_segment(disk) else { return };
    let entries =
        records(&bytes).filter(|(at, _)| bytes[at + KIND] == 1 && bytes[at + INDEX] % 2 == parity);
    if let Some((at, len)) = fastrand::choice(entries.collect::<Vec<_>>()) {
        flip(disk, &name, bytes, at + fastrand::usize(..HEADER + len));
    }
}

/// Has the end of the log read back as zeros, or its last segment vanish.
pub(crate) fn lose_tail(disk: &SimDisk) {
    let Some((name, mut bytes)) = last_written_segment(disk) else { return };
    let end = records(&bytes).last().map_or(1, |(at, len)| at + HEADER + len);
    let from = fastrand::usize(..end).min(bytes.len());
    bytes[from..].fill(0);
    trace::note(format_args!("{name} is lost from {from} on"));
    disk.replace(&name, (fastrand::u8(..4) > 0).then_some(&bytes));
}

fn flip(disk: &SimDisk, name: &str, mut bytes: Vec<u8>, at: usize) {
    let Some(byte) = bytes.get_mut(at) else { return };
    *byte ^= 1 << fastrand::u8(..8);
    trace::note(format_args!("flipped a bit of {name} at {at}"));
    disk.replace(name, Some(&bytes));
}

fn last_written_segment(disk: &SimDisk) -> Option<(String, Vec<u8>)> {
    let mut files = disk.files();
    let copies =
        files.iter().rfind(|(name, bytes)| name.ends_with(".headers") && !bytes.is_empty());
    let name = copies?.0.replace(".headers", ".log");
    files.remove_entry(&name)
}

/// The offset of each record in a hot segment, and the length of its data. A record's tag is its
/// offset XOR a number that is the same for the whole segment.
fn records(segment: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let word = |at: usize| Some(u64::from_le_bytes(*segment.get(at..)?.first_chunk()?));
    let record = move |at: usize| {
        let is_record = word(at)? ^ at as u64 == word(0)? && at + HEADER <= segment.len();
        Some((at, word(at + LENGTH)? as u32 as usize)).filter(|_| is_record)
    };
    std::iter::successors(record(0), move |(at, len)| record(at + HEADER + len.next_multiple_of(8)))
}
