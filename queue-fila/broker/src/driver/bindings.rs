//! Feeding a queue from the topics that it is bound to.
//!
//! Each binding reads a page from its position, and the batch with the page's messages also has the
//! position after them. It reads on only once that is committed, which is how its topic learns of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use felix_fila_admission::Permit;
use felix_fila_backoff::Backoff;
use felix_fila_wire::{
    fila::{Code, Enqueue, NewMessage, WireError},
    headers::Headers,
    topic::{Read, Run, Seek},
};
use fila_core::{Candidate, Command, Key, Progress, Refusal};
use tokio::time::sleep;

use super::{Driver, intake::Source};
use crate::{
    bugs::{self, Bug},
    format::content::Content,
    queue::{Feed, Input, Queue, Ticket},
    registry::Binding,
    routing::Pool,
};

/// The fewest and the most records that a page is asked for. It is twice what the queue last took, so
/// that one that is full does not have the same records read, and run through its hook, over and over.
const RECORDS: (usize, usize) = (1, 4096);
const PAGE_BYTES: usize = 1 << 20;
const WAIT_MS: u32 = 5000;
/// The wait while the queue is full, or the topic is out of reach.
const PAUSE: Backoff =
    Backoff { first: Duration::from_millis(5), longest: Duration::from_millis(250) };

/// What the hook made of each record, and the position and reason of each refusal.
type Candidates = (Vec<Result<Candidate<Content>, Refusal>>, Vec<(usize, String)>);

/// Feeds `queue` for as long as it has the binding with this id.
pub(super) async fn run(pool: Arc<Pool>, queue: Arc<Queue>, id: u64) {
    let (mut most, mut failures) = (RECORDS.1, 0);
    let current = || queue.config().definition.bindings.iter().find(|it| it.id == id).cloned();
    while let Some(binding) = current() {
        match feed_page(&pool, &queue, &binding, most).await {
            Ok((taken, offered)) if taken == offered => {
                (most, failures) = (RECORDS.1.min(2 * most), 0)
            }
            Ok((taken, _)) => {
                (most, failures) =
                    (RECORDS.0.max(2 * taken), if taken > 0 { 1 } else { failures + 1 })
            }
            Err(fault) => {
                failures += 1;
                if fault.code != Code::UNAVAILABLE && failures == 16 {
                    tracing::warn!(
                        queue = queue.name,
                        topic = binding.topic,
                        "a binding is stuck: {fault}"
                    );
                }
            }
        }
        if failures > 0 {
            sleep(PAUSE.delay(failures)).await;
        }
    }
}

/// Offers the queue up to `most` records. Says how many it took, and of how many.
async fn feed_page(
    pool: &Pool,
    queue: &Queue,
    binding: &Binding,
    most: usize,
) -> Result<(usize, usize), WireError> {
    let known = queue.read(|ledger| ledger.image().bindings.get(&binding.id).copied());
    let Progress { next, lost } = known.unwrap_or(binding.start());
    let (max_bytes, max_records) = pool.routing.budgets.portion();
    let page = pool.read(Read {
        topic: binding.topic.clone(),
        stream: binding.stream.clone().map(Into::into),
        from: if next == 0 { Seek::Earliest } else { Seek::Position(next) },
        max_records: most.min(max_records) as u32,
        max_bytes: PAGE_BYTES.min(max_bytes) as u32,
        wait_ms: WAIT_MS,
        is_for_felix: false,
        binding: Some((binding.id, lost)),
    });
    let page = page.await?;
    if page.next == next {
        return Ok((0, 0));
    }
    if let Some(gap) = page.gap {
        let (queue, topic) = (&queue.name, &binding.topic);
        tracing::warn!(
            queue,
            topic,
            from = next,
            missed = gap.missed,
            "a binding has come to a gap"
        );
    }
    let count = page.runs.iter().map(|run| run.records.count()).sum();
    let permit = pool.routing.budgets.enqueue(page.size_bound(), count).await?;
    let after =
        Progress { next: page.next, lost: lost + page.gap.and_then(|gap| gap.missed).unwrap_or(0) };
    let offer = |after, runs, permit| {
        let feed = move |answer| Feed { binding: binding.id, after, runs, answer };
        queue.ask(move |answer| Input::Feed(feed(answer).into(), permit))
    };
    if bugs::is_planted(Bug::PositionFollowsMessages) {
        let taken = offer(Progress { next, lost }, page.runs, permit).await?;
        if taken == count {
            offer(after, Vec::new(), Permit::default()).await?;
        }
        return Ok((taken, count));
    }
    Ok((offer(after, page.runs, permit).await?, count))
}

