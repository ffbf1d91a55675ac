//! The front ends' limits. The broker has its own, and those that clients also know are the protocol's.

use std::time::Duration;

pub(crate) use fila_broker::limits::{ADMIN_BYTES, ADMIN_VALUES, NODES, TAKE};

/// The most connections that have not finished their handshake, unless descriptors are few. A
/// newcomer then takes the place of the oldest from the address that has most.
pub(crate) const STRANGERS: usize = 1024;
/// The time a new connection has to say hello. Then it is closed.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// The time that a stopping server gives its connections to take their answers.
pub(crate) const DRAIN: Duration = Duration::from_secs(5);
/// The most records in a page of a topic over HTTP. Asking for more is refused.
pub(crate) const READ_RECORDS: u32 = 1000;
/// The most bytes in such a page, unless its one record has more. The rest is left for the next.
pub(crate) const READ_BYTES: u32 = 1 << 20;
/// The most bytes of an SQS request: a message of 1 MiB with every character escaped. More is refused.
pub(crate) const SQS_BODY_BYTES: usize = (6 << 20) + (64 << 10);
/// The most bytes of a `ReceiveMessage`, which are held while it waits. More is refused.
pub(crate) const SQS_RECEIVE_BYTES: usize = 64 << 10;
/// The most values in the JSON of an SQS request, or parts of all names in its form. More is refused.
pub(crate) const SQS_VALUES: usize = 4096;
/// The most parts, between periods, of one name in an SQS form. More is refused.
pub(crate) const SQS_NAME_PARTS: usize = 8;
/// One poll may be waiting for each this many bytes of the memory limit.
pub(crate) const POLL_SHARE: u64 = 1 << 20;
