//! `fila backup`, `fila restore` and `fila repair`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use felix_fila_cli::{note, print};
use felix_fila_config::Env;
use fila_server::{Config, Repaired, Totals};

use super::{Connection, show};

const BACKUP_EXAMPLES: &str = "\
Examples:
  fila backup fila.bak                 # replaces an earlier fila.bak, once the new one is whole
  fila backup - | gzip > fila.bak.gz   # deletes an earlier fila.bak.gz, even if this fails";

#[derive(Debug, clap::Args)]
#[command(after_help = BACKUP_EXAMPLES)]
pub(super) struct Backup {
    /// Where to put it, or - for stdout. A file is replaced only by a complete backup
    file: PathBuf,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  fila restore fila.bak --data-dir /var/lib/fila\n  zcat fila.bak.gz | fila restore -"
)]
pub(super) struct Restore {
    /// The backup, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    place: Place,
}

/// The data directory of a broker that is not running.
#[derive(Debug, clap::Args)]
#[command(about = None)]
pub(super) struct Place {
    /// The data directory, if not the one that `fila serve` would use
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Read storage.data_dir from this configuration file
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    config: Option<PathBuf>,
}

impl Backup {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        if self.file == Path::new("-") {
            return download(connection, &mut io::stdout()).await.map(drop);
        }
        let context = || format!("cannot write {}", self.file.display());
        // A pipe or a device must be written to, not replaced.
        if fs::metadata(&self.file).is_ok_and(|found| !found.is_file()) {
            let mut out = File::options().write(true).open(&self.file).with_context(context)?;
            return download(connection, &mut out).await.map(drop);
        }
        let dir = self.file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let mut draft =
            tempfile::NamedTempFile::with_prefix_in(".fila-backup-", dir).with_context(context)?;
        let bytes = download(connection, &mut draft).await?;
        draft.as_file().sync_all().with_context(context)?;
        draft.persist(&self.file).map_err(|failed| failed.error).with_context(context)?;
        File::open(dir)?.sync_all().with_context(context)?;
        note(format_args!("wrote {bytes} bytes to {}", self.file.display()));
        Ok(())
    }
}

async fn download(connection: &Connection, out: &mut impl Write) -> Result<u64> {
    let mut backup = connection.admin().await?.backup().await?;
    show::with_progress("backing up", async {
        let mut bytes = 0;
        while let Some(chunk) = backup.chunk().await? {
            out.write_all(&chunk).context("cannot write the backup")?;
            bytes += chunk.len() as u64;
        }
        out.flush().map(|()| bytes).context("cannot write the backup")
    })
    .await
}

impl Restore {
    pub(super) async fn run(self) -> Result<()> {
        let (dir, file) = (self.place.dir()?, self.file.clone());
        let restore = move || match file == Path::new("-") {
            true => fila_server::restore(io::stdin().lock(), &dir),
            false => fila_server::restore(fs::File::open(&file)?, &dir),
        };
        let totals = show::with_progress("restoring", tokio::task::spawn_blocking(restore)).await?;
        let totals = totals.with_context(|| format!("cannot restore {}", self.file.display()))?;
        Ok(print(format!("restored {}\n", holding(totals)))?)
    }
}

impl Place {
    pub(super) async fn rebuild(
        self,
        doing: &str,
        rebuild: fn(&Path) -> Result<Repaired>,
    ) -> Result<()> {
        let dir = self.dir()?;
        let repair = tokio::task::spawn_blocking(move || rebuild(&dir));
        Ok(print(match show::with_progress(doing, repair).await?? {
            Repaired::Nothing => "found nothing lost, and changed nothing\n".to_owned(),
            Repaired::Resumed => "finished the restore or repair that was interrupted\n".to_owned(),
            Repaired::LeftToPeers { findings } => format!(
                "{}\nchanged nothing: this is a member of a cluster, and fetches what is damaged from \
                 the other nodes once it is started; if they are gone for good, run `fila cluster recover`\n",
                findings.join("\n")
            ),
            Repaired::Rebuilt { saved, findings, originals } => {
                let (findings, originals) = (findings.join("\n"), originals.display());
                format!("{findings}\nsaved {}; the old files are in {originals}\n", holding(saved))
            }
        })?)
    }

    fn dir(&self) -> Result<PathBuf> {
        match &self.data_dir {
            Some(dir) => Ok(dir.clone()),
            None => {
                Ok(Config::load(self.config.as_deref(), &Env::process())?.config.storage.data_dir)
            }
        }
    }
}

fn holding(totals: Totals) -> String {
    let Totals { queues, messages, topics, records, .. } = totals;
    let queues = format!("{} with {}", show::counted(queues, "queue"), show::messages(messages));
    if topics == 0 {
        return queues;
    }
    let (topics, records) = (show::counted(topics, "topic"), show::counted(records, "record"));
    format!("{queues}, and {topics} with {records}")
}
