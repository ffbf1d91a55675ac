//! The handle to a node's log.

mod group;

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use group::Group;
use parking_lot::Mutex;

use crate::directory::{Directory, Lock};
use crate::disk::{Disk, RealDisk};
use crate::record::Op;
use crate::recovery::{self, Opened};
use crate::shared::{Shared, Stop};
use crate::{
    BlobWriter, Error, GroupId, Location, Options, Purpose, Recovery, Report, Result, State, Usage,
    cycle,
};

/// A node's log. Clones share it, and it closes when the last clone and [`Group`] are dropped.
#[derive(Clone)]
pub struct Log {
    pub(crate) shared: Arc<Shared>,
    owner: Arc<Owner>,
}

impl Log {
    /// Opens the log in `dir`, or makes one if `dir` is missing or empty.
    ///
    /// A directory that is in use, foreign, in a newer format or damaged is refused untouched.
    pub fn open(dir: impl AsRef<Path>, options: Options) -> Result<(Self, Recovery)> {
        Self::open_on(real_disk(dir.as_ref(), RealDisk::create)?, options)
    }

    /// As [`open`](Self::open), on any [`Disk`].
    pub fn open_on(disk: Arc<dyn Disk>, options: Options) -> Result<(Self, Recovery)> {
        Self::start(recovery::open(Directory(disk), options, true)?)
    }

    /// Opens a damaged log read-only, with all that is still intact.
    ///
    /// [`Recovery::lost`] lists the rest, so a group's entries may have gaps. A damaged blob shows
    /// when it is read.
    pub fn salvage(dir: impl AsRef<Path>) -> Result<(Self, Recovery)> {
        Self::salvage_on(real_disk(dir.as_ref(), RealDisk::open)?)
    }

    /// As [`salvage`](Self::salvage), on any [`Disk`].
    pub fn salvage_on(disk: Arc<dyn Disk>) -> Result<(Self, Recovery)> {
        Self::start(recovery::salvage(Directory(disk))?)
    }

    pub(crate) fn start(Opened { shared, lock, recovery }: Opened) -> Result<(Self, Recovery)> {
        let shared = Arc::new(shared);
        let held = Mutex::new(Some(Held { threads: Vec::new(), _lock: lock }));
        let mut owner = Owner { shared: shared.clone(), held };
        if shared.threaded {
            owner.spawn("fila-log-writer", Shared::run_writer)?;
            owner.spawn("fila-log-recycler", Shared::run_recycler)?;
        }
        Ok((Self { shared, owner: Arc::new(owner) }, recovery))
    }

    /// The random number that this directory got when it was made.
    pub fn incarnation(&self) -> u64 {
        self.shared.identity.incarnation
    }

    /// A group, which is created if it is new. One that [is removed](Self::is_removed) stays empty
    /// and refuses writes.
    pub fn group(&self, id: GroupId) -> Group {
        self.shared.memory.lock().index.get_or_create(id);
        Group { log: self.clone(), id }
    }

    /// As [`group`](Self::group), for one that the log already has.
    pub fn existing_group(&self, id: GroupId) -> Option<Group> {
        self.shared.memory.lock().index.get(id).map(|_| Group { log: self.clone(), id })
    }

    /// The groups, in order of id.
    pub fn groups(&self) -> Vec<GroupId> {
        self.shared.memory.lock().index.groups().map(|(id, _)| id).collect()
    }

    /// Removes a group. It is durable once any later write is.
    pub fn remove_group(&self, id: GroupId) {
        self.group(id).write([(Op::RemoveGroup, Bytes::new())], None);
    }

    /// Whether a group was removed, and cannot begin again until a later checkpoint is written.
    pub fn is_removed(&self, id: GroupId) -> bool {
        self.shared.memory.lock().index.removed.contains(&id)
    }

    /// The content of a blob, if it is in memory.
    pub fn cached(&self, blob: Location) -> Option<Bytes> {
        self.shared.cached_blob(blob)
    }

    /// The content of a blob, from memory or else from disk.
    pub fn read(&self, blob: Location) -> Result<Bytes> {
        self.read_many(&[blob]).remove(0)
    }

    /// As [`read`](Self::read) for each blob, with one read for those that lie close together.
    pub fn read_many(&self, blobs: &[Location]) -> Vec<Result<Bytes>> {
        self.shared.read_blobs(blobs)
    }

    /// Writes another node's contents over damaged blobs, and syncs them. Hold a [pin](Self::pin)
    /// from before the blobs were looked up.
    pub fn mend(&self, blobs: &[(Location, Bytes)]) -> Result<()> {
        self.shared.mend_blobs(blobs)
    }

    /// Whether what is left of a damaged blob shows that it had this `content`.
    pub fn was(&self, damaged: Location, content: &[u8]) -> bool {
        self.shared.read_raw(damaged).is_ok_and(|left| crate::blob::was(&left, content))
    }

    /// Whether an entry has blobs, going by [`Options::find_blobs`].
    pub fn has_blobs(&self, entry: &Bytes) -> bool {
        !(self.shared.options.find_blobs)(entry).is_empty()
    }

    /// Keeps the locations that the state holds from now on readable, even if compaction moves
    /// their blobs. Take the pin first, then the view of the state.
    pub fn pin(&self) -> Pin {
        Pin { time: self.shared.memory.lock().segments.pin(), shared: self.shared.clone() }
    }

