//! The task that sends one outbox's batches, each to the broker that owns its stream.
//!
//! It works in rounds. Within one, each broker's leg goes at its own pace. A flush, a redirect or
//! news of the cluster ends the round: every leg then learns what became of all that it wrote, and
//! gives back what was redirected. So no batch overtakes an earlier one when a stream moves.

use std::future::pending;
use std::mem::take;
use std::sync::Arc;

use futures_util::future::join_all;

use super::ledger::Report;
use super::leg::{Leg, Round};
use super::outbox::Outbox;
use super::queue::Queue;
use crate::felix::link::{Map, catch_up};

pub(super) async fn run(outbox: Arc<Outbox>) {
    let mut maps = outbox.link.maps();
    let mut map = maps.borrow_and_update().clone();
    let (mut legs, mut report) = (legs_of(&map, Vec::new()), Report::default());
    loop {
        outbox.queue(|queue| queue.resume(&map.owners));
        let round = |owner| Round { outbox: &outbox, view: map.view.as_ref(), owner };
        let mut has_news = false;
        let news = async {
            has_news = maps.changed().await.is_ok();
            outbox.queue(Queue::pause);
            pending().await
        };
        tokio::select! {
            biased;
            () = news => {}
            _ = join_all(legs.iter_mut().zip(0..).map(|(leg, n)| leg.carry(round(n)))) => {}
        }
        if !has_news && legs.iter_mut().any(|leg| leg.ledger.get_mut().has_redirected()) {
            catch_up(&mut maps).await;
        }
        let next = maps.borrow_and_update().clone();
        legs.iter_mut().for_each(|leg| leg.give_back(&outbox));
        let is_last = outbox.queue(|queue| queue.is_done());
        if is_last || !Arc::ptr_eq(&map, &next) {
            join_all(legs.iter_mut().zip(0..).map(|(leg, n)| leg.settle(round(n)))).await;
        }
        for leg in &mut legs {
            let Report { shed, fault } = take(&mut leg.ledger.get_mut().report);
            report = Report { shed: report.shed + shed, fault: report.fault.or(fault) };
        }
        outbox.take_flushes(|reply| {
            let outcome = report.fault.take().map_or_else(|| Ok(take(&mut report.shed)), Err);
            let _ = reply.set(outcome);
        });
        if is_last && outbox.queue(|queue| queue.is_done()) {
            return;
        }
        (legs, map) = (legs_of(&next, legs), next);
    }
}

/// A leg for each broker of `map`, from `old` where there is one.
fn legs_of(map: &Map, mut old: Vec<Leg>) -> Vec<Leg> {
    let leg = |node| match old.iter().position(|leg| Arc::ptr_eq(&leg.node, node)) {
        Some(index) => old.swap_remove(index),
        None => Leg::new(node.clone()),
    };
    map.nodes.iter().map(leg).collect()
}
