//! What a client may tell the broker before the handshake, in its first connection id.

const MARK: &[u8] = b"flx";

/// Choices that the handshake fixes, so that no frame can make them. A connection id without the
/// mark makes neither.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Hints {
    /// The connection is for the cache, and wants its stream window.
    pub cache: bool,
    /// The client offers no TLS application protocol.
    pub no_alpn: bool,
}

impl Hints {
    /// Overwrites the first four bytes of a random connection id.
    pub fn mark(self, id: &mut [u8; 20]) {
        id[..MARK.len()].copy_from_slice(MARK);
        id[MARK.len()] = u8::from(self.cache) | u8::from(self.no_alpn) << 1;
    }

    /// Reads a client's initial destination connection id.
    pub fn read(id: &[u8]) -> Self {
        match id.strip_prefix(MARK) {
            Some(&[flags @ 0..4, ..]) => Self { cache: flags & 1 != 0, no_alpn: flags & 2 != 0 },
            _ => Self::default(),
        }
    }
}
