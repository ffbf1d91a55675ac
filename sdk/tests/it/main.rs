//! What needs no real broker. The brokers' own tests drive the SDK against them.

#![cfg(all(feature = "felix", feature = "fila"))]

mod doc_examples;
mod entry_point;
mod fila_resends;
mod peer;
