//! Adding messages to a queue, taking them, and settling them.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use felix_fila::fila::{self, Cause, Delivery, Enqueued, LeaseToken, NewMessage};
use felix_fila::{Bytes, Throttle};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::arguments::Pairs;
use crate::call::calls;
use crate::connection::Fila;
use crate::errors::Failure;
use crate::options::{options, with, with_headers};
use crate::runtime::Local;
use crate::source::source;
use crate::values::{handles, instance, to_python};

options!(MessageOptions {
    key: String,
    weight: u16,
    headers: Pairs,
    delay: Duration,
    at: SystemTime,
    ttl: Duration,
    idempotency_key: String,
    cost: u32,
    priority: i16,
    replace: String,
    keep_result: Duration,
});

options!(ConsumeOptions { prefetch: u32, limit: u64, lease: Duration, throttles: Vec<Throttle> });

fn new_message((payload, options): (Bytes, MessageOptions)) -> NewMessage {
    with!(
        with_headers!(NewMessage::new(payload), options.headers),
        fairness_key(options.key),
        weight(options.weight),
        delay(options.delay),
        at(options.at),
        ttl(options.ttl),
        idempotency_key(options.idempotency_key),
        cost(options.cost),
        priority(options.priority),
        replace(options.replace),
        keep_result(options.keep_result.filter(|time| !time.is_zero())),
    )
}

calls! {
    impl Fila, |client| {
        fn enqueue(queue: String, options: Vec<(Bytes, MessageOptions)>) {
            client.enqueue_batch(&queue, options.into_iter().map(new_message)).await
        }
        fn consume(queue: String, options: ConsumeOptions) {
            let ConsumeOptions { prefetch, limit, lease, throttles } = options;
            let throttles = throttles.into_iter().flatten();
            let consume = throttles.fold(client.consume(queue), fila::Consume::throttle);
            Consumer::new(with!(consume, prefetch(prefetch), limit(limit), lease(lease)).await?)?
        }
        fn lease(queue: String, max: u32, duration: Option<Duration>, wait: Option<Duration>) {
            with!(client.lease(queue).max(max), duration(duration), wait(wait)).await?
        }
        fn settle(token: LeaseToken) {
            Lease::new(client.settle(&token))?
        }
    }
}

source!(Consumer(fila::Consumer));

calls! {
    impl Consumer, |stream| {
        fn next() {
            stream.read(async |consumer| consumer.next().await).await.flatten().transpose()?
        }
        fn close() {
            if let Some(consumer) = stream.close().await {
                consumer.close().await?;
            }
        }
    }
}

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Lease {
    unsettled: Local<Unsettled>,
    token: LeaseToken,
}

handles!(Lease);

#[derive(Clone)]
struct Unsettled(Arc<Mutex<Option<fila::Lease>>>);

impl Unsettled {
    fn take(&self) -> Result<fila::Lease, Failure> {
        self.0.lock().take().ok_or_else(settled)
    }

    fn with<T>(&self, call: impl FnOnce(&fila::Lease) -> T) -> Result<T, Failure> {
        self.0.lock().as_ref().map(call).ok_or_else(settled)
    }
}

fn settled() -> Failure {
    Failure::invalid("this delivery has been settled already")
}

impl Lease {
    fn new(lease: fila::Lease) -> Result<Self, Failure> {
        let token = lease.token();
        Ok(Self { unsettled: Local::new(Unsettled(Arc::new(Mutex::new(Some(lease)))))?, token })
    }

    fn target(&self) -> PyResult<Ready<Result<Unsettled, Failure>>> {
        Ok(ready(Ok(self.unsettled.with(Unsettled::clone)?)))
    }
}

#[pymethods]
impl Lease {
    fn token(&self) -> String {
        self.token.to_string()
    }
}

calls! {
    impl Lease, |lease| {
        fn ack(result: Option<Bytes>, cost: Option<u32>) {
            match (result, cost) {
                (None, None) => lease.take()?.ack().await?,
                (result, cost) => with!(lease.take()?.complete(), result(result), cost(cost)).await?,
            }
        }
        fn nack(error: Option<String>, delay: Option<Duration>) {
            with!(lease.take()?.nack(), error(error), delay(delay)).await?
        }
        fn release() {
            lease.take()?.release().await?
        }
        fn dead_letter(error: String) {
            lease.take()?.dead_letter(error).await?
        }
        fn hold(time: Duration, throttle: Option<String>) {
            match throttle {
                None => lease.take()?.back_off(time).await?,
                Some(throttle) => lease.take()?.back_off_throttle(throttle, time).await?,
            }
        }
        fn extend(length: Duration, progress: Option<f64>) {
            let extend = |lease: &fila::Lease| match progress {
                None => lease.extend(length),
                Some(done) => lease.progress(done, length),
            };
            lease.with(extend)?.await?
        }
    }
}

/// An instance of `Message`, or of a subclass with these further fields.
macro_rules! message {
    ($py:ident, $message:expr, $($module:ident).+ :: $class:ident { $($more:tt)* }) => {{
        let message: &felix_fila::fila::Message = $message;
        $crate::values::instance!($py, $($module).+::$class {
            id: message.id(),
            payload: message.payload(),
            headers: message.headers(),
            key: message.fairness_key(),
            attempt: message.attempt(),
            enqueued_at: message.enqueued_at(),
            delivered_at: message.delivered_at(),
            lease_duration: message.lease_duration(),
            cause: message.cause(),
            $($more)*
        })
    }};
}

pub(crate) use message;

to_python! {
    Enqueued => |enqueued, py| (enqueued.id, enqueued.duplicate).to_python(py);
    Delivery => |delivery, py| {
        let (message, lease) = delivery.into_parts();
        message!(py, &message, leases::Delivery { _lease: Lease::new(lease)? })
    };
    Cause => |cause, py| instance!(py, messages::Cause {
        reason: cause.reason,
        attempts: cause.attempts,
        at: cause.at,
        error: cause.error,
    });
}
