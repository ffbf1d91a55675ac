//! The data directory: the names of its files, and access to them with errors that name them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use crate::address::SegmentId;
use crate::disk::{Barrier, Disk, File, Listed, Mode, Space};
use crate::{Error, Result};

/// Background work writes and syncs this much at a time, which bounds how long it can hold up a
/// sync of the hot log.
pub(crate) const STRIDE_BYTES: usize = 128 << 10;

/// Every kind of file that the log keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Format,
    Marker,
    /// One of the two copies, `a` or `b`.
    Checkpoint(char),
    CheckpointDraft(char),
    Segment(SegmentId),
    /// The copies of a hot segment's headers.
    Headers(SegmentId),
    Spare(u32),
    SpareDraft,
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        let number = name.split('.').next().and_then(|stem| stem.parse().ok());
        let number = number.filter(|&number| SegmentId(number).is_plausible()).unwrap_or(0);
        let candidates = [
            Self::Segment(SegmentId(number)),
            Self::Headers(SegmentId(number)),
            Self::Spare(number),
            Self::SpareDraft,
            Self::Format,
            Self::Marker,
            Self::Checkpoint('a'),
            Self::Checkpoint('b'),
            Self::CheckpointDraft('a'),
            Self::CheckpointDraft('b'),
        ];
        candidates.into_iter().find(|candidate| candidate.to_string() == name)
    }

    pub(crate) fn is_draft(self) -> bool {
        matches!(self, Self::CheckpointDraft(_) | Self::SpareDraft)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Format => write!(f, "fila.format"),
            Self::Marker => write!(f, "fila.marker"),
            Self::Checkpoint(copy) => write!(f, "checkpoint.{copy}"),
            Self::CheckpointDraft(copy) => write!(f, "checkpoint.{copy}.tmp"),
            Self::Segment(id) if id.is_hot() => write!(f, "{:010}.log", id.0),
            Self::Segment(id) => write!(f, "{:010}.cold", id.0),
            Self::Headers(id) => write!(f, "{:010}.headers", id.0),
            Self::Spare(number) => write!(f, "{number:010}.spare"),
            Self::SpareDraft => write!(f, "spare.tmp"),
        }
    }
}

/// The directory as it was found.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) files: BTreeMap<Name, Listed>,
    /// An item that neither the log, the server nor the filesystem put there.
    pub(crate) stranger: Option<String>,
}

impl Listing {
    pub(crate) fn segments(&self) -> impl DoubleEndedIterator<Item = (SegmentId, &Listed)> {
        self.files.iter().filter_map(|(name, file)| match name {
            Name::Segment(id) => Some((*id, file)),
            _ => None,
        })
    }

    /// The hot segments whose headers have copies.
    pub(crate) fn headers(&self) -> impl DoubleEndedIterator<Item = SegmentId> {
        self.files.keys().filter_map(|name| match name {
            Name::Headers(id) if id.is_hot() => Some(*id),
            _ => None,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Directory(pub(crate) Arc<dyn Disk>);

impl Directory {
    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    pub(crate) fn path_of(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    pub(crate) fn damaged(&self, name: Name, what: impl Into<String>) -> Error {
        Error::Damaged { file: self.path_of(name), what: what.into() }
    }

    pub(crate) fn error(&self, action: &'static str, cause: io::Error) -> Error {
        Error::Io { action, path: self.path(), cause }
    }

    pub(crate) fn lock(&self) -> Result<Lock> {
        match self.0.try_lock().map_err(|cause| self.error("lock", cause))? {
            true => Ok(Lock(self.clone())),
            false => Err(Error::Locked { dir: self.path() }),
        }
    }

    pub(crate) fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for file in self.0.list().map_err(|cause| self.error("list", cause))? {
            match Name::parse(&file.name) {
                Some(name) => drop(listing.files.insert(name, file)),
                None if ["lost+found", "meta"].contains(&file.name.as_str()) => {}
                None if file.name.starts_with("originals-") => {}
                None => listing.stranger = Some(file.name),
            }
        }
        Ok(listing)
    }

    pub(crate) fn open(&self, name: Name, mode: Mode) -> Result<Handle> {
        let path = self.path_of(name);
        match self.0.open(&name.to_string(), mode) {
            Ok(file) => Ok(Handle { file, path }),
            Err(cause) => Err(Error::Io { action: "open", path, cause }),
        }
    }

    /// Opens an empty file, whatever was there.
    pub(crate) fn create(&self, name: Name) -> Result<Handle> {
        self.remove(name)?;
        self.open(name, Mode::Write)
    }

    pub(crate) fn rename(&self, from: Name, to: Name) -> Result<()> {
        let renamed = self.0.rename(&from.to_string(), &to.to_string());
        renamed.map_err(|cause| Error::Io { action: "rename", path: self.path_of(from), cause })
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        match self.0.remove(&name.to_string()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::Io { action: "remove", path: self.path_of(name), cause })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn sync(&self, why: Barrier) -> Result<()> {
        self.0.sync(why).map_err(|cause| self.error("sync", cause))
    }

    pub(crate) fn space(&self) -> Result<Space> {
        self.0.space().map_err(|cause| self.error("measure", cause))
    }
}

/// Keeps other processes out of the directory.
pub(crate) struct Lock(Directory);

impl Drop for Lock {
    fn drop(&mut self) {
        // If this fails, the lock goes with the last handle to the directory.
        let _ = self.0.0.unlock();
    }
}

/// An open file.
pub(crate) struct Handle {
    file: Box<dyn File>,
    path: PathBuf,
}

impl Handle {
    /// Reads `len` bytes, or fewer if the file ends first.
    pub(crate) fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut buf = vec![0; len];
        let read = self.named("read", self.file.read_at(&mut buf, offset))?;
        buf.truncate(read);
        Ok(buf)
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_parts(offset, &[IoSlice::new(bytes)])
    }

    pub(crate) fn write_parts(&self, offset: u64, parts: &[IoSlice<'_>]) -> Result<()> {
        self.named("write", self.file.write_at(parts, offset))
    }

    pub(crate) fn set_len(&self, len: u64) -> Result<()> {
        self.named("resize", self.file.set_len(len))
    }

    pub(crate) fn sync(&self, why: Barrier) -> Result<()> {
        self.named("sync", self.file.sync(why))
    }

    fn named<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::Io { action, path: self.path.clone(), cause })
    }
}
