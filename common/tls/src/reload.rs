//! A value made from files, and made again when they change.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::{Contents, Error};

/// How often the files are read. Comparing contents sees every way of replacing a file,
/// Kubernetes' swap of a symlinked directory included, on every file system.
const INTERVAL: Duration = Duration::from_millis(250);
/// How long a change must stand, so that a file is not taken while it is being written.
const SETTLE: Duration = Duration::from_millis(50);

type Build<T> = dyn Fn(&[Contents]) -> Result<T, Error> + Send + Sync;

/// The last good value that some files gave.
pub struct Reloaded<T> {
    paths: Vec<PathBuf>,
    build: Box<Build<T>>,
    value: RwLock<Arc<T>>,
    /// What `value` was made from.
    source: Mutex<Vec<Contents>>,
}

impl<T: Send + Sync + 'static> Reloaded<T> {
    /// Reads `paths` and gives them, in that order, to `build`.
    pub fn load(
        paths: &[&Path],
        build: impl Fn(&[Contents]) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let source = read(&paths)?;
        let value = RwLock::new(Arc::new(build(&source)?));
        Ok(Arc::new(Self { paths, build: Box::new(build), value, source: Mutex::new(source) }))
    }

    /// The value.
    pub fn get(&self) -> Arc<T> {
        self.value.read().clone()
    }

    /// Takes the files if they have changed, and tells whether it did. After an error the value
    /// is as it was. This blocks.
    pub fn reload(&self) -> Result<bool, Error> {
        let mut source = self.source.lock();
        let first = read(&self.paths);
        if first.as_ref().is_ok_and(|first| *first == *source) {
            return Ok(false);
        }
        std::thread::sleep(SETTLE);
        let second = read(&self.paths)?;
        if !first.is_ok_and(|first| first == second) {
            return Ok(false);
        }
        let value = Arc::new((self.build)(&second)?);
        (*self.value.write(), *source) = (value, second);
        Ok(true)
    }

    /// Reloads for ever, and gives each new value to `changed`. A bad replacement is logged once
    /// and tried again, since a certificate that is not yet valid will be.
    pub async fn watch(self: &Arc<Self>, what: &str, mut changed: impl FnMut(&T)) {
        let (file, mut reported) = (self.paths[0].display(), None);
        loop {
            tokio::time::sleep(INTERVAL).await;
            let this = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || this.reload()).await else {
                continue;
            };
            if let Ok(true) = outcome {
                changed(&self.get());
                tracing::info!(%file, "reloaded the {what}");
            }
            let error = outcome.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != reported) {
                tracing::error!(error, "keeping the old {what}");
            }
            reported = error;
        }
    }
}

impl<T> fmt::Debug for Reloaded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloaded").field(&self.paths).finish()
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<Contents>, Error> {
    paths.iter().map(|path| Contents::read(path)).collect()
}
