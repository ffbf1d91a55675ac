//! The topic's clients: a publisher through each broker, and subscribers through both.

mod publish;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use felix_fila::felix;
use felix_fila::fila::{self, Origin, TopicSettings};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use super::{Shared, create, payload};
use crate::history::{Event, TopicEvent, TopicRecord};
use crate::queues::{BINDINGS, TOPIC};
use crate::server::persist;

/// What the topic claims.
const PATTERN: &str = "orders.>";
/// Enough that each broker is likely to own one.
const STREAMS: [&str; 6] =
    ["orders.eu.0", "orders.eu.1", "orders.eu.2", "orders.us.0", "orders.us.1", "orders.us.2"];

pub(super) struct Topic {
    shared: Arc<Shared>,
    /// The highest sequence number that each subscriber has had of each of its streams.
    newest: Mutex<HashMap<(String, String), u64>>,
    /// The position up to which the history has the topic's contents.
    read_to: AtomicU64,
}

/// The streams that match a name, or a pattern that ends in its only wildcard.
fn matching(pattern: &str) -> Vec<String> {
    let matches = STREAMS.iter().filter(|it| it.starts_with(pattern.trim_end_matches(['*', '>'])));
    matches.map(|it| it.to_string()).collect()
}

impl Topic {
    pub(super) async fn start(shared: Arc<Shared>, rng: Rng) -> Result<Arc<Self>> {
        let admin = shared.clients[0].admin();
        let this = Arc::new(Self { shared, newest: Mutex::default(), read_to: AtomicU64::new(0) });
        let settings = TopicSettings::new().streams([PATTERN]);
        let created = create(async || admin.create_topic(TOPIC, settings.clone()).await);
        created.await.context("cannot create the topic")?;
        for (queue, pattern) in BINDINGS {
            let bind = || pattern.into_iter().fold(admin.bind(TOPIC, queue), fila::Bind::stream);
            create(async || bind().await).await.context("cannot bind a queue")?;
            let streams = matching(pattern.unwrap_or(PATTERN));
            this.note(TopicEvent::Bound { queue: queue.into(), streams });
        }
        if let [_, by_name, by_pattern] = &this.shared.felix[..] {
            let names = STREAMS.map(|stream| (by_name, stream));
            for (client, pattern) in names.into_iter().chain([(by_pattern, PATTERN)]) {
                let subscription = persist(async || Ok(client.subscribe(pattern).await?)).await?;
                this.follow(pattern, pattern, events(subscription));
            }
        }
        let reader =
            persist(async || Ok(this.shared.clients[1].topic(TOPIC).read().await?)).await?;
        this.follow("Fila's reader", PATTERN, records(reader));
        publish::start(&this.shared, rng);
        Ok(this)
    }

    /// Waits until the bound queues and the subscribers, a new one among them, have all that the
    /// topic has now.
    pub(super) async fn drain(self: &Arc<Self>) -> Result<()> {
        let stored = self.read_on(false).await?;
        let lasts: HashMap<_, _> = stored.into_iter().map(|it| (it.stream, it.seq)).collect();
        if let Some(client) = self.shared.felix.first() {
            let replay = persist(async || Ok(client.subscribe(PATTERN).from_earliest().await?));
            self.follow("the replay", PATTERN, events(replay.await?));
        }
        let caught_up = persist(async || {
            let mut behind = self.newest.lock().clone();
            behind.retain(|(_, stream), seq| lasts.get(stream).is_some_and(|last| *seq < *last));
            ensure!(behind.is_empty(), "{behind:?} of {lasts:?}");
            let bindings = self.shared.clients[0].admin().inspect_topic(TOPIC).await?.bindings;
            ensure!(bindings.iter().all(|binding| binding.lag == 0), "{bindings:?}");
            Ok(())
        });
        caught_up.await.context("the topic's readers stay behind")
    }

    /// A publish whose outcome is unknown may have taken effect since [`drain`](Self::drain), and
    /// someone may have received it.
    pub(super) async fn read_rest(&self) -> Result<()> {
        self.read_on(true).await.map(|_| self.note(TopicEvent::Read))
    }

    /// Adds to the history the records that it does not have yet.
    async fn read_on(&self, is_late: bool) -> Result<Vec<TopicRecord>> {
        let from = match self.read_to.load(Relaxed) {
            0 => Origin::Earliest,
            position => Origin::Position(position),
        };
        let read = persist(async || {
            let mut reader = self.shared.clients[0].topic(TOPIC).read().from(from).await?;
            let mut all = Vec::new();
            while let Some(received) = reader.next_stored().await? {
                all.push(record(received).context("it has a gap")?);
            }
            self.read_to.store(reader.position(), Relaxed);
            Ok(all)
        });
        let all = read.await.context("cannot read the topic")?;
        all.iter().cloned().for_each(|record| self.note(TopicEvent::Stored { record, is_late }));
        Ok(all)
    }

    /// Records what a subscriber gets, where `None` is a gap.
    fn follow(
        self: &Arc<Self>,
        name: &str,
        pattern: &str,
        received: impl Stream<Item = Result<Option<TopicRecord>>> + Send + 'static,
    ) {
        let (this, name, streams) = (self.clone(), name.to_owned(), matching(pattern));
        self.newest.lock().extend(streams.iter().map(|it| ((name.clone(), it.clone()), 0)));
        self.note(TopicEvent::Subscribed { subscriber: name.clone(), streams });
        let mut received =
            received.take_until(self.shared.consumers.stop.clone().cancelled_owned()).boxed();
        self.shared.consumers.calls.spawn(async move {
            while let Some(next) = received.next().await {
                let subscriber = name.clone();
                match next {
                    Ok(Some(record)) => {
                        let key = (name.clone(), record.stream.clone());
                        this.newest.lock().entry(key).and_modify(|seq| *seq = record.seq.max(*seq));
                        this.note(TopicEvent::Receive { subscriber, record });
                    }
                    Ok(None) => {
                        this.shared.recorder.note(Event::Topic(TopicEvent::Gap { subscriber }))
                    }
                    Err(error) => {
                        this.newest.lock().retain(|(subscriber, _), _| *subscriber != name);
                        let what = format!("the subscription of {name} ended: {error:#}");
                        return this.shared.recorder.note(Event::Trouble { what });
                    }
                }
            }
        });
    }

    fn note(&self, event: TopicEvent) {
        self.shared.recorder.call(self.shared.recorder.now(), Event::Topic(event));
    }
}

fn events(subscription: felix::Subscription) -> impl Stream<Item = Result<Option<TopicRecord>>> {
    stream::try_unfold(subscription, async |mut subscription| {
        let record = match subscription.next().await.transpose()? {
            Some(felix::Received::Event(event)) => Some(TopicRecord {
                stream: event.stream().into(),
                seq: event.position().seq,
                number: payload::number(event.payload()),
            }),
            Some(felix::Received::Gap(_)) => None,
            None => bail!("it has no more"),
        };
        Ok(Some((record, subscription)))
    })
}

fn records(reader: fila::Reader) -> impl Stream<Item = Result<Option<TopicRecord>>> {
    stream::try_unfold(reader, async |mut reader| Ok(Some((record(reader.next().await?), reader))))
}

fn record(received: fila::Received) -> Option<TopicRecord> {
    let fila::Received::Record(record) = received else { return None };
    let number = payload::number(record.payload());
    Some(TopicRecord { stream: record.stream().into(), seq: record.seq(), number })
}
