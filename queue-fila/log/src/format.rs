//! The format file, which says what the directory is and which one.

use crate::directory::{Directory, Name};
use crate::disk::{Barrier, Mode};
use crate::{Error, FORMAT, Result};

/// The layout of records, cold segments and the marker, which each of them names.
pub(crate) const VERSION: u32 = 1;

/// Drawn when a directory is made, and repeated in its checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) incarnation: u64,
    /// Goes into each record's tag. It never leaves the node, so no payload can imitate a record.
    pub(crate) salt: u64,
}

impl Identity {
    pub(crate) fn draw(dir: &Directory) -> Result<Self> {
        let random = || dir.0.random().map_err(|cause| dir.error("draw an id for", cause));
        Ok(Self { incarnation: random()?, salt: random()? })
    }

    /// The whole file. The version is there twice, so that damage does not pass for an upgrade.
    fn text(self, format: u32) -> String {
        let Self { incarnation, salt } = self;
        let version = format!("fila format {format}\n");
        let body = format!("{version}{version}incarnation {incarnation:016x}\nsalt {salt:016x}\n");
        format!("{body}crc32 {:08x}\n", crc32fast::hash(body.as_bytes()))
    }

    /// Gives the directory's format too, or `None` if the file is damaged.
    pub(crate) fn read(dir: &Directory) -> Result<Option<(Self, u32)>> {
        let bytes = dir.open(Name::Format, Mode::Read)?.read(0, 4096)?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |line: usize, key: &str| text.lines().nth(line)?.strip_prefix(key);
        let version = |line| field(line, "fila format ")?.parse::<u32>().ok();
        if let Some(version) = version(0).filter(|&v| v > FORMAT && Some(v) == version(1)) {
            return Err(Error::Newer { dir: dir.path(), version });
        }
        let hex = |line, key| u64::from_str_radix(field(line, key)?, 16).ok();
        let found = hex(2, "incarnation ").zip(hex(3, "salt "));
        let found = found.map(|(incarnation, salt)| Self { incarnation, salt });
        Ok(found.zip(version(0)).filter(|(identity, format)| identity.text(*format) == text))
    }

    pub(crate) fn write(self, dir: &Directory) -> Result<()> {
        let file = dir.create(Name::Format)?;
        file.write(0, self.text(FORMAT).as_bytes())?;
        file.sync(Barrier::Rebuilt)
    }
}
