//! Requests: events that name an address in the client's inbox, and wait for a reply there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use felix_fila_auth::ReplyKey;
use felix_fila_wire::headers::{REPLY_PROOF, REPLY_TO};
use felix_fila_wire::name::INBOX_PREFIX;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::subscribe::EventPool;
use super::{
    BoxFuture, Event, Publish, Received, ReplyError, Subscribe, SubscribeError, Subscription,
};

/// How long a request waits, unless it says.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A client's inbox, which its first request opens.
#[derive(Debug)]
pub(super) struct Requester {
    events: Arc<EventPool>,
    inbox: tokio::sync::Mutex<Option<Inbox>>,
}

#[derive(Debug)]
struct Inbox {
    name: String,
    /// With when it was fetched.
    key: Option<(Instant, Option<ReplyKey>)>,
    waiting: Arc<Mutex<Waiting>>,
    reader: AbortOnDropHandle<()>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.waiting.lock().by_number.clear();
    }
}

#[derive(Debug, Default)]
struct Waiting {
    by_number: HashMap<u64, oneshot::Sender<Event>>,
    last_number: u64,
    /// The inbox may be on another broker now, and then has other keys.
    has_had_gap: bool,
}

/// One request's address, which is forgotten when this is dropped.
struct Address {
    name: String,
    key: Option<ReplyKey>,
    number: u64,
    waiting: Arc<Mutex<Waiting>>,
    reply: oneshot::Receiver<Event>,
}

impl Drop for Address {
    fn drop(&mut self) {
        self.waiting.lock().by_number.remove(&self.number);
    }
}

impl Requester {
    pub(super) fn new(events: Arc<EventPool>) -> Self {
        Self { events, inbox: Default::default() }
    }

    async fn address(&self) -> Result<Address, SubscribeError> {
        let mut slot = self.inbox.lock().await;
        slot.take_if(|inbox| inbox.reader.is_finished());
        let inbox = match &mut *slot {
            Some(inbox) => inbox,
            None => slot.insert(Box::pin(self.open()).await?),
        };
        let has_had_gap = std::mem::take(&mut inbox.waiting.lock().has_had_gap);
        inbox.key.take_if(|(fetched, _)| has_had_gap || fetched.elapsed() > ReplyKey::RENEWAL);
        let (_, key) = match &inbox.key {
            Some(known) => known,
            None => match Box::pin(self.events.reply_key(&inbox.name, None)).await {
                Ok(key) => inbox.key.insert((Instant::now(), key)),
                Err(error) => {
                    // It may be between brokers, or another key's by now.
                    *slot = None;
                    return Err(error);
                }
            },
        };
        let ((replied, reply), mut waiting) = (oneshot::channel(), inbox.waiting.lock());
        waiting.last_number += 1;
        let number = waiting.last_number;
        waiting.by_number.insert(number, replied);
        let name = format!("{}.{number}", inbox.name);
        Ok(Address { name, key: key.clone(), number, waiting: inbox.waiting.clone(), reply })
    }

    async fn open(&self) -> Result<Inbox, SubscribeError> {
        let name = format!("{INBOX_PREFIX}{}", String::from(ReplyKey::random()));
        let subscription = Subscribe::new(&self.events, &format!("{name}.*")).await?;
        let waiting = Arc::<Mutex<Waiting>>::default();
        let reader = AbortOnDropHandle::new(tokio::spawn(read(subscription, waiting.clone())));
        Ok(Inbox { name, key: None, waiting, reader })
    }
}

/// Gives each request its first reply, until the subscription ends.
async fn read(mut replies: Subscription, waiting: Arc<Mutex<Waiting>>) {
    while let Some(Ok(received)) = replies.next().await {
        let mut waiting = waiting.lock();
        match received {
            Received::Gap(gap) => waiting.has_had_gap |= gap.missed().is_none(),
            Received::Event(reply) => {
                let number = reply.stream().rsplit('.').next().and_then(|it| it.parse().ok());
                if let Some(request) = number.and_then(|it: u64| waiting.by_number.remove(&it)) {
                    _ = request.send(reply);
                }
            }
        }
    }
    waiting.lock().by_number.clear();
}

/// A request that is made when it is awaited. That gives its first reply.
///
/// It is sent once. If nobody subscribes to its stream, it fails at once.
#[derive(Debug)]
#[must_use = "a request does nothing until it is awaited"]
pub struct Request<'a> {
    requester: &'a Requester,
    publish: Publish<'a>,
    timeout: Duration,
}

impl<'a> Request<'a> {
    pub(super) fn new(requester: &'a Requester, publish: Publish<'a>) -> Self {
        Self { requester, publish, timeout: TIMEOUT }
    }

    /// Adds a header.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let greeting = client.request("greetings", "Ada").header("language", "de").await?;
    /// # Ok(()) }
    /// ```
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { publish: self.publish.header(name, value), ..self }
    }

    /// Says how long it waits in all, if not 30 s.
    ///
    /// ```no_run
    /// # use {felix_fila::felix::ReplyError, std::time::Duration};
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// match client.request("quotes", "eur").timeout(Duration::from_millis(200)).await {
    ///     Err(ReplyError::TimedOut(_) | ReplyError::NoResponders(_)) => println!("no quote now"),
    ///     reply => println!("{:?}", reply?.payload()),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(self) -> Result<Event, ReplyError> {
        let mut address = self.requester.address().await?;
        let mut publish = self.publish.header(REPLY_TO, &address.name);
        if let Some(key) = &address.key {
            publish = publish.header(REPLY_PROOF, key.prove(&address.name).to_string());
        }
        let lost = |_| ReplyError::OutcomeUnknown("the client's inbox has closed".into());
        tokio::select! {
            biased;
            Err(error) = publish.into_future() => Err(error.into()),
            reply = &mut address.reply => reply.map_err(lost),
        }
    }
}

impl<'a> IntoFuture for Request<'a> {
    type Output = Result<Event, ReplyError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let patience = self.timeout;
        Box::pin(async move {
            timeout(patience, self.run()).await.unwrap_or(Err(ReplyError::TimedOut(patience)))
        })
    }
}

/// The publish that answers `request` with `payload`.
pub(super) fn reply<'a>(
    publisher: &'a super::Publisher,
    request: &'a Event,
    payload: Bytes,
) -> Publish<'a> {
    let publish = publisher.publish(request.reply_to().unwrap_or_default(), payload);
    match request.headers().get(REPLY_PROOF) {
        Some(proof) => publish.header(REPLY_PROOF, proof),
        None => publish,
    }
}
