//! Round trips, fixed bytes and arbitrary input.

mod arbitrary;
mod power_loss;
mod topics;
mod vectors;

use std::io::{Read, Write};

use bytes::Bytes;
use fastrand::Rng;
use fila_core::{Batch, Body, Command, Image, Ledger, Submission};

use fila_replication::format::{
    checked::{CheckedReader, CheckedWriter},
    records::RecordWriter,
};

use crate::{
    format::{batch, content::Content, image},
    fuzz,
};

const AT: u64 = 6 << 32;

/// The contents that `body` names in an entry at [`AT`].
fn content_in(entry: &Bytes, body: Body) -> Content {
    let blob = entry.slice((body.at - AT) as usize..).slice(..body.len as usize);
    Content::decode(&fila_log::blob::content(blob).unwrap()).unwrap()
}

/// The image after some arbitrary batches.
fn some_image(rng: &mut Rng) -> Image {
    let mut ledger = Ledger::default();
    for _ in 0..rng.usize(..8) {
        let entry = batch::encode(1, fila_log::FORMAT, &arbitrary::batch(rng, ledger.image()));
        assert!(ledger.apply(batch::decode(&entry, rng.u64(..1 << 48)).unwrap().1));
    }
    ledger.image().clone()
}

fn image_bytes(image: &Image) -> Vec<u8> {
    let mut bytes = Vec::new();
    image::write(image, &mut bytes, &|body| body).unwrap();
    bytes
}

#[test]
fn a_batch_comes_back_as_it_was() {
    for seed in 0..500 {
        let sent = arbitrary::batch(&mut Rng::with_seed(seed), &Image::default());
        let entry = batch::encode(seed, fila_log::FORMAT, &sent);
        let (term, Batch { serial, time, commands }) = batch::decode(&entry, AT).unwrap();
        assert_eq!((term, serial, time), (seed, sent.serial, sent.time));
        assert_eq!(commands.len(), sent.commands.len());
        for pair in commands.into_iter().zip(sent.commands) {
            match pair {
                (Command::Enqueue(seq, Submission { key, weight, extra, seen, body }), sent) => {
                    let body = content_in(&entry, body);
                    let read = Submission { key, weight, extra, seen, body };
                    assert_eq!(Command::Enqueue(seq, read), sent, "seed {seed}");
                }
                (Command::End(seq, state, keep, result), sent) => {
                    let result = result.map(|body| Box::new(content_in(&entry, *body)));
                    assert_eq!(Command::End(seq, state, keep, result), sent, "seed {seed}");
                }
                (read, sent) => assert_eq!(format!("{read:?}"), format!("{sent:?}"), "seed {seed}"),
            }
        }
        let cut = |len| batch::decode(&entry.slice(..len), AT);
        assert!(seed > 20 || (0..entry.len()).all(|len| cut(len).is_err()), "seed {seed}");
    }
}

#[test]
fn an_image_comes_back_as_it_was_and_reading_stops_at_its_end() {
    for seed in 0..300 {
        let image = some_image(&mut Rng::with_seed(seed));
        let bytes = [image_bytes(&image), b"next".to_vec()].concat();
        let mut input = bytes.as_slice();
        assert_eq!(image::read(&mut input).unwrap(), image, "seed {seed}");
        assert_eq!(input, b"next");
    }
}

#[test]
fn an_entry_of_acks_holds_no_more_memory_than_the_cache_counts() {
    let acks = Batch { serial: 1, time: 1, commands: (1..1000).map(Command::Remove).collect() };
    let entry = batch::encode(1, fila_log::FORMAT, &acks).try_into_mut().unwrap();
    assert!(entry.capacity() <= entry.len() * 9 / 8);
}

#[test]
fn a_record_too_long_to_read_is_not_written() {
    let mut out = Vec::new();
    let mut records = RecordWriter::new(&mut out);
    records.put(1, |out| out.resize(16 << 20, 0)).unwrap();
    assert!(records.finish().unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn a_flipped_bit_costs_a_salvage_one_message_at_most_and_invents_none() {
    for seed in 0..20 {
        let sent = arbitrary::batch(&mut Rng::with_seed(seed), &Image::default());
        let entry = batch::encode(1, fila_log::FORMAT, &sent);
        let new = |command| match command {
            Command::Enqueue(seq, new) => Some((seq, new)),
            _ => None,
        };
        let all: Vec<_> =
            batch::decode(&entry, AT).unwrap().1.commands.into_iter().filter_map(new).collect();
        assert_eq!(batch::salvage(&entry, AT), all, "seed {seed}");
        for byte in 0..entry.len() {
            let mut damaged = entry.to_vec();
            damaged[byte] ^= 1 << ((byte as u64 + seed) % 8);
            let found = batch::salvage(&damaged.into(), AT);
            let is_real = |body| all.iter().any(|(_, real)| real.body == body);
            assert!(found.iter().all(|(_, new)| is_real(new.body)), "seed {seed}, byte {byte}");
            let unchanged = found.iter().filter(|one| all.contains(one)).count();
            assert!(unchanged + 1 >= all.len(), "seed {seed}, byte {byte}");
        }
    }
}

#[test]
fn checked_pieces_notice_any_change() {
    let read = |bytes: &[u8]| {
        let (mut reader, mut all) = (CheckedReader::new(bytes, 0), Vec::new());
        reader.read_to_end(&mut all).and_then(|_| reader.finish()).map(|()| all)
    };
    let mut bytes = Vec::new();
    let mut writer = CheckedWriter::new(&mut bytes);
    for piece in [b"one", b"two"] {
        writer.write_all(piece).and_then(|()| writer.flush()).unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(read(&bytes).unwrap(), b"onetwo");

    for bit in 0..bytes.len() * 8 {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(read(&flipped).is_err() && read(&bytes[..bit / 8]).is_err(), "bit {bit}");
    }
    let (one, two, end) = (&bytes[..11], &bytes[11..22], &bytes[22..]);
    let extended = vec![one, two, end, end];
    for wrong in [vec![two, one, end], vec![one, end], vec![one, one, two, end], extended] {
        assert!(read(&wrong.concat()).is_err());
    }
}

#[test]
fn no_entry_or_image_panics_its_reader() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let entry = batch::encode(1, fila_log::FORMAT, &arbitrary::batch(rng, &Image::default()));
        let image = image_bytes(&some_image(rng));
        for _ in 0..10 {
            fuzz::entry(&arbitrary::mutate(rng, &entry));
            fuzz::image(&arbitrary::mutate(rng, &image));
        }
    }
}

#[test]
fn no_backup_panics_a_restore() {
    let backup =
        std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../server/tests/fixtures/1/backup"))
            .unwrap();
    let mut inside = Vec::new();
    CheckedReader::new(&backup[12..], 12).read_to_end(&mut inside).unwrap();
    let mut outcomes = [0, 0];
    for seed in 0..100 {
        let dir = tempfile::tempdir().unwrap();
        fuzz::backup(&arbitrary::mutate(&mut Rng::with_seed(seed), &inside), dir.path());
        let restored = dir.path().join("fila.format").exists();
        assert!(restored || dir.path().read_dir().unwrap().count() == 0, "seed {seed}");
        outcomes[usize::from(restored)] += 1;
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 0, "the inputs reach too little: {outcomes:?}");
}
