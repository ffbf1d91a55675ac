//! Felix's clients: a publisher, a subscriber of each stream, and one of them all by a pattern.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use felix_fila::felix::{Received, Subscription};
use parking_lot::Mutex;

use super::{Shared, payload};
use crate::history::{Event, StreamEvent};
use crate::server::persist;

const PATTERN: &str = "chaos.*";
/// Enough that each broker is likely to own one.
const STREAMS: usize = 12;

pub(super) struct Streams {
    shared: Arc<Shared>,
    /// The highest number that each subscription has had of each of its streams.
    newest: Mutex<HashMap<(String, String), u64>>,
}

fn streams() -> impl Iterator<Item = String> {
    (0..STREAMS).map(|n| format!("chaos.{n}"))
}

impl Streams {
    pub(super) async fn start(shared: Arc<Shared>) -> Result<Arc<Self>> {
        let this = Arc::new(Self { shared: shared.clone(), newest: Mutex::default() });
        for (client, pattern) in streams().map(|stream| (1, stream)).chain([(2, PATTERN.into())]) {
            let subscription = shared.felix[client].subscribe(&pattern).await?;
            let streams: Vec<_> =
                streams().filter(|one| pattern == PATTERN || *one == pattern).collect();
            this.newest
                .lock()
                .extend(streams.iter().map(|one| ((pattern.clone(), one.clone()), 0)));
            this.note(StreamEvent::Subscribed { pattern: pattern.clone(), streams });
            shared.consumers.calls.spawn(this.clone().receive(pattern, subscription));
        }
        for stream in streams() {
            let this = this.clone();
            shared.producers.calls.spawn(async move {
                while this.shared.producers.rests(Duration::from_millis(400)).await {
                    this.publish(&stream, 4).await;
                }
            });
        }
        Ok(this)
    }

    /// Waits until every subscription has had a new event of each of its streams.
    pub(super) async fn drain(&self) -> Result<()> {
        let last = self.shared.numbers.load(Relaxed);
        let flows = persist(async || {
            let newest = self.newest.lock().clone();
            let silent: Vec<_> = newest.iter().filter(|(_, newest)| **newest <= last).collect();
            for ((_, stream), _) in &silent {
                self.publish(stream, 1).await;
            }
            ensure!(silent.is_empty(), "{silent:?}");
            Ok(())
        });
        flows.await.context("subscriptions stay silent")?;
        self.note(StreamEvent::Drained { last });
        Ok(())
    }

    async fn publish(&self, stream: &str, count: u64) {
        let (recorder, first) =
            (&self.shared.recorder, self.shared.numbers.fetch_add(count, Relaxed) + 1);
        let (numbers, start) = (first..first + count, recorder.now());
        let receipt =
            self.shared.felix[0].publish_batch(stream, numbers.clone().map(payload::of)).await;
        let position = receipt.inspect_err(|error| self.shared.failed("publish", error));
        let position = position.ok().and_then(|receipt| receipt.position());
        for number in numbers {
            let place = position.map(|at| (at.epoch, at.seq + number - first));
            recorder.call(
                start,
                Event::Stream(StreamEvent::Publish { stream: stream.into(), number, place }),
            );
        }
    }

    async fn receive(self: Arc<Self>, pattern: String, mut subscription: Subscription) {
        let stop = &self.shared.consumers.stop;
        while let Some(next) = stop.run_until_cancelled(subscription.next()).await {
            let pattern = pattern.clone();
            self.note(match next {
                Some(Ok(Received::Event(event))) => {
                    let (stream, at) = (event.stream().to_owned(), event.position());
                    let number = payload::number(event.payload());
                    let newest = self
                        .newest
                        .lock()
                        .get_mut(&(pattern.clone(), stream.clone()))
                        .map(|newest| *newest = number.unwrap_or(0).max(*newest));
                    StreamEvent::Receive {
                        pattern,
                        stream,
                        place: (at.epoch, at.seq),
                        number: newest.and(number),
                    }
                }
                Some(Ok(Received::Gap(gap))) => {
                    let counted = gap.position().map(|at| (at.epoch, at.seq)).zip(gap.missed());
                    StreamEvent::Gap { pattern, stream: gap.stream().map(Into::into), counted }
                }
                ended => {
                    let what = format!("the subscription to {pattern} ended: {ended:?}");
                    return self.shared.recorder.note(Event::Trouble { what });
                }
            });
        }
    }

    fn note(&self, event: StreamEvent) {
        self.shared.recorder.call(self.shared.recorder.now(), Event::Stream(event));
    }
}
