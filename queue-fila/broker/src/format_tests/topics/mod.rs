//! A topic's entries and its part of a checkpoint: round trips and arbitrary input.

mod arbitrary;
mod vectors;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use fila_core::Body;
use fila_topic::{Batch, Command, Content, Image, Ledger};

use super::{AT, arbitrary::mutate};
use crate::{
    format::{batch, find_blobs, image, topic},
    fuzz,
};

/// The image after some arbitrary batches.
fn some_image(rng: &mut Rng) -> Image {
    let mut ledger = Ledger::default();
    for _ in 0..rng.usize(..8) {
        let entry = topic::encode(1, &arbitrary::batch(rng, ledger.image()));
        assert!(ledger.apply(topic::decode(&entry, rng.u64(..1 << 48)).unwrap().1));
    }
    ledger.image().clone()
}

fn image_bytes(image: &Image) -> Vec<u8> {
    let mut bytes = Vec::new();
    topic::write(image, &mut bytes, &|body| body).unwrap();
    bytes
}

#[test]
fn a_batch_comes_back_as_it_was() {
    for seed in 0..500 {
        let sent = arbitrary::batch(&mut Rng::with_seed(seed), &Image::default());
        let entry = topic::encode(seed, &sent);
        let (term, Batch { serial, time, expiry, commands }) = topic::decode(&entry, AT).unwrap();
        assert_eq!((term, serial, time, expiry), (seed, sent.serial, sent.time, sent.expiry));
        assert_eq!(commands.len(), sent.commands.len());
        let mut blobs = find_blobs(&entry).into_iter();
        let mut check_blob = |body: Body, content: Content| {
            let (place, mut expected) = (blobs.next().unwrap(), BytesMut::new());
            assert_eq!(body, Body { at: AT + place.start as u64, len: place.len() as u32 });
            content.put(&mut expected);
            assert_eq!(fila_log::blob::content(entry.slice(place)), Some(expected.freeze()));
        };
        for pair in commands.into_iter().zip(sent.commands) {
            match pair {
                (
                    Command::Append { first, count, bytes, body },
                    Command::Append { first: a, count: b, bytes: c, body: content },
                ) if (first, count, bytes) == (a, b, c) => check_blob(body, content),
                (
                    Command::Merge { first, count, body },
                    Command::Merge { first: a, count: b, body: content },
                ) if (first, count) == (a, b) => check_blob(body, content),
                (read, sent) => assert_eq!(format!("{read:?}"), format!("{sent:?}"), "seed {seed}"),
            }
        }
        assert_eq!(blobs.next(), None, "seed {seed}");
        let cut = |len| topic::decode(&entry.slice(..len), AT);
        assert!(seed > 20 || (0..entry.len()).all(|len| cut(len).is_err()), "seed {seed}");
    }
}

#[test]
fn an_image_comes_back_as_it_was_and_reading_stops_at_its_end() {
    let mut has_merged = false;
    for seed in 0..300 {
        let image = some_image(&mut Rng::with_seed(seed));
        has_merged |= image.blocks.from(0).any(|block| block.is_merged);
        let bytes = [image_bytes(&image), b"next".to_vec()].concat();
        let mut input = bytes.as_slice();
        assert_eq!(topic::read(&mut input).unwrap(), image, "seed {seed}");
        assert_eq!(input, b"next");
    }
    assert!(has_merged, "the inputs reach too little");
}

/// A repair that has lost the registry tells them apart in this way.
#[test]
fn nothing_of_a_topic_passes_for_a_queues_or_the_reverse() {
    let rng = &mut Rng::with_seed(1);
    let queues = batch::encode(1, 2, &super::arbitrary::batch(rng, &Default::default()));
    let topics = topic::encode(1, &arbitrary::batch(rng, &Image::default()));
    assert!(topic::decode(&queues, AT).is_err() && batch::decode(&topics, AT).is_err());
    assert!(topic::read(&mut &super::image_bytes(&Default::default())[..]).is_err());
    assert!(image::read(&mut &image_bytes(&Image::default())[..]).is_err());
}

#[test]
fn no_entry_or_image_panics_its_reader() {
    let mut outcomes = [0, 0];
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let entry = topic::encode(1, &arbitrary::batch(rng, &Image::default()));
        let image = image_bytes(&some_image(rng));
        for _ in 0..10 {
            let entry = Bytes::from(mutate(rng, &entry));
            outcomes[usize::from(topic::decode(&entry, 0).is_ok())] += 1;
            fuzz::entry(&entry);
            fuzz::image(&mutate(rng, &image));
        }
    }
    assert!(
        outcomes.iter().all(|count| *count > 1000),
        "the inputs reach too little: {outcomes:?}"
    );
}
