//! A value made from files, and made again when they change.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::{Contents, Error};

/// How often the files are read. Comparing contents sees every way of replacing a file,
/// Kubernetes' swap of a symlinked directory included, on every file system.
pub const RELOAD_INTERVAL: Duration = Duration::from_millis(250);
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
    /// The error that was last logged, while it lasts.
    reported: Mutex<Option<String>>,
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
        let (source, reported) = (Mutex::new(source), Mutex::default());
        Ok(Arc::new(Self { paths, build: Box::new(build), value, source, reported }))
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

    /// As [`reload`](Self::reload), for files that are refused unless they are whole.
    pub fn reload_at_once(&self) -> Result<(), Error> {
        let (mut source, files) = (self.source.lock(), read(&self.paths)?);
        if files != *source {
            (*self.value.write(), *source) = (Arc::new((self.build)(&files)?), files);
        }
        Ok(())
    }

    /// Reloads for ever. A bad replacement is tried again, since a certificate that is not yet valid
    /// will be.
    pub async fn watch(self: &Arc<Self>, what: &str) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            _ = self.refresh(what).await;
        }
    }

    /// As [`reload`](Self::reload), on a thread that may block. It logs each change, and each error
    /// once, as of `what`.
    pub async fn refresh(self: &Arc<Self>, what: &str) -> Result<bool, Error> {
        let this = self.clone();
        let outcome = tokio::task::spawn_blocking(move || this.reload()).await.unwrap_or(Ok(false));
        if let Ok(true) = outcome {
            tracing::info!(file = %self.paths[0].display(), "reloaded the {what}");
        }
        let error = outcome.as_ref().err().map(ToString::to_string);
        let before = std::mem::replace(&mut *self.reported.lock(), error.clone());
        if let Some(error) = error.filter(|error| before.as_ref() != Some(error)) {
            tracing::error!(error, "keeping the old {what}");
        }
        outcome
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
