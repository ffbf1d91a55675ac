//! From the files in a directory to a running log.

mod mend;
mod open;
mod replay;
mod salvage;
mod scanner;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub(crate) use open::open;
use parking_lot::{Condvar, Mutex};
use replay::Replay;
pub(crate) use salvage::salvage;

use crate::address::SegmentId;
use crate::checkpoint::{COPIES, Copies, Manifest, Stored};
use crate::directory::{Directory, Listing, Lock, Name};
use crate::disk::Mode;
use crate::format::Identity;
use crate::index::Index;
use crate::marker::Marker;
use crate::record::Op;
use crate::segments::{Life, Segment, Segments};
use crate::shared::{Memory, NextSegment, OpenFiles, Pages, Schedule, Shared, Stock};
use crate::{Entry, EntryId, Error, GroupId, Location, Options, Result, StateReader};

/// What opening a log found.
#[derive(Default)]
pub struct Recovery {
    /// In order of id.
    pub groups: Vec<RecoveredGroup>,
    pub trimmed: Option<Trimmed>,
    /// Where its records end. No earlier [`Log::synced_end`](crate::Log::synced_end) is further, unless
    /// the directory has lost what it had synced.
    pub end: u64,
    /// The files that were missing or damaged, and were written again with nothing lost.
    pub rebuilt: Vec<PathBuf>,
    /// What [`Log::salvage`](crate::Log::salvage) could not save. Otherwise empty.
    pub lost: Vec<Loss>,
    /// If a salvage lost a group's state, every intact blob in the cold segments, since no entry
    /// leads to them. Among them are those that other states name, and some no longer needed.
    pub cold_blobs: Vec<Location>,
}

/// A group as of the last checkpoint. Its entries after `applied` are in the log.
pub struct RecoveredGroup {
    pub id: GroupId,
    pub applied: Option<EntryId>,
    /// `None` if no checkpoint has captured it. Drop it soon: it keeps that checkpoint's space.
    pub state: Option<StateReader>,
}

/// A write that a crash interrupted. It was never confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trimmed {
    pub file: PathBuf,
    pub offset: u64,
    pub bytes: u64,
}

/// Something that a salvage could not save.
#[derive(Debug)]
pub struct Loss {
    pub error: Error,
    /// The entry, if only its data is damaged. That data is not to be trusted, except for the
    /// blobs in it that pass their own checksums.
    pub entry: Option<(GroupId, Entry)>,
}

pub(crate) struct Opened {
    pub(crate) shared: Shared,
    pub(crate) lock: Lock,
    pub(crate) recovery: Recovery,
}

/// The small files of a directory, each as far as it is intact.
struct Found {
    listing: Listing,
    format: Option<(Identity, u32)>,
    copies: Option<Copies>,
    marker: Option<Marker>,
}

impl Found {
    /// Refuses a directory that is someone else's or too new.
    fn inspect(dir: &Directory) -> Result<Self> {
        let listing = dir.list()?;
        let has = |name| listing.files.contains_key(&name);
        let format = if has(Name::Format) { Identity::read(dir)? } else { None };
        let copies = Copies::find(dir, &listing)?;
        let ours = has(Name::Format) || has(Name::Marker) || copies.is_some();
        if let Some(file) = listing.stranger.clone().filter(|_| !ours) {
            return Err(Error::Foreign { dir: dir.path(), file });
        }
        let marker = has(Name::Marker).then(|| dir.open(Name::Marker, Mode::Read)).transpose()?;
        Ok(Self { listing, format, copies, marker: marker.as_ref().and_then(Marker::read) })
    }

    fn is_empty(&self) -> bool {
        self.listing.files.keys().all(|name| name.is_draft())
    }

    fn checkpoint(&self, dir: &Directory) -> Result<Stored> {
        let damaged = |what| dir.damaged(Name::Checkpoint(COPIES[0]), what);
        let copies = self.copies.clone();
        let copies = copies.ok_or_else(|| damaged("it and its copy are missing or unreadable"))?;
        if self.format.is_some_and(|(identity, _)| identity != copies.header().identity) {
            return Err(damaged("it belongs to another data directory"));
        }
        Ok(Stored { manifest: copies.manifest()?, copies })
    }

    fn replay<'a>(&'a self, dir: &'a Directory, salt: u64, index: &'a mut Index) -> Replay<'a> {
        Replay {
            dir,
            listing: &self.listing,
            salt,
            marker: self.marker,
            index,
            lost: None,
            bytes: 0,
            find_blobs: None,
            flaws: Default::default(),
        }
    }

    fn segments(&self, keep: impl Fn(SegmentId) -> bool) -> BTreeMap<SegmentId, Segment> {
        let life = Life::Live { since: 0 };
        let kept = self.listing.segments().filter(|(id, _)| keep(*id));
        kept.map(|(id, it)| (id, Segment { len: it.len, bytes: it.allocated.min(it.len), life }))
            .collect()
    }
}

impl Replay<'_> {
    /// Loads what the checkpoint knew, and checks that the segments it names are there.
    fn load(&mut self, manifest: &Manifest) -> Result<()> {
        for (&id, &needed) in &manifest.segments {
            match self.listing.files.get(&Name::Segment(id)).map(|file| file.len) {
                None => self.damage(id, "it is missing".into(), None)?,
                Some(len) if len < needed => {
                    self.damage(id, format!("it is cut short at {len} bytes"), None)?;
                }
                Some(_) => {}
            }
        }
        for (&id, saved) in &manifest.groups {
            if let Some(group) = self.index.get_or_create(id) {
                (group.vote, group.purged, group.saved) =
                    (saved.vote, saved.applied, saved.applied);
            }
            for slot in &saved.entries {
                self.index.apply(id, Op::Entry(slot.id), slot.location);
            }
        }
        Ok(())
    }
}

/// All that a log starts from.
struct Recovered {
    identity: Identity,
    stored: Stored,
    index: Index,
    segments: BTreeMap<SegmentId, Segment>,
    next: SegmentId,
    replayed_bytes: u64,
}

impl Recovered {
    fn groups(&self) -> Vec<RecoveredGroup> {
        let Stored { copies, manifest } = &self.stored;
        let state = |id| Some(copies.reader(manifest.groups.get(&id)?.state.clone()?));
        let groups = self.index.groups();
        groups.map(|(id, it)| RecoveredGroup { id, applied: it.saved, state: state(id) }).collect()
    }

    /// A log with no writer and no threads yet.
    fn into_shared(self, dir: Directory, options: Options, segment_bytes: u64) -> Shared {
        let memory = Memory {
            index: self.index,
            segments: Segments::new(self.segments),
            cache: Default::default(),
            stock: Stock::new(SegmentId::of(self.stored.manifest.replay_from)),
            schedule: Schedule::new(self.stored.copies.bytes(), self.stored.manifest.live_bytes),
            space: None,
            batch: Default::default(),
            end: self.next.address(0),
            appended: self.replayed_bytes,
            synced: self.replayed_bytes,
            synced_end: 0,
            pace: Default::default(),
            idle: true,
            stop: None,
        };
        Shared {
            dir,
            identity: self.identity,
            options,
            segment_bytes,
            copied_headers: BTreeMap::new(),
            threaded: false,
            checkpoint: Mutex::new(self.stored),
            writer: Mutex::new(None),
            next: Mutex::new(NextSegment { id: self.next, file: None }),
            files: Mutex::new(OpenFiles::new()),
            pages: Mutex::new(Pages::new()),
            memory: Mutex::new(memory),
            on_write: Default::default(),
            wake_writer: Condvar::new(),
            wake_recycler: Condvar::new(),
        }
    }
}