    /// Stores blobs that come from a backup or another node's snapshot.
    pub fn import(&self) -> BlobWriter {
        BlobWriter::for_import(self.shared.clone())
    }

    /// Whether a [`checkpoint`](Self::checkpoint) would pay, given the total length of the blobs
    /// that the state holds. It is cheap enough to poll.
    pub fn checkpoint_due(&self, live_bytes: u64) -> bool {
        self.shared.checkpoint_due(live_bytes)
    }

    /// Stores the state of all groups, compacts sparse segments and retires unneeded ones.
    ///
    /// It blocks, beside traffic, and calls take turns. After an error the last checkpoint still
    /// stands and the call can be repeated, unless there is a [`failure`](Self::failure).
    pub fn checkpoint(&self, state: &mut dyn State) -> Result<Report> {
        cycle::run(&self.shared, state)
    }

    /// How many bytes can be appended before [space is short](Self::space_is_short).
    pub fn room(&self) -> u64 {
        self.shared.room()
    }

    /// As [`room`](Self::room), for something that may take part of the reserve.
    pub fn room_for(&self, purpose: Purpose) -> u64 {
        self.shared.room_for(purpose)
    }

    /// Whether only the reserve is left, which is for acks, checkpoints and compaction. The log
    /// does not enforce it: the caller must refuse new messages, as a full disk stops the log.
    pub fn space_is_short(&self) -> bool {
        self.room() == 0
    }

    /// If `bytes` more may not fit and a checkpoint would make room, makes one
    /// [due](Self::checkpoint_due), and says since when that room has been awaited. `None` means
    /// that there is room enough, or that waiting would bring none. It is cheap enough to poll.
    pub fn reclaim_for(&self, bytes: u64, live_bytes: u64) -> Option<Instant> {
        self.shared.is_tight(bytes).then(|| self.shared.reclaim(live_bytes))?
    }

    pub fn usage(&self) -> Usage {
        self.shared.usage()
    }

    /// The bytes of all records so far. Only the difference of two readings has a meaning.
    pub fn appended_bytes(&self) -> u64 {
        self.shared.memory.lock().appended
    }

    /// The bytes of the records that await their sync.
    pub fn unsynced_bytes(&self) -> u64 {
        let memory = self.shared.memory.lock();
        memory.appended - memory.synced
    }

    /// The address up to which records are synced. It grows for as long as the directory lasts.
    pub fn synced_end(&self) -> u64 {
        self.shared.memory.lock().synced_end
    }

    /// About the longest that a commit has lately taken.
    pub fn commit_time(&self) -> Duration {
        self.shared.memory.lock().pace.usual()
    }

    /// Whether a commit is taking far longer than that.
    pub fn is_hung(&self) -> bool {
        self.shared.memory.lock().pace.is_hung((self.shared.options.now)())
    }

    /// The failed write or sync that stopped the log, if any.
    pub fn failure(&self) -> Option<Error> {
        self.shared.memory.lock().failure()
    }

    /// Blocks until every earlier write is durable.
    pub fn flush(&self) -> Result<()> {
        self.shared.flush()
    }

    /// Syncs what was appended, writes the marker, ends the threads and frees the directory.
    /// A checkpoint in progress is cut short. Later writes fail, and a second call does nothing.
    pub fn close(&self) -> Result<()> {
        self.owner.close();
        self.failure().map_or(Ok(()), Err)
    }
}

fn real_disk(path: &Path, open: fn(&Path) -> std::io::Result<RealDisk>) -> Result<Arc<dyn Disk>> {
    match open(path) {
        Ok(disk) => Ok(Arc::new(disk)),
        Err(cause) => Err(Error::Io { action: "open", path: path.to_owned(), cause }),
    }
}

/// Holds back the freeing of segments. See [`Log::pin`].
#[must_use]
pub struct Pin {
    shared: Arc<Shared>,
    time: u64,
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut memory = self.shared.memory.lock();
        memory.segments.unpin(self.time);
        self.shared.call_recycler(&mut memory);
    }
}

/// Owns the threads and the lock. The threads do not hold it, so it goes with the last handle.
struct Owner {
    shared: Arc<Shared>,
    held: Mutex<Option<Held>>,
}

struct Held {
    threads: Vec<JoinHandle<()>>,
    _lock: Lock,
}

impl Owner {
    fn spawn(&mut self, name: &str, run: fn(&Shared)) -> Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        let thread = thread.map_err(|cause| self.shared.dir.error("start a thread for", cause))?;
        self.held.get_mut().as_mut().expect("the log is open").threads.push(thread);
        Ok(())
    }

    fn close(&self) {
        let mut guard = self.held.lock();
        let Some(mut held) = guard.take() else { return };
        let shared = &self.shared;
        {
            let mut memory = shared.memory.lock();
            if memory.stop.is_none() {
                memory.seal();
                memory.stop = Some(Stop::Closed);
            }
        }
        shared.wake_writer.notify_one();
        shared.wake_recycler.notify_one();
        // The last handle may be dropped by a callback, on the writer's own thread.
        for other in held.threads.drain(..).filter(|t| t.thread().id() != thread::current().id()) {
            if other.join().is_err() {
                shared.fail(&Error::Stopped("one of its threads panicked".into()));
            }
        }
        shared.commit();
        shared.mark_idle();
        shared.sync_headers(true);
        let _no_cycle_is_running = shared.checkpoint.lock();
        *shared.writer.lock() = None;
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}
