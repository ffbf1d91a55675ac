//! The limits that no setting changes.

use std::time::Duration;

/// How much a publisher fans out before the lanes get the thread: this many batches or bytes.
pub(crate) const TURN: (usize, usize) = (32, 256 * 1024);

/// Per-stream rules in the runtime store. Each new stream is tested against all; more are refused.
pub(crate) const MAX_RULES: usize = 1024;

/// How long a client's requests wait for the broker to fetch the view that they were routed by.
pub(crate) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// How long after its lease ran out a broker still lets requests wait for a renewal. Then it
/// refuses them.
pub(crate) const RENEWAL_WAIT: Duration = Duration::from_millis(500);

/// How long after a change of view requests wait for a name's last owner to let go of it, which
/// outlasts that broker's lease. Then they are refused.
pub(crate) const HANDOVER_WAIT: Duration = Duration::from_secs(3);

/// Expired cache entries freed under one hold of the lock.
pub(crate) const EXPIRIES_AT_ONCE: usize = 1024;
