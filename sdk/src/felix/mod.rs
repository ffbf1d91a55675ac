//! The Felix client.