/// Each record with its position and its key.
fn records(runs: &[Run]) -> impl Iterator<Item = (u64, Option<&str>, Headers, Bytes)> {
    runs.iter().flat_map(|run| {
        let mut records = run.records.clone();
        let all = (run.position..).zip(std::iter::from_fn(move || records.pop()));
        all.map(|(position, (headers, payload))| (position, run.key.as_deref(), headers, payload))
    })
}

impl Driver {
    /// Starts a page on the way that an enqueue takes.
    pub(super) fn take_feed(&mut self, feed: Box<Feed>, permit: Permit) {
        let message = |(_, key, headers, payload): (u64, Option<&str>, _, _)| NewMessage {
            fairness_key: key.map(Into::into),
            headers,
            payload,
            ..NewMessage::default()
        };
        let request =
            Enqueue { messages: records(&feed.runs).map(message).collect(), ..Enqueue::default() };
        let ticket = Ticket { permit, connection: feed.binding, _hook_room: None };
        self.take_in(request, ticket, Source::Binding(feed));
    }

    /// Admits as much of a page as there is room for, with the position after that. What is `held`
    /// is dropped once they are on disk.
    pub(super) fn admit_feed(
        &mut self,
        feed: Feed,
        candidates: Candidates,
        held: impl Send + 'static,
    ) {
        let Feed { binding, mut after, runs, answer } = feed;
        let bindings = &self.config.definition.bindings;
        // A page from this node's earlier term may have waited in the inbox, and nobody waits for it.
        if answer.is_closed() || !bindings.iter().any(|it| it.id == binding) {
            return;
        }
        let is_stale = |id: &&u64| !bindings.iter().any(|it| it.id == **id);
        let stale: Vec<u64> =
            self.queue.read(|it| it.image().bindings.keys().filter(is_stale).copied().collect());
        let (candidates, details) = candidates;
        let (mut details, room, now) =
            (details.into_iter(), self.queue.group.room(), self.clock.now());
        let record = |(candidate, (_, key, headers, payload)): (_, (u64, Option<&str>, _, _))| {
            let (candidate, fault): (Candidate<Content>, _) = match candidate {
                Ok(candidate) => (candidate, None),
                Err(Refusal::QueueFull) => return None,
                Err(_) => {
                    let body = Content { headers, payload, ..Content::default() };
                    let candidate = Candidate { key: Key::new(key), body, ..Candidate::default() };
                    (candidate, Some(details.next()?.1))
                }
            };
            let bytes = self.open_bytes
                + candidate.body.blob_len()
                + 64
                + fault.as_ref().map_or(0, String::len);
            (bytes as u64 <= room).then(|| self.open_bytes = bytes).map(|()| (candidate, fault))
        };
        let offered = candidates.into_iter().zip(records(&runs)).map_while(record);
        let taken = self.queue.read(|ledger| self.leader.feed(ledger, offered, now));
        let left = records(&runs).nth(taken).map(|(position, ..)| position);
        if taken > 0 || left.is_none() {
            after.next = left.unwrap_or(after.next);
            stale.into_iter().for_each(|id| self.leader.record(Command::Bound(id, None), now));
            self.leader.record(Command::Bound(binding, Some(after)), now);
        }
        self.open.push(Box::new(move || {
            drop(held);
            _ = answer.send(taken);
        }));
    }
}
