//! A node's disk and wall clock. The disk is a tmpfs, and `xtask-chaos-preload` does the rest.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::process::Command;

use crate::network::run;

const PRELOAD: &str = "libxtask_chaos_preload.so";
const DISK_BYTES: u64 = 1 << 30;

pub(crate) struct Machine {
    mount: PathBuf,
    offsets: PathBuf,
    is_full: bool,
}

impl Machine {
    pub(crate) async fn new(name: &str) -> Result<Self> {
        let machine =
            Self { mount: name.into(), offsets: format!("{name}.offsets").into(), is_full: false };
        fs::write(&machine.offsets, [0; 16])?;
        fs::create_dir(name)?;
        let size = format!("size={DISK_BYTES}");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "disk", name])).await?;
        Ok(machine)
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.mount.join("data")
    }

    /// The variables of a node that runs on it.
    pub(crate) fn variables(&self) -> Result<[(&'static str, String); 3]> {
        let preload = std::env::current_exe()?.with_file_name(PRELOAD);
        let text = |path: &Path| path.display().to_string();
        Ok([
            ("FILA_DATA_DIR", text(&self.data_dir())),
            ("LD_PRELOAD", text(&preload)),
            ("CHAOS_OFFSETS", text(&self.offsets)),
        ])
    }

    pub(crate) fn slow_syncs(&self, by: Duration) -> Result<()> {
        self.set_offset(0, by.as_millis() as i64)
    }

    pub(crate) fn step_clock(&self, seconds: i64) -> Result<()> {
        self.set_offset(1, seconds)
    }

    /// Leaves only so many bytes free.
    pub(crate) async fn fill(&mut self, free: u64) -> Result<()> {
        let space = rustix::fs::statvfs(&self.mount)?;
        self.is_full = true;
        self.resize((space.f_blocks - space.f_bfree) * space.f_frsize + free).await
    }

    /// Ends its faults, other than damage.
    pub(crate) async fn heal(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_full) {
            self.resize(DISK_BYTES).await?;
        }
        self.slow_syncs(Duration::ZERO).and(self.step_clock(0))
    }

    /// Flips one bit of what a stopped node has written, and says which.
    pub(crate) fn flip_bit(&self, rng: &mut Rng) -> Result<String> {
        let (path, mut bytes, last) = rng.choice(self.written()?).context("it has no files")?;
        let (at, bit) = (rng.usize(..=last), rng.u8(..8));
        bytes[at] ^= 1 << bit;
        fs::write(&path, bytes)?;
        Ok(format!("bit {bit} of byte {at} of {}", path.display()))
    }

    /// Zeroes the end of a stopped node's log, and says from where.
    pub(crate) fn zero_tail(&self, rng: &mut Rng) -> Result<String> {
        let is_segment = |path: &Path| path.extension().is_some_and(|it| it == "log");
        let last = self.written()?.into_iter().rfind(|(path, ..)| is_segment(path));
        let (path, mut bytes, last) = last.context("it has no segment")?;
        let from = rng.usize(..=last);
        bytes[from..].fill(0);
        fs::write(&path, bytes)?;
        Ok(format!("zeros from byte {from} of {}", path.display()))
    }

    /// The files that are not all zeros, in order, each with its bytes and the last that is not.
    fn written(&self) -> Result<Vec<(PathBuf, Vec<u8>, usize)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.data_dir())? {
            let path = entry?.path();
            let bytes = if path.is_file() { fs::read(&path)? } else { Vec::new() };
            let last = bytes.iter().rposition(|byte| *byte != 0);
            files.extend(last.map(|last| (path, bytes, last)));
        }
        files.sort();
        Ok(files)
    }

    fn set_offset(&self, place: u64, value: i64) -> Result<()> {
        let file = File::options().write(true).open(&self.offsets)?;
        Ok(file.write_all_at(&value.to_le_bytes(), 8 * place)?)
    }

    async fn resize(&self, bytes: u64) -> Result<()> {
        let options = format!("remount,size={bytes}");
        run(Command::new("mount").args(["-o", &options]).arg(&self.mount)).await
    }
}
