//! Building a data directory inside its future place, and moving it in when it is whole.
//!
//! The new files are made in `rebuilding/`. Once synced, that becomes `rebuilt/`, and any old files
//! move aside. Then it becomes `installing/`, and its files move up. A server refuses to start while
//! any of the three exists, and a repair finishes the last two.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use fila_core::Ledger;
use fila_log::{BlobWriter, GroupId, Image, Log, Move, Options, State, disk};
use fila_replication::{META_GROUP, Machine, Replica, format::entry};

use crate::{
    clock::system_time,
    format,
    queue::QueueMachine,
    registry::{Change, Registry},
    topic::TopicMachine,
};

const REBUILDING: &str = "rebuilding";
const REBUILT: &str = "rebuilt";
const INSTALLING: &str = "installing";
/// What the directories that keep a repair's originals are called, before their number.
const ORIGINALS: &str = "originals-";

/// The message numbers and queue numbers that a new directory skips. The old one may have given
/// them out after the backup, or in what was lost, and an id must not come to mean another message.
const SKIPPED_MESSAGES: u64 = 1_000_000_000_000;
const SKIPPED_QUEUES: u64 = 1_000_000;
/// It also skips this many messages, and one queue, for each millisecond since the last write. An
/// earlier restore of the same backup may have given those out.
const MESSAGES_PER_MILLI: u64 = 1000;

/// What a new data directory holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Its queues.
    pub queues: u64,
    /// Their messages, dead letters included.
    pub messages: u64,
    /// Its topics.
    pub topics: u64,
    /// Their records.
    pub records: u64,
}

/// A data directory in the making. Dropping it leaves nothing behind.
pub(super) struct Staging {
    pub(super) registry: Replica<Registry>,
    pub(super) queues: BTreeMap<GroupId, Replica<QueueMachine>>,
    pub(super) topics: BTreeMap<GroupId, Replica<TopicMachine>>,
    pub(super) blobs: BlobWriter,
    log: Log,
    scratch: Scratch,
}

struct Scratch {
    dir: PathBuf,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(self.dir.join(REBUILDING));
    }
}

impl Staging {
    /// Starts on a directory that has never been used, and locks it.
    pub(super) fn in_empty(dir: &Path) -> anyhow::Result<(Self, File)> {
        disk::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let lock = lock(dir)?;
        if let Some(name) = names(dir)?.into_iter().find(|name| name != REBUILDING) {
            bail!(
                "{} is not empty (it has {name:?}); restore into an empty directory",
                dir.display()
            );
        }
        Ok((Self::begin(dir)?, lock))
    }

    /// Starts in `dir`, which the caller has locked.
    pub(super) fn begin(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(REBUILDING);
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        let (log, _) = Log::open(&path, Options::default())?;
        let scratch = Scratch { dir: dir.to_owned() };
        let registry = Replica::new(Registry::default());
        Ok(Self {
            registry,
            queues: BTreeMap::new(),
            topics: BTreeMap::new(),
            blobs: log.import(),
            log,
            scratch,
        })
    }

    /// Writes the checkpoint, and moves the new files in. The old ones go to `originals`.
    pub(super) fn install(self, originals: Option<&Path>) -> anyhow::Result<Totals> {
        let Self { mut registry, mut queues, mut topics, blobs, log, scratch } = self;
        let _imported = blobs.finish()?;
        for change in [Change::Members(Default::default()), Change::Backups(Default::default())] {
            registry.machine.apply(0, &entry::encode(format::CHANGE, &change), 0)?;
        }
        for queue in registry.machine.definitions().values().filter(|it| it.topic.is_none()) {
            queues.entry(queue.number).or_insert_with(|| Replica::new(QueueMachine::default()));
        }
        super::topics::begin_anew(&mut registry.machine, &mut topics, &queues)?;
        let messages = queues.values().flat_map(|queue| &queue.machine.ledger.image().messages);
        let totals = Totals {
            queues: queues.len() as u64,
            topics: topics.len() as u64,
            records: topics.values().map(|it| it.machine.ledger.image().blocks.records()).sum(),
            messages: messages.map(|side| side.len()).sum(),
        };
        let times = queues.values().map(|queue| queue.machine.ledger.image().time);
        let age = system_time().saturating_sub(times.max().unwrap_or(0));
        for ledger in queues.values_mut().map(|queue| &mut queue.machine.ledger) {
            let mut image = ledger.image().clone();
            image.last_seq += SKIPPED_MESSAGES + age * MESSAGES_PER_MILLI;
            *ledger = Ledger::restore(image);
        }
        let numbered = Change::Numbered(registry.machine.next_number() - 1 + SKIPPED_QUEUES + age);
        registry.machine.apply(0, &entry::encode(format::CHANGE, &numbered), 0)?;
        // The directory is a new cluster of one, whatever the groups were part of before.
        let member = log.incarnation();
        let queues = queues.iter_mut().map(|(id, queue)| (*id, queue.capture_as_new(member)));
        let topics = topics.iter_mut().map(|(id, topic)| (*id, topic.capture_as_new(member)));
        let groups = queues.chain(topics).chain([(META_GROUP, registry.capture_as_new(member))]);
        let groups =
            groups.map(|(id, image)| (log.group(id).id(), Box::new(image) as Box<dyn Image>));
        log.checkpoint(&mut Still(groups.collect()))?;
        log.close()?;

        let dir = &scratch.dir;
        if let Some(originals) = originals {
            fs::create_dir(originals)?;
            sync(dir)?;
        }
        rename(dir, REBUILDING, REBUILT)?;
        finish_install(dir)?;
        Ok(totals)
    }
}

