//! The file that `auth_keys_file` names: JSON, with a format version and a list of keys.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use felix_fila_auth::Key;
use felix_fila_tls::{Contents, Error};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format: u32,
    keys: Vec<Key>,
}

/// An empty file is an error, not a list of no keys: it is what a failed write leaves.
pub(super) fn parse(file: &Contents) -> Result<Vec<Key>, Error> {
    let text = file.text()?;
    if text.trim().is_empty() {
        return Err(file.fault("is empty; `felix auth create` puts a key in it"));
    }
    let invalid = |error: serde_json::Error| {
        file.fault(format!("is not a valid key file: {}", unquoted(&error.to_string())))
    };
    let Versioned { format } = serde_json::from_str(text).map_err(invalid)?;
    if format != FORMAT {
        return Err(file.fault(format!("has format {format}, and this version reads {FORMAT}")));
    }
    let Stored { keys, .. } = serde_json::from_str(text).map_err(invalid)?;
    Key::check_all(&keys).map_err(|why| file.fault(format!("is not a valid key file: {why}")))?;
    Ok(keys)
}

/// Without the value that serde quotes, which may be a secret put in the wrong place.
fn unquoted(message: &str) -> String {
    match message.rsplit_once(", expected") {
        Some((found, wanted)) if !found.starts_with("unknown field") => format!("expected{wanted}"),
        _ => message.into(),
    }
}

/// The keys in the file at `path`.
pub fn read(path: &Path) -> Result<Vec<Key>, Error> {
    parse(&Contents::read(path)?)
}

/// Changes the keys in the file at `path`, making it if there is none. Edits take turns, and no
/// reader or crash finds one half done.
pub fn edit<T>(
    path: &Path,
    change: impl FnOnce(&mut Vec<Key>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let failed = |cause| Error::Io { path: path.into(), cause };
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let directory = File::open(target.parent().unwrap_or(&target)).map_err(failed)?;
    directory.lock().map_err(failed)?;
    let is_new = match fs::metadata(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        found => found.map_err(failed)?.len() == 0,
    };
    let mut keys = if is_new { Vec::new() } else { read(path)? };
    let outcome = change(&mut keys)?;
    Key::check_all(&keys)?;
    let text = serde_json::to_string_pretty(&Stored { format: FORMAT, keys })? + "\n";
    replace(&target, &text).and_then(|()| directory.sync_all()).map_err(failed)?;
    Ok(outcome)
}

/// Keeps the owner and the mode, so that the broker can still read what root has edited.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let _ = fs::remove_file(&draft);
    let mut file = File::create_new(&draft)?;
    if let Ok(old) = fs::metadata(path) {
        fchown(&file, Some(old.uid()), Some(old.gid()))?;
        file.set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// Logs how the keys have changed.
pub(super) fn audit(before: &[Key], after: &[Key]) {
    let log = |operation: &str, key: &Key| {
        let grants: Vec<_> = key.grants.iter().map(ToString::to_string).collect();
        let (subject, name) = (key.id.as_str(), key.name.as_str());
        tracing::info!(target: "audit", operation, subject, name, ?grants, "changed");
    };
    let mut gone: HashMap<_, _> = before.iter().map(|key| (&key.id, key)).collect();
    for key in after {
        match gone.remove(&key.id) {
            None => log("create_key", key),
            Some(old) if old != key => log("change_key", key),
            Some(_) => {}
        }
    }
    gone.into_values().for_each(|key| log("revoke_key", key));
}
