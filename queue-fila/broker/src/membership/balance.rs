//! Evening out the copies and the leads of queues, as after a node is added.
//!
//! Queues move a few at a time, and only while every node is well. A member that deletes its copy
//! forgets its votes, so it does that only once every other holder knows that it is out: none can
//! then count on it for a quorum of the old members.

use std::sync::Arc;

use felix_fila_wire::fila::WireError;
use fila_replication::{Deposed, transport::Status};

use crate::{
    catalog::Catalog,
    meta::Meta,
    registry::{Change, Definition, Members, Placement, Registry},
};

/// How many placements change before the nodes must have settled again.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Balancer {
    /// The term, members and number of queues that the rest is about.
    known: Option<(u64, Arc<Members>, usize)>,
    /// An index of the meta group that covers every change of a placement.
    since: Option<u64>,
    is_even: bool,
}

impl Balancer {
    /// On the meta group's leader, takes the next step, if the last is done.
    pub(super) async fn step(
        &mut self,
        meta: &Meta,
        catalog: &Catalog,
        term: u64,
        members: Arc<Members>,
    ) -> Result<(), WireError> {
        let known =
            Some((term, members.clone(), meta.read(|registry| registry.definitions().len())));
        if self.known != known {
            *self = Self { known, ..Self::default() };
        }
        if self.is_even || members.nodes.len() < 2 {
            return Ok(());
        }
        if self.since.is_none() {
            // A change whose outcome was unknown must not commit later than this.
            meta.group
                .while_leading(term, meta.group.settle(term))
                .await
                .map_err(Deposed::refusal)?;
            meta.sync().await?;
            self.since = Some(meta.caught_up());
        }
        let statuses = meta.mesh.statuses();
        let has_settled = |member| {
            let is_well = |status: &Status| status.ready && !status.stopping;
            let status = statuses.iter().find(|status| status.member == member);
            status.is_some_and(|status| is_well(status) && status.settled >= self.since)
        };
        let is_led = |queue| statuses.iter().any(|status| status.leads(queue));
        let settled = members.staying().filter(|(_, member)| has_settled(*member)).count();
        if settled < members.nodes.len() || !catalog.numbers().into_iter().all(is_led) {
            return Ok(());
        }
        self.since = None;
        let release = |_: &Registry, old: &Placement| {
            old.leaving.map(|member| Placement { leaving: None, left: Some(member), ..old.clone() })
        };
        self.is_even = revise(meta, &members, is_led, usize::MAX, release).await? == 0
            && revise(meta, &members, is_led, AT_ONCE, Registry::even_out).await? == 0;
        Ok(())
    }
}

/// Commits up to `most` of the placements that `next` gives for queues that were seen to be led,
/// and counts them.
async fn revise(
    meta: &Meta,
    members: &Arc<Members>,
    is_led: impl Fn(u64) -> bool,
    most: usize,
    next: impl Fn(&Registry, &Placement) -> Option<Placement>,
) -> Result<usize, WireError> {
    let mut revised = 0;
    for name in meta.read(|registry| registry.definitions().clone()).keys() {
        let decide = |registry: &Registry| {
            let queue = registry.named(name);
            let queue = queue.filter(|queue| is_led(queue.number) && registry.members() == members);
            let change = queue.and_then(|queue| {
                let placement = next(registry, &queue.placement)?;
                Some(Change::PutQueue(Box::new(Definition { placement, ..queue.clone() })))
            });
            Ok::<_, WireError>((change, ()))
        };
        if meta.read(decide)?.0.is_some() {
            meta.change(decide).await?;
            revised += 1;
        }
        if revised == most {
            break;
        }
        tokio::task::consume_budget().await;
    }
    Ok(revised)
}