/// Groups that do not change while the checkpoint is written, and are not used after it.
struct Still(Vec<(GroupId, Box<dyn Image>)>);

impl State for Still {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        std::mem::take(&mut self.0)
    }

    fn relocate(&mut self, _: GroupId, _: &[Move]) {}
}

/// Refuses a directory that a restore or repair has left half done.
pub fn check_settled(dir: &Path) -> anyhow::Result<()> {
    let has = |name| dir.join(name).exists();
    let dir = dir.display();
    ensure!(
        !has(REBUILT) && !has(INSTALLING),
        "a restore or repair of {dir} was interrupted; finish it with `fila repair`"
    );
    ensure!(
        !has(REBUILDING),
        "a restore or repair of {dir} is under way or was interrupted; if so, run it again"
    );
    Ok(())
}

/// Takes the lock that a server would hold, until the file is dropped.
pub(super) fn lock(dir: &Path) -> anyhow::Result<File> {
    let file = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(fila_log::Error::Locked { dir: dir.into() }.into()),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Completes the moves of an install, under the lock, and says whether any were left.
pub(super) fn finish_install(dir: &Path) -> anyhow::Result<bool> {
    if dir.join(REBUILT).exists() {
        let old =
            names(dir)?.into_iter().filter(|name| name != REBUILT && !name.starts_with(ORIGINALS));
        move_all(old, dir, &originals(dir, 0)?)?;
        rename(dir, REBUILT, INSTALLING)?;
    }
    let installing = dir.join(INSTALLING);
    if !installing.exists() {
        return Ok(false);
    }
    move_all(names(&installing)?, &installing, dir)?;
    fs::remove_dir(installing)?;
    sync(dir).map(|()| true).map_err(Into::into)
}

/// Empties `dir` into a new directory of originals, and gives that.
pub fn set_aside(dir: &Path) -> io::Result<PathBuf> {
    let (old, originals) = (names(dir)?, originals(dir, 1)?);
    fs::create_dir(&originals)?;
    move_all(old.into_iter().filter(|name| !name.starts_with(ORIGINALS)), dir, &originals)
        .map(|()| originals)
}

/// Whether `dir` has ever had its files set aside.
pub fn has_originals(dir: &Path) -> bool {
    originals(dir, 0).is_ok_and(|latest| latest.exists())
}

/// The latest directory of originals, or with `ahead` 1 the next.
pub(super) fn originals(dir: &Path, ahead: u32) -> io::Result<PathBuf> {
    let numbers = names(dir)?
        .into_iter()
        .filter_map(|name| name.strip_prefix(ORIGINALS)?.parse::<u32>().ok());
    Ok(dir.join(format!("{ORIGINALS}{}", numbers.max().unwrap_or(0) + ahead)))
}

fn names(dir: &Path) -> io::Result<Vec<String>> {
    let names =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.filter(|name| !matches!(name, Ok(name) if name == "lost+found")).collect()
}

fn move_all(names: impl IntoIterator<Item = String>, from: &Path, to: &Path) -> io::Result<()> {
    let mut moved = false;
    for name in names {
        fs::rename(from.join(&name), to.join(&name))?;
        moved = true;
    }
    if moved { sync(to).and_then(|()| sync(from)) } else { Ok(()) }
}

fn rename(dir: &Path, from: &str, to: &str) -> io::Result<()> {
    fs::rename(dir.join(from), dir.join(to)).and_then(|()| sync(dir))
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}
