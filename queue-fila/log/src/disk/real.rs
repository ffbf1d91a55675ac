//! The seam on a real filesystem.

use std::fs::{self, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Barrier, Disk, File, Listed, Mode, Space};

/// The most parts that one `pwritev` takes.
const IOV_MAX: usize = 1024;

pub(crate) struct RealDisk {
    path: PathBuf,
    dir: fs::File,
}

impl RealDisk {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let dir = fs::File::open(path)?;
        if !dir.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self { path: path.to_owned(), dir })
    }

    /// Opens the directory, first making it and its parents, durably, if they are missing.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let missing = absolute.ancestors().take_while(|dir| !dir.exists()).count();
        if missing > 0 {
            fs::DirBuilder::new().recursive(true).mode(0o750).create(&absolute)?;
        }
        for parent in absolute.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        Self::open(path)
    }
}

impl Disk for RealDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.dir.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn unlock(&self) -> io::Result<()> {
        self.dir.unlock()
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let describe = |item: io::Result<fs::DirEntry>| {
            let item = item?;
            let metadata = fs::metadata(item.path()).or_else(|_| item.metadata())?;
            let name = item.file_name().to_string_lossy().into_owned();
            Ok(Listed { name, len: metadata.len(), allocated: metadata.blocks() * 512 })
        };
        fs::read_dir(&self.path)?.map(describe).collect()
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>> {
        let write = mode == Mode::Write;
        let mut options = fs::File::options();
        options.read(true).write(write).create(write).mode(0o640);
        Ok(Box::new(RealFile(options.open(self.path.join(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self, _: Barrier) -> io::Result<()> {
        self.dir.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stat = rustix::fs::fstatvfs(&self.dir)?;
        // Some filesystems, such as ramfs, have no size to report.
        if stat.f_blocks == 0 {
            return Ok(Space { free: u64::MAX / 4, total: u64::MAX / 4 });
        }
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize).min(u64::MAX / 4);
        Ok(Space { free: bytes(stat.f_bavail), total: bytes(stat.f_blocks) })
    }

    fn random(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }
}

struct RealFile(fs::File);

impl File for RealFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buf.len() {
            match self.0.read_at(&mut buf[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], mut offset: u64) -> io::Result<()> {
        for parts in parts.chunks(IOV_MAX) {
            let mut written =
                rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, parts, offset))?;
            // A short write is rare enough to finish part by part.
            for part in parts {
                let done = written.min(part.len());
                self.0.write_all_at(&part[done..], offset + done as u64)?;
                written -= done;
                offset += part.len() as u64;
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self, _: Barrier) -> io::Result<()> {
        self.0.sync_data()
    }
}
