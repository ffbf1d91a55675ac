//! A small queue on top of the log, as the server uses it, and helpers that the tests share.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fila_log::sim::{SimDisk, Stepper};
use fila_log::{
    Entry, EntryId, GroupId, Image, Location, Log, Move, Options, Recovery, Report, State, blob,
};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// A message's content follows from its id, whose low bits are its length.
pub(crate) fn message(serial: u64, len: usize) -> u64 {
    (serial << 24) | len as u64
}

pub(crate) fn content(message: u64) -> Vec<u8> {
    let len = message as usize & 0xff_ffff;
    let mut content = format!("<{message:x}>").repeat(len / 3 + 1).into_bytes();
    content.truncate(len);
    content
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    Enqueue(u64),
    Ack(u64),
}

pub(crate) fn encode(commands: &[Command]) -> Bytes {
    let mut out = BytesMut::new();
    for command in commands {
        let (Command::Enqueue(id) | Command::Ack(id)) = *command;
        out.put_u8(matches!(command, Command::Enqueue(_)).into());
        out.put_u64(id);
        if let Command::Enqueue(_) = command {
            blob::put(&mut out, |out| out.put_slice(&content(id)));
        }
    }
    out.freeze()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Queue {
    pub(crate) applied: Option<EntryId>,
    pub(crate) messages: BTreeMap<u64, Location>,
}

impl Queue {
    pub(crate) fn apply(&mut self, entry: &Entry) {
        let mut data = entry.data.clone();
        while data.has_remaining() {
            let (enqueue, id) = (data.get_u8() == 1, data.get_u64());
            if enqueue {
                let at = entry.location.at + (entry.data.len() - data.len()) as u64;
                let len = blob::OVERHEAD + (id as usize & 0xff_ffff);
                self.messages.insert(id, Location { at, len: len as u32 });
                data.advance(len);
            } else {
                self.messages.remove(&id);
            }
        }
        self.applied = Some(entry.id);
    }

    /// Applies the group's entries below `end`.
    pub(crate) fn catch_up(&mut self, log: &Log, group: GroupId, end: u64) -> Outcome {
        let start = self.applied.map_or(0, |id| id.index + 1);
        log.group(group).entries(start..end, usize::MAX)?.iter().for_each(|it| self.apply(it));
        Ok(())
    }

    pub(crate) fn relocate(&mut self, moves: &[Move]) {
        for blob in moves {
            if let Some(location) = self.messages.get_mut(&blob.key) {
                assert_eq!(*location, blob.from);
                *location = blob.to;
            }
        }
    }

    /// Reads every message back.
    pub(crate) fn verify(&self, log: &Log) -> Outcome {
        let locations: Vec<_> = self.messages.values().copied().collect();
        for (id, read) in self.messages.keys().zip(log.read_many(&locations)) {
            assert!(read? == content(*id), "message {id:x} has the wrong content");
        }
        Ok(())
    }
}

impl Image for Queue {
    fn applied(&self) -> Option<EntryId> {
        self.applied
    }

    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        self.messages.iter().for_each(|(id, location)| visit(*id, *location));
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        self.messages.iter().try_for_each(|(id, location)| {
            let Location { at, len } = locate(*location);
            out.write_all(&[*id, at, len.into()].map(u64::to_be_bytes).concat())
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Queues(pub(crate) BTreeMap<GroupId, Queue>);

impl Queues {
    /// Loads the checkpoint and applies every entry after it.
    pub(crate) fn recover(log: &Log, recovery: &mut Recovery) -> Outcome<Self> {
        let mut queues = Self::default();
        for group in recovery.groups.drain(..) {
            let mut queue = Queue { applied: group.applied, messages: BTreeMap::new() };
            let mut state = Vec::new();
            group.state.map(|mut reader| reader.read_to_end(&mut state)).transpose()?;
            for mut row in state.chunks(24) {
                let (id, at, len) = (row.get_u64(), row.get_u64(), row.get_u64() as u32);
                queue.messages.insert(id, Location { at, len });
            }
            queue.catch_up(log, group.id, u64::MAX)?;
            queues.0.insert(group.id, queue);
        }
        Ok(queues)
    }

    /// Appends one entry and applies it, without waiting for the sync.
    pub(crate) fn submit(&mut self, log: &Log, group: GroupId, commands: &[Command]) {
        let queue = self.0.entry(group).or_default();
        let index = queue.applied.map_or(0, |id| id.index + 1);
        log.group(group).append([(id(1, index), encode(commands))], |_| {});
        queue.catch_up(log, group, u64::MAX).unwrap();
    }

    /// Checkpoints, and purges as the server does.
    pub(crate) fn checkpoint(&mut self, log: &Log) -> fila_log::Result<Report> {
        let report = log.checkpoint(self)?;
        for (group, queue) in &self.0 {
            queue.applied.inspect(|applied| log.group(*group).purge(*applied));
        }
        Ok(report)
    }

    pub(crate) fn live_bytes(&self) -> u64 {
        self.0.values().flat_map(|it| it.messages.values()).map(|at| u64::from(at.len)).sum()
    }

    pub(crate) fn verify(&self, log: &Log) -> Outcome {
        self.0.values().try_for_each(|queue| queue.verify(log))
    }
}

impl State for Queues {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        self.0.iter().map(|(id, queue)| (*id, Box::new(queue.clone()) as _)).collect()
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        self.0.get_mut(&group).unwrap().relocate(moves);
    }
}

/// Queues on a simulated disk, stepped by the test.
pub(crate) struct Node {
    pub(crate) disk: SimDisk,
    pub(crate) log: Log,
    pub(crate) stepper: Stepper,
    pub(crate) queues: Queues,
    pub(crate) recovery: Recovery,
    options: Options,
}

impl Node {
    pub(crate) fn new(segment_bytes: u32) -> Self {
        Self::open(&SimDisk::new(1), options(segment_bytes)).unwrap()
    }

    pub(crate) fn open(disk: &SimDisk, options: Options) -> Outcome<Self> {
        let (log, mut recovery, stepper) = Stepper::open(disk, options.clone())?;
        let queues = Queues::recover(&log, &mut recovery)?;
        Ok(Self { disk: disk.clone(), log, stepper, queues, recovery, options })
    }

    pub(crate) fn commit(&mut self, group: GroupId, commands: &[Command]) {
        self.queues.submit(&self.log, group, commands);
        self.log.flush().unwrap();
        self.stepper.tidy();
    }

    /// Sends messages through group 1, and leaves one in `keep_every` waiting.
    pub(crate) fn flow(&mut self, serials: std::ops::Range<u64>, len: usize, keep_every: u64) {
        for serial in serials {
            self.commit(1, &[Command::Enqueue(message(serial, len))]);
            if serial % keep_every != 0 {
                self.commit(1, &[Command::Ack(message(serial, len))]);
            }
        }
    }

    pub(crate) fn checkpoint(&mut self) -> Report {
        let report = self.queues.checkpoint(&self.log).unwrap();
        self.stepper.tidy();
        report
    }

    /// Loses power, and checks that the queues come back exactly as they were.
    pub(crate) fn assert_survives_power_loss(self) -> Self {
        self.disk.power_loss();
        let node = Self::open(&self.disk, self.options).unwrap();
        assert_eq!(node.queues, self.queues);
        node.queues.verify(&node.log).unwrap();
        node
    }
}

/// No cache, so that every read of synced data goes to the disk.
pub(crate) fn options(segment_bytes: u32) -> Options {
    Options { segment_bytes, cache_bytes: 0, ..Options::default() }
}

pub(crate) fn id(term: u64, index: u64) -> EntryId {
    EntryId { term, node: 1, index }
}

/// A disk that holds these files.
pub(crate) fn disk_with(files: &BTreeMap<String, Vec<u8>>) -> SimDisk {
    let disk = SimDisk::new(2);
    files.iter().for_each(|(name, bytes)| disk.replace(name, Some(bytes)));
    disk
}

/// The file that holds a message's content, and the offset of its middle.
pub(crate) fn find(files: &BTreeMap<String, Vec<u8>>, message: u64) -> (String, usize) {
    let content = content(message);
    let found =
        files.iter().filter(|(name, _)| !name.ends_with(".spare")).find_map(|(name, bytes)| {
            Some((name.clone(), bytes.windows(content.len()).position(|window| window == content)?))
        });
    found.map(|(name, at)| (name, at + content.len() / 2)).expect("the message is on disk")
}

pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
