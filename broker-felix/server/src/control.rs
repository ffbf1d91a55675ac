//! A connection's control stream: its hello, its subscriptions, and administration.

use std::sync::Arc;

use felix_fila_tls::quic::FrameReader;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::control::{MAX_REQUEST_BYTES, Request, Role, Versioned};
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, Failure};
use felix_fila_wire::felix::stats::MAX_ROWS;
use felix_fila_wire::felix::{VERSION, from_json, kind, put_json};
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::broker::Broker;
use crate::connection::Connection;
use crate::egress::Subscriptions;
use crate::limits::HELLO_BYTES;
use crate::replies::{End, Replies};

/// Reads the hello that opens a connection, and answers it.
pub(crate) async fn greet(
    broker: &Broker,
    reader: &mut FrameReader,
    replies: &Replies,
    deadline: Instant,
) -> Result<Role, End> {
    let not_hello = || End::from(DecodeError::Invalid("the first frame must be a hello".into()));
    let first = async {
        match replies.next_request(reader, ("the limit of a hello", HELLO_BYTES)).await? {
            Some((head, id)) if head.kind == kind::CONTROL => Ok((id, reader.body().await?)),
            _ => Err(not_hello()),
        }
    };
    let late = || End::Fault(Failure::refused(Code::Timeout, "no whole hello came in time"));
    let (id, body) = timeout_at(deadline, first).await.map_err(|_| late())??;
    // Another version's hello may differ in every other field.
    if let Ok(Versioned { version }) = from_json(&body)
        && version != VERSION
    {
        let why =
            format!("this broker speaks protocol version {VERSION}, and the client {version}");
        let failure = Failure::refused(Code::UnsupportedVersion, why);
        replies.fail(id, failure.clone())?;
        return Err(End::Fault(failure));
    }
    let Request::Hello { role, .. } = from_json(&body)? else { return Err(not_hello()) };
    replies.send(id, |out| put_json(out, kind::REPLY, id, &broker.welcome()));
    Ok(role)
}

/// The control stream after the hello. Dropping it ends the connection's subscriptions.
pub(crate) struct Control<'a> {
    broker: &'a Arc<Broker>,
    role: Role,
    replies: &'a Replies,
    subscriptions: Subscriptions,
}

impl<'a> Control<'a> {
    pub(crate) fn new(connection: &'a Connection, role: Role, replies: &'a Replies) -> Self {
        let subscriptions = Subscriptions::new(connection.clone());
        Self { broker: &connection.broker, role, replies, subscriptions }
    }

    /// Serves requests in order until the stream ends.
    pub(crate) async fn serve(&self, mut reader: FrameReader) -> Result<(), End> {
        let limit = ("the limit of a control request", MAX_REQUEST_BYTES);
        while let Some((head, id)) = self.replies.next_request(&mut reader, limit).await? {
            let outcome = match head.kind {
                kind::CREDIT => {
                    self.subscriptions.grant(Credit::decode(&reader.body().await?)?);
                    Ok(Value::Null)
                }
                kind::CONTROL => match from_json(&reader.body().await?) {
                    Ok(request) => self.answer(request).await,
                    Err(error) => Err(error.into()),
                },
                other => Err(DecodeError::UnknownKind(other).into()),
            };
            match outcome {
                Ok(reply) => self.replies.send(id, |out| put_json(out, kind::REPLY, id, &reply)),
                Err(failure) => self.replies.fail(id, failure)?,
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Returns once a shutdown has got every subscription its last event.
    pub(crate) async fn drained(&self) {
        self.broker.draining.cancelled().await;
        self.subscriptions.finish().await;
    }

    async fn answer(&self, request: Request) -> Result<Value, Failure> {
        match request {
            Request::Hello { .. } => Err(Failure::refused(Code::Invalid, "hello was already said")),
            Request::Subscribe { .. } if self.role != Role::Event => {
                Err(Failure::refused(Code::Invalid, "only an event connection can subscribe"))
            }
            Request::Subscribe { subscription, pattern, from, credit } => {
                self.subscriptions.open(subscription, &pattern, from, credit).map(|()| Value::Null)
            }
            Request::Unsubscribe { subscription } => {
                self.subscriptions.close(subscription);
                Ok(Value::Null)
            }
            Request::Stats => self.aside(|broker| Ok(broker.stats(MAX_ROWS))).await,
            Request::SetConfig { key, value } => {
                self.aside(move |broker| broker.store.set(&key, &value, &broker.hub)).await
            }
            Request::GetConfig { key } => {
                self.aside(move |broker| Ok(broker.store.get(&key))).await
            }
            Request::ListConfig { prefix } => {
                self.aside(move |broker| Ok(broker.store.list(&prefix))).await
            }
            Request::DeleteConfig { key } => {
                self.aside(move |broker| broker.store.delete(&key, &broker.hub)).await
            }
        }
    }

    /// Does slow work off the I/O thread.
    async fn aside<T: Serialize>(
        &self,
        work: impl FnOnce(&Broker) -> Result<T, Failure> + Send + 'static,
    ) -> Result<Value, Failure> {
        let broker = self.broker.clone();
        let task = tokio::task::spawn_blocking(move || {
            work(&broker).map(|value| serde_json::json!(value))
        });
        task.await.unwrap_or_else(|error| Err(Failure::unknown(Code::Internal, error.to_string())))
    }
}
