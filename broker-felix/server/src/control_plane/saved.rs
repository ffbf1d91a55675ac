//! The last view, kept for a restart while the control plane is down.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use felix_fila_wire::control_plane;
use serde::{Deserialize, Serialize};

/// Keys are parsed one by one, so that one from a later version costs only itself.
pub(super) type View = control_plane::View<serde_json::Value>;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<V> {
    format: u32,
    view: V,
}

/// A JSON file. The time of its last change is when the view was last confirmed.
pub(super) struct Saved(PathBuf);

impl Saved {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("cluster/view.json"))
    }

    /// The view and when it was last confirmed. One that cannot be read is as good as none.
    pub(super) fn load(&self) -> Option<(View, SystemTime)> {
        let read = || {
            let stored: Stored<serde_json::Value> = serde_json::from_slice(&fs::read(&self.0)?)?;
            if stored.format != FORMAT {
                let why =
                    format!("it has format {}, and this version reads {FORMAT}", stored.format);
                return Err(io::Error::other(why));
            }
            Ok((serde_json::from_value(stored.view)?, fs::metadata(&self.0)?.modified()?))
        };
        let warn = |error: &io::Error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("the last view in {} is ignored: {error}", self.0.display());
            }
        };
        read().inspect_err(warn).ok()
    }

    /// Replaces the view. If that fails, the old one must not go on being confirmed, so it goes.
    pub(super) fn store(&self, view: &View) {
        let write = || {
            let draft = self.0.with_extension("tmp");
            let mut options = OpenOptions::new();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(&Stored { format: FORMAT, view })?)?;
            file.sync_all()?;
            fs::rename(draft, &self.0)
        };
        if let Err(error) = write() {
            tracing::warn!("cannot keep the view in {}: {error}", self.0.display());
            let _ = fs::remove_file(&self.0);
        }
    }

    /// Notes that the view is still current. If that fails, it only seems older after a restart.
    pub(super) fn confirm(&self, at: SystemTime) {
        let _ = File::open(&self.0).and_then(|file| file.set_modified(at));
    }
}
