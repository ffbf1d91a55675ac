//! A small data directory in memory, and opening one.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::LazyLock;

use bytes::{BufMut, BytesMut};
use fila_log::sim::{SimDisk, Stepper};
use fila_log::{
    EntryId, GroupId, Image, Location, Log, Move, Options, Recovery, State, Vote, blob,
};

pub type Files = BTreeMap<String, Vec<u8>>;

/// Has a cold segment, a group that lags its checkpoint, and every kind of record after that.
pub static SAMPLE: LazyLock<Files> = LazyLock::new(|| {
    let disk = SimDisk::new(1);
    let (log, _, _stepper) = Stepper::open(&disk, options()).unwrap();
    let append = |group, index, len| {
        let mut data = BytesMut::new();
        blob::put(&mut data, |out| out.put_bytes(b'x', len));
        log.group(group).append([(id(index), data.freeze())], |_| {});
        log.flush().unwrap();
    };
    append(1, 0, 20);
    (1..12).for_each(|index| append(1, index, 900));
    append(2, 0, 9);
    log.group(1).save_vote(Vote { term: 1, node: 1, committed: true }, |_| {});
    let kept = log.group(1).entries(0..1, usize::MAX).unwrap()[0].location;
    log.checkpoint(&mut OneBlob(kept)).unwrap();
    log.group(1).purge(id(11));
    (12..18).for_each(|index| append(1, index, 300));
    log.group(1).truncate_after(Some(15));
    log.group(2).save_vote(Vote { term: 2, node: 1, committed: false }, |_| {});
    append(3, 0, 1);
    log.remove_group(3);
    log.close().unwrap();
    disk.files().into_iter().filter(|(name, _)| !name.ends_with(".spare")).collect()
});

fn options() -> Options {
    Options { segment_bytes: 4096, cache_bytes: 0, ..Options::default() }
}

fn id(index: u64) -> EntryId {
    EntryId { term: 1, node: 1, index }
}

#[derive(Clone)]
struct OneBlob(Location);

impl State for OneBlob {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        vec![(1, Box::new(self.clone()))]
    }

    fn relocate(&mut self, _: GroupId, _: &[Move]) {}
}

impl Image for OneBlob {
    fn applied(&self) -> Option<EntryId> {
        Some(id(11))
    }

    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        visit(0, self.0);
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        out.write_all(&locate(self.0).at.to_le_bytes())
    }
}

/// Salvages `files`, then opens them, and reads all that either gives. A directory that opened must
/// open again, to the same groups. Returns whether it opened.
pub fn recover(files: &Files) -> bool {
    let disk = SimDisk::new(2);
    files.iter().for_each(|(name, bytes)| disk.replace(name, Some(bytes)));
    if let Ok((log, recovery)) = Log::salvage_on(disk.mount()) {
        read(&log, recovery);
    }
    disk.kill();
    let Ok((log, recovery, _stepper)) = Stepper::open(&disk, options()) else { return false };
    let groups = read(&log, recovery);
    disk.power_loss();
    let (log, recovery, _stepper) = Stepper::open(&disk, options()).expect("it opened before");
    assert_eq!(read(&log, recovery), groups);
    true
}

fn read(log: &Log, recovery: Recovery) -> Vec<(GroupId, Option<EntryId>, Option<Vote>)> {
    log.read_many(&recovery.cold_blobs);
    let groups = recovery.groups.into_iter().map(|found| {
        _ = found.state.map(|mut state| io::copy(&mut state, &mut io::sink()));
        let group = log.group(found.id);
        let start = group.purged().map_or(0, |id| id.index.saturating_add(1));
        _ = group.entries(start..u64::MAX, usize::MAX);
        (found.id, group.last(), group.vote())
    });
    groups.collect()
}

const SEPARATOR: &[u8] = b"\n-next file-\n";

/// Several files as one input.
pub fn join(files: &[&[u8]]) -> Vec<u8> {
    files.join(SEPARATOR)
}

/// Undoes [`join`].
pub fn split(input: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let input = rest?;
        let end = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &input[end + SEPARATOR.len()..]);
        Some(input[..end.unwrap_or(input.len())].to_vec())
    })
}
