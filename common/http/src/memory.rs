//! The memory for requests and answers.

use felix_fila_admission::Buffers;

/// The memory in which a server's requests arrive, and its answers wait for their clients.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is named for what it holds")]
pub struct Memory {
    pub requests: Buffers,
    pub answers: Buffers,
}

impl Memory {
    /// With that many `bytes` for each.
    pub fn new(bytes: usize) -> Self {
        Self { requests: Buffers::new(bytes), answers: Buffers::new(bytes) }
    }
}
