//! A Python virtual environment with pinned requirements, and running its programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;

pub(crate) struct Venv(PathBuf);

impl Venv {
    pub(crate) fn empty(dir: &Path) -> Result<Self> {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(dir))
            .context("this needs Python 3.11 or later, with venv")?;
        Ok(Self(dir.into()))
    }

    /// Makes one in `dir`, unless that has one with the same requirements.
    pub(crate) fn with(requirements: &Path, dir: &Path) -> Result<Self> {
        let (wanted, installed) = (fs::read(requirements)?, dir.join("requirements.txt"));
        if !fs::read(&installed).is_ok_and(|installed| installed == wanted) {
            run(Self::empty(dir)?.tool("pip install --quiet --requirement").arg(requirements))?;
            fs::write(installed, wanted)?;
        }
        Ok(Self(dir.into()))
    }

    pub(crate) fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// One of its programs and the arguments, with spaces between them.
    pub(crate) fn tool(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(self.bin().join(words.next().unwrap_or_default()));
        command.args(words).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }
}

/// Announces a command and runs it to success.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    note(format_args!("$ {shown}"));
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed");
    Ok(())
}
