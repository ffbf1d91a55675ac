//! A connection's control stream: its subscriptions, and administration.

use felix_fila_auth::Kind;
use felix_fila_quic::FrameReader;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::control::{MAX_REQUEST_BYTES, Request, Role};
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::stats::MAX_ROWS;
use felix_fila_wire::felix::{NO_REPLY, from_json, kind, put_json};
use serde::Serialize;
use serde_json::Value;

use crate::access::{Operation, Permitted};
use crate::broker::Broker;
use crate::cluster::{self, Routing};
use crate::connection::Connection;
use crate::egress::Subscriptions;
use crate::replies::{End, Replies};

/// The control stream after the hello. Dropping it ends the connection's subscriptions.
pub(crate) struct Control<'a> {
    connection: &'a Connection,
    role: Role,
    replies: &'a Replies,
    subscriptions: Subscriptions,
}

impl<'a> Control<'a> {
    pub(crate) fn new(connection: &'a Connection, role: Role, replies: &'a Replies) -> Self {
        let subscriptions = Subscriptions::new(connection.clone());
        Self { connection, role, replies, subscriptions }
    }

    /// Serves requests in order until the stream ends.
    pub(crate) async fn serve(&self, mut reader: FrameReader) -> Result<(), End> {
        let limit = ("the limit of a control request", MAX_REQUEST_BYTES);
        let mut routing = Routing::new(&self.connection.broker);
        while let Some((head, id)) = self.replies.next_request(&mut reader, limit).await? {
            let outcome = match head.kind {
                kind::CREDIT => self.credit(Credit::decode(&reader.body().await?)?),
                kind::CONTROL => self.request(&reader.body().await?, &routing).await,
                kind::USE_VIEW => {
                    routing.hear(&mut reader, head.len).await?;
                    continue;
                }
                other => Err(DecodeError::UnknownKind(other).into()),
            };
            match outcome {
                Ok((permitted, reply)) => {
                    self.replies.send(permitted, id, |out| put_json(out, kind::REPLY, id, &reply));
                }
                Err(failure) => self.replies.fail(id, failure)?,
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Returns once a shutdown has got every subscription its last event.
    pub(crate) async fn drained(&self) {
        self.connection.broker.draining.cancelled().await;
        self.subscriptions.finish().await;
    }

    /// Sends the client each new view of the cluster. Returns only if its key has been revoked.
    pub(crate) async fn tell_of_views(&self) -> RequestError {
        let Connection { broker, side, .. } = self.connection;
        let Some(cluster) = &broker.cluster else { return std::future::pending().await };
        let mut changes = cluster.changes();
        while changes.changed().await.is_ok() {
            let permitted = match self.connection.permit(Operation::Control(&Request::View)) {
                Ok(permitted) => permitted,
                Err(revoked) => return revoked,
            };
            if let Some(view) = cluster.view(*side) {
                let put = |out: &mut _| put_json(out, kind::NEW_VIEW, NO_REPLY, &view);
                self.replies.volunteer(permitted, put);
            }
        }
        std::future::pending().await
    }

    /// Ends the subscriptions that the key's grants no longer cover.
    pub(crate) fn review(&self) {
        self.subscriptions.review();
    }

    fn credit(&self, credit: Credit) -> Result<(Permitted, Value), RequestError> {
        let permitted = self.connection.permit(Operation::Credit)?;
        self.subscriptions.grant(credit);
        Ok((permitted, Value::Null))
    }

    async fn request(
        &self,
        body: &[u8],
        routing: &Routing<'_>,
    ) -> Result<(Permitted, Value), RequestError> {
        let request = from_json(body)?;
        let permitted = self.connection.permit(Operation::Control(&request))?;
        if matches!(request, Request::Subscribe { .. }) {
            routing.check()?;
        }
        Ok((permitted, self.answer(request).await?))
    }

    async fn answer(&self, request: Request) -> Result<Value, RequestError> {
        let Connection { broker, side, .. } = self.connection;
        let session = self.connection.session.clone();
        match request {
            Request::Hello { .. } => {
                Err(RequestError::refused(Code::Invalid, "hello was already said"))
            }
            Request::Subscribe { .. } if self.role != Role::Event => {
                Err(RequestError::refused(Code::Invalid, "only an event connection can subscribe"))
            }
            Request::Subscribe { subscription, pattern, from, credit } => {
                self.subscriptions.open(subscription, &pattern, from, credit).map(|()| Value::Null)
            }
            Request::Unsubscribe { subscription } => {
                self.subscriptions.close(subscription);
                Ok(Value::Null)
            }
            Request::View => Ok(serde_json::json!(broker.welcome(*side).view)),
            Request::Stats => self.aside(|broker| Ok(broker.stats(MAX_ROWS))).await,
            Request::SetConfig { key, value } => {
                self.change("set_config", key, Some(value)).await.map(|_| Value::Null)
            }
            Request::GetConfig { key } => {
                self.aside(move |broker| Ok(broker.store.get(&key))).await
            }
            Request::ListConfig { prefix } => {
                self.aside(move |broker| {
                    // The broker's own keys are found without their prefix too.
                    let mut found = broker.store.list(&prefix);
                    found.retain(|key, _| session.allows(Kind::Config, key));
                    Ok(found)
                })
                .await
            }
            Request::DeleteConfig { key } => self.change("delete_config", key, None).await,
        }
    }

    /// Sets or deletes a key of the runtime store, and tells whether it had a value.
    async fn change(
        &self,
        operation: &'static str,
        key: String,
        value: Option<String>,
    ) -> Result<Value, RequestError> {
        let Connection { broker, session, .. } = self.connection;
        let subject = key.clone();
        let existed = match &broker.cluster {
            Some(cluster) => cluster::change(broker, cluster, &key, value).await?.into(),
            None => {
                self.aside(move |broker| broker.store.change(&key, value.as_deref(), &broker.hub))
                    .await?
            }
        };
        session.audit(operation, &subject);
        Ok(existed)
    }

    /// Does slow work off the I/O thread.
    async fn aside<T: Serialize>(
        &self,
        work: impl FnOnce(&Broker) -> Result<T, RequestError> + Send + 'static,
    ) -> Result<Value, RequestError> {
        let broker = self.connection.broker.clone();
        let task = tokio::task::spawn_blocking(move || {
            work(&broker).map(|value| serde_json::json!(value))
        });
        task.await
            .unwrap_or_else(|error| Err(RequestError::unknown(Code::Internal, error.to_string())))
    }
}
