//! The store's form in sled, and the syncs that sled leaves out.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{Error, Snapshot};

/// Keys and values are their UTF-8 bytes.
const FORMAT: u32 = 1;
/// Holds the format as a big-endian `u32`. No user's key has a control character.
const FORMAT_KEY: &[u8] = b"\0format";
/// Reads never reach sled after the first load.
const CACHE_BYTES: u64 = 1024 * 1024;
/// How long a store that was just dropped may take to let go of its files.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Disk {
    db: sled::Db,
    dir: PathBuf,
}

impl Disk {
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let failed = |cause| Error::Open { dir: dir.into(), cause };
        let dir = &std::path::absolute(dir).map_err(failed)?;
        fs::create_dir_all(dir).map_err(failed)?;
        if !becomes_free(&dir.join("db")).map_err(failed)? {
            return Err(Error::InUse(dir.into()));
        }
        let config = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open().map_err(|error| failed(error.into()))?;
        dir.parent().map_or(Ok(()), sync).map_err(failed)?;
        Ok(Self { db, dir: dir.into() })
    }

    pub(crate) fn load(&self) -> Result<Snapshot, Error> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its contents are damaged");
        match self.db.get(FORMAT_KEY)?.map(|bytes| (*bytes).try_into().map(u32::from_be_bytes)) {
            Some(Ok(FORMAT)) => {}
            Some(Ok(newer)) if newer > FORMAT => return Err(Error::NewerFormat(newer)),
            None if self.db.is_empty() => {
                self.db.insert(FORMAT_KEY, &FORMAT.to_be_bytes())?;
                self.make_durable()?;
            }
            _ => return Err(damaged().into()),
        }
        let mut contents = Snapshot::default();
        for entry in self.db.iter() {
            let (key, value) = entry?;
            if key != FORMAT_KEY {
                let text = |bytes| str::from_utf8(bytes).map_err(|_| damaged());
                contents.insert(text(&key)?, text(&value)?);
            }
        }
        Ok(contents)
    }

    /// Applies all of `changes` or none. `None` removes a key.
    pub(crate) fn write<'a>(
        &self,
        changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<(), Error> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.db.apply_batch(batch)?;
        self.make_durable()
    }

    /// On Linux, sled's flush stops short of stable storage. And it never syncs `blobs/`, where any
    /// page over about 128 KiB goes, even one made of small values.
    fn make_durable(&self) -> Result<(), Error> {
        let Self { db, dir } = self;
        db.flush()?;
        for dir in [&dir.join("blobs"), dir] {
            for entry in fs::read_dir(dir)? {
                sync(&entry?.path())?;
            }
        }
        Ok(sync(dir)?)
    }
}

/// Syncs a file or directory, unless sled has removed it meanwhile.
fn sync(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_data(),
    }
}

/// Tries the lock that sled takes, since sled reports a held one only as text.
fn becomes_free(db: &Path) -> io::Result<bool> {
    let file = match File::open(db) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        file => file?,
    };
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return file.unlock().map(|()| true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() > RELEASE_TIMEOUT => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
