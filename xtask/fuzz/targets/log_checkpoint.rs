//! The checkpoint and the format file of a data directory.
//!
//! An input is a checkpoint's header and stream, which are put into checksummed blocks, then the
//! format file, then another such checkpoint for the second copy.
#![no_main]

use felix_fila_fuzz::directory::{Files, SAMPLE, join, recover, split};
use felix_fila_fuzz::seed;

const BLOCK: usize = 4096;
const PAYLOAD: usize = BLOCK - 4;
const HEADER: usize = 52;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |data: &[u8]| {
    recover(&files(data));
});

fn inputs() -> [Vec<u8>; 3] {
    let file = &SAMPLE["checkpoint.a"];
    let len = u64::from_le_bytes(*file[HEADER - 8..].first_chunk().unwrap()) as usize;
    let bare = [&file[..HEADER], &file[BLOCK..][..len]].concat();
    assert!(recover(&files(&bare)), "the format has changed");
    [join(&[&bare, &SAMPLE["fila.format"], &bare]), join(&[&bare, b""]), bare]
}

fn files(input: &[u8]) -> Files {
    let mut parts = split(input);
    let (a, format, b) = (seal(&parts.next().unwrap()), parts.next(), parts.next());
    let mut files = SAMPLE.clone();
    files.insert("checkpoint.b".into(), b.map_or_else(|| a.clone(), |b| seal(&b)));
    files.insert("checkpoint.a".into(), a);
    files.extend(format.map(|text| ("fila.format".into(), text)));
    files
}

fn seal(bare: &[u8]) -> Vec<u8> {
    let Some((header, stream)) = bare.split_at_checked(HEADER) else { return bare.into() };
    let payloads = [header].into_iter().chain(stream.chunks(PAYLOAD));
    let blocks = (0u64..).zip(payloads).map(|(number, payload)| {
        let mut block = payload.to_vec();
        block.resize(PAYLOAD, 0);
        let sequence = if number == 0 { &[0; 8] } else { &header[12..20] };
        let checksum = crc32fast::hash(&[sequence, &number.to_le_bytes(), &block].concat());
        block.extend(checksum.to_le_bytes());
        block
    });
    blocks.collect::<Vec<_>>().concat()
}
