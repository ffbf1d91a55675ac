//! A backup file, and the inside of one whose checksums are right.
#![no_main]

use felix_fila_fuzz::{recording::Recording, seed};

libfuzzer_sys::fuzz_target!(init: seed(inputs), |data: &[u8]| {
    fila_broker::fuzz::backup(data, tempfile::tempdir().unwrap().path());
});

fn inputs() -> [Vec<u8>; 2] {
    let file = Recording::make().backup;
    // After the magic and the version, each piece has its length and a checksum.
    let (mut pieces, mut inside) = (&file[12..], Vec::new());
    while let Some(len) = pieces.first_chunk() {
        let (piece, rest) = pieces[8..].split_at(u32::from_le_bytes(*len) as usize);
        inside.extend(piece);
        pieces = rest;
    }
    let dir = tempfile::tempdir().unwrap();
    fila_broker::fuzz::backup(&inside, dir.path());
    assert!(dir.path().join("fila.format").exists(), "the format has changed");
    [file, inside]
}
