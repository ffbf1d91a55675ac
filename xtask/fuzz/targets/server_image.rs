//! A queue's or a topic's part of a checkpoint.
#![no_main]

use felix_fila_fuzz::{recording::Recording, seed};
use felix_fila_wire::frame;
use fila_broker::fuzz;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |data: &[u8]| fuzz::image(data));

/// A state is streams of frames, each ended by one of kind 0: a preface, then the image.
fn inputs() -> impl Iterator<Item = bytes::BytesMut> {
    Recording::make().states.into_iter().map(|state| {
        let mut rest = state.as_slice().into();
        while frame::split(&mut rest, usize::MAX).unwrap().unwrap().kind != 0 {}
        rest
    })
}
