//! The task that sends one outbox's batches, each to the broker that owns its stream.
//!
//! It works in rounds. Within one, each publish stream goes at its own pace. A flush, a redirect or
//! news of the cluster ends the round: every publish stream then learns what became of all that it
//! wrote, and gives back what was redirected. So no batch overtakes an earlier one when a stream
//! moves.

use std::future::pending;
use std::mem::take;
use std::sync::Arc;

use futures_util::future::join_all;

use super::outbox::Outbox;
use super::publish_stream::{PublishStream, Round};
use super::queue::Queue;
use super::unacked::Report;
use crate::felix::pool::{Map, catch_up};

pub(super) fn spawn(outbox: Arc<Outbox>) {
    tokio::spawn(run(outbox));
}

async fn run(outbox: Arc<Outbox>) {
    let mut maps = outbox.connections.maps();
    let mut map = maps.borrow_and_update().clone();
    let (mut streams, mut report) = (streams_of(&map, Vec::new()), Report::default());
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
            _ = join_all(streams.iter_mut().zip(0..).map(|(it, n)| it.carry(round(n)))) => {}
        }
        if !has_news && streams.iter_mut().any(|stream| stream.unacked.get_mut().has_redirected()) {
            catch_up(&mut maps).await;
        }
        let next = maps.borrow_and_update().clone();
        streams.iter_mut().for_each(|stream| stream.give_back(&outbox));
        let is_last = outbox.queue(|queue| queue.is_done());
        if is_last || !Arc::ptr_eq(&map, &next) {
            join_all(streams.iter_mut().zip(0..).map(|(stream, n)| stream.settle(round(n)))).await;
        }
        for stream in &mut streams {
            let Report { shed, fault } = take(&mut stream.unacked.get_mut().report);
            report = Report { shed: report.shed + shed, fault: report.fault.or(fault) };
        }
        outbox.take_flushes(|reply| {
            let outcome = report.fault.take().map_or_else(|| Ok(take(&mut report.shed)), Err);
            let _ = reply.set(outcome);
        });
        if is_last && outbox.queue(|queue| queue.is_done()) {
            return;
        }
        (streams, map) = (streams_of(&next, streams), next);
    }
}

/// A publish stream for each broker of `map`, from `old` where there is one.
fn streams_of(map: &Map, mut old: Vec<PublishStream>) -> Vec<PublishStream> {
    let stream = |node| match old.iter().position(|stream| Arc::ptr_eq(&stream.node, node)) {
        Some(index) => old.swap_remove(index),
        None => PublishStream::new(node.clone()),
    };
    map.nodes.iter().map(stream).collect()
}
