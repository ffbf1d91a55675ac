//! The storage suite of openraft, run on our log.
