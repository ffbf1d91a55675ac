//! Several brokers and a control plane.

mod control_plane;
mod failover;
mod lease;
mod routing;

use felix_fila::felix::{Event, Received, Subscription};

use crate::support::next;

/// The next event, which must come after gaps of unknown size and nothing else.
async fn after_unknown_gap(subscription: &mut Subscription) -> Event {
    let mut gaps = 0;
    loop {
        match next(subscription).await {
            Received::Gap(gap) if gap.missed().is_none() => gaps += 1,
            Received::Event(event) if gaps > 0 => return event,
            other => panic!("expected a gap of unknown size, got {other:?}"),
        }
    }
}
