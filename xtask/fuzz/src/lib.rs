//! What the targets share: seeding, and the data directories that they start from.

pub mod directory;
#[cfg(feature = "server")]
pub mod recording;

use std::path::PathBuf;

/// Writes valid inputs into the corpus that libFuzzer is about to read. They are made by the code of
/// the day, so they cannot go stale.
pub fn seed<I: IntoIterator<Item: AsRef<[u8]>>>(inputs: impl FnOnce() -> I) {
    // There is none when one input is being replayed.
    let corpus = std::env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir());
    let Some(corpus) = corpus else { return };
    for (number, input) in inputs().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), input).unwrap();
    }
}

/// Reads `json` as a `T`, and checks that what it gave can be written and read again.
pub fn json<T: serde::Serialize + serde::de::DeserializeOwned>(json: &[u8]) -> Option<T> {
    let value = serde_json::from_slice(json).ok()?;
    serde_json::from_slice::<T>(&serde_json::to_vec(&value).unwrap()).unwrap();
    Some(value)
}
