//! The marker, the cold segment and the hot segments of a data directory.
//!
//! Tags and checksums are put right, but for a record whose version is not 1: that one is damage.
#![no_main]

use felix_fila_fuzz::directory::{Files, SAMPLE, join, recover, split};
use felix_fila_fuzz::seed;

const HEADER: usize = 64;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |data: &[u8]| {
    recover(&files(data));
});

fn names() -> impl Iterator<Item = &'static String> {
    let ending = |end| SAMPLE.keys().filter(move |name| name.ends_with(end));
    ending(".marker").chain(ending(".cold")).chain(ending(".log"))
}

fn inputs() -> [Vec<u8>; 2] {
    let mut parts: Vec<_> = names().map(|name| &SAMPLE[name][..]).collect();
    let whole = join(&parts);
    assert!(recover(&files(&whole)), "the format has changed");
    parts[0] = b"";
    [whole, join(&parts)]
}

fn files(input: &[u8]) -> Files {
    let mut files = SAMPLE.clone();
    let salt = u64::from_le_bytes(*SAMPLE["checkpoint.a"][28..].first_chunk().unwrap());
    for (name, mut bytes) in names().zip(split(input)) {
        if let Some(id) = name.strip_suffix(".log") {
            seal_records(&mut bytes, salt, id.parse::<u64>().unwrap() << 32);
        } else if name.ends_with(".marker")
            && let Some((checksum, content)) = bytes.split_first_chunk_mut()
        {
            *checksum = crc32fast::hash(content).to_le_bytes();
        }
        files.insert(name.clone(), bytes);
    }
    files
}

fn seal_records(segment: &mut [u8], salt: u64, start: u64) {
    let mut at = 0;
    while let Some((header, rest)) =
        segment.get_mut(at..).and_then(|rest| rest.split_first_chunk_mut::<HEADER>())
    {
        let len = u32::from_le_bytes(*header[52..].first_chunk().unwrap()) as usize;
        if header[8] == 1 {
            header[..8].copy_from_slice(&(salt ^ (start + at as u64)).to_le_bytes());
            let data = crc32fast::hash(rest.get(..len).unwrap_or_default());
            header[56..60].copy_from_slice(&data.to_le_bytes());
            let checksum = crc32fast::hash(&header[..60]);
            header[60..].copy_from_slice(&checksum.to_le_bytes());
        }
        at += HEADER + len.next_multiple_of(8);
    }
}
