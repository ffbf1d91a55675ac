//! The Felix protocol.
