//! Felix's calls: events, requests, the cache and the runtime store.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use felix_fila::Bytes;
use felix_fila::felix::{self, Cursor, Event, Gap, Policy, Received};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::arguments::{Argument, Pairs, Start};
use crate::call::calls;
use crate::connection::Felix;
use crate::errors::Failure;
use crate::options::{options, with, with_headers};
use crate::runtime::Local;
use crate::source::{Source, Target};
use crate::values::{Object, ToPython, handles, instance, to_python};

options!(PublishOptions { headers: Pairs, ack: bool, at_least_once: bool });
options!(SubscribeOptions { start: Start, cursor: Cursor, policy: Policy, group: String });

impl PublishOptions {
    fn apply(self, publish: felix::Publish) -> Result<felix::Publish, Failure> {
        let publish = with_headers!(publish, self.headers);
        match (self.ack.unwrap_or(true), self.at_least_once.unwrap_or(false)) {
            (true, false) => Ok(publish),
            (true, true) => Ok(publish.at_least_once()),
            (false, false) => Ok(publish.no_ack()),
            (false, true) => Err(Failure::invalid("at_least_once needs an ack")),
        }
    }
}

calls! {
    impl Felix, |client| {
        fn publish(stream: String, payload: Bytes, options: PublishOptions) {
            options.apply(client.publish(&stream, payload))?.await?.position()
        }
        fn publish_batch(stream: String, payloads: Vec<Bytes>, options: PublishOptions) {
            options.apply(client.publish_batch(&stream, payloads))?.await?.position()
        }
        fn flush() {
            client.flush().await?.shed
        }
        fn subscribe(pattern: String, options: SubscribeOptions) {
            let SubscribeOptions { start, cursor, policy, group } = options;
            let subscribe = client.subscribe(&pattern);
            let subscribe = match (start, cursor) {
                (Some(Start::Latest) | None, None) => subscribe,
                (Some(Start::Earliest), None) => subscribe.from_earliest(),
                (Some(Start::At(position)), None) => subscribe.from(position),
                (None, Some(cursor)) => subscribe.resume(cursor),
                (Some(_), Some(_)) => Err(Failure::invalid("give start or cursor, not both"))?,
            };
            Subscription::new(with!(subscribe, policy(policy), group(group)).await?)?
        }
        fn request(
            stream: String,
            payload: Bytes,
            headers: Option<Pairs>,
            timeout: Option<Duration>,
        ) {
            with!(with_headers!(client.request(&stream, payload), headers), timeout(timeout)).await?
        }
        fn reply(request: Request, payload: Bytes, options: PublishOptions) {
            options.apply(client.reply(&request.0, payload))?.await?.position()
        }
        fn cache_get(key: Bytes) {
            client.cache().get(key).await?
        }
        fn cache_put(key: Bytes, value: Bytes, ttl: Option<Duration>) {
            with!(client.cache().put(key, value), ttl(ttl)).await?
        }
        fn cache_delete(key: Bytes) {
            client.cache().delete(key).await?
        }
        fn set_config(key: String, value: String) {
            client.admin().set_config(&key, &value).await?
        }
        fn get_config(key: String) {
            client.admin().get_config(&key).await?
        }
        fn list_config(prefix: String) {
            client.admin().list_config(&prefix).await?
        }
        fn delete_config(key: String) {
            client.admin().delete_config(&key).await?
        }
        fn stats() {
            client.admin().stats().await?
        }
    }
}

/// An event that can be replied to.
#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Request(Event);

handles!(Request);

impl Argument for Request {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(value.cast::<Self>()?.get().0.clone()))
    }
}

/// Locked only while it is polled, so that it can be drained and asked while a read waits.
type Shared = Arc<Mutex<Option<felix::Subscription>>>;

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Subscription {
    source: Source<Shared>,
    shared: Local<Shared>,
}

handles!(Subscription);

impl Subscription {
    fn new(subscription: felix::Subscription) -> Result<Self, Failure> {
        let shared = Arc::new(Mutex::new(Some(subscription)));
        Ok(Self { source: Source::new(shared.clone())?, shared: Local::new(shared)? })
    }

    fn target(&self) -> PyResult<Target<Shared>> {
        self.source.stream()
    }

    fn with<T>(&self, ask: impl FnOnce(&mut felix::Subscription) -> T) -> PyResult<Option<T>> {
        Ok(self.shared.with(|shared| shared.lock().as_mut().map(ask))?)
    }
}

calls! {
    impl Subscription, |stream| {
        fn next() {
            stream.read(async |shared| next(shared).await).await.flatten().transpose()?
        }
        fn close() {
            drop(stream.close().await.and_then(|shared| shared.lock().take()))
        }
    }
}

async fn next(shared: &Shared) -> Option<Result<Received, felix::SubscribeError>> {
    poll_fn(|context| match shared.lock().as_mut() {
        Some(subscription) => pin!(subscription.next()).poll(context),
        None => Poll::Ready(None),
    })
    .await
}

#[pymethods]
impl Subscription {
    /// The next item if it has arrived, without the cost of a [`Call`](crate::call::Call).
    fn arrived<'py>(&self, py: Python<'py>) -> Object<'py> {
        let take = |shared: &mut Shared| match pin!(next(shared))
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(item) => item,
            Poll::Pending => None,
        };
        let item = self.source.with(|stream| stream.try_read(take))?;
        item.transpose().map_err(Failure::from)?.to_python(py)
    }

    fn drain(&self) -> PyResult<()> {
        self.with(|subscription| subscription.drain()).map(drop)
    }

    fn cursor<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.with(felix::Subscription::cursor)?.to_python(py)
    }

    fn started_at<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.with(|subscription| subscription.started_at())?.to_python(py)
    }

    fn dropped(&self) -> PyResult<u64> {
        Ok(self.with(|subscription| subscription.dropped())?.unwrap_or(0))
    }
}

to_python! {
    Received => |received, py| match received {
        Received::Event(event) => event.to_python(py),
        Received::Gap(gap) => gap.to_python(py),
    };
    Event => |event, py| instance!(py, messages::Event {
        stream: event.stream(),
        payload: event.payload(),
        headers: event.headers(),
        epoch: event.position().epoch,
        seq: event.position().seq,
        reply_to: event.reply_to(),
        _request: event.reply_to().map(|_| Request(event.clone())),
    });
    Gap => |gap, py| instance!(py, messages::Gap {
        missed: gap.missed(),
        stream: gap.stream(),
        epoch: gap.position().map(|position| position.epoch),
        seq: gap.position().map(|position| position.seq),
    });
}
