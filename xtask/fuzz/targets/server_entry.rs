//! The data of a log entry, and a message's contents.
#![no_main]

use felix_fila_fuzz::{recording::Recording, seed};
use fila_broker::fuzz;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |data: &[u8]| fuzz::entry(data));

fn inputs() -> Vec<Vec<u8>> {
    let mut entries = Recording::make().entries;
    // Inside an entry a checksum shields the contents, so they are seeds of their own.
    let contents: Vec<_> = entries.iter().flat_map(|entry| blobs(entry)).collect();
    assert!(!contents.is_empty(), "the format has changed");
    entries.extend(contents);
    entries
}

/// Every stretch of `entry` that follows its own checksum.
fn blobs(entry: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let spans = (0..entry.len()).flat_map(|at| (at + 5..=entry.len()).map(move |end| at..end));
    let content = |span| fila_log::blob::content(bytes::Bytes::copy_from_slice(&entry[span]));
    spans.filter_map(content).map(Vec::from)
}
