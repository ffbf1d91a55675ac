//! A connection's control stream: its subscriptions, and administration.

use std::sync::Arc;

use felix_broker::Caller;
use felix_broker::cluster::{Cluster, Routing};
use felix_broker::stats::Stats;
use felix_broker::store::Store;
use felix_broker::subscribe::{AllowedPattern, Subscribe};
use felix_fila_quic::FrameReader;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::control::{MAX_REQUEST_BYTES, Origin, Request, Role};
use felix_fila_wire::felix::delivery::Credit;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::{NO_REPLY, Position, from_json, kind, put_json};
use serde::Serialize;
use serde_json::{Value, json};

use super::replies::{End, Replies};
use super::request_stream::read_view;
use super::subscriptions::Subscriptions;

/// The control stream after the hello.
pub(super) struct Control<'a> {
    pub(super) caller: &'a Caller,
    pub(super) role: Role,
    pub(super) replies: &'a Replies,
    pub(super) subscriptions: &'a Subscriptions,
    pub(super) subscribe: &'a Subscribe,
    pub(super) store: &'a Store,
    pub(super) stats: &'a Arc<Stats>,
    pub(super) cluster: &'a Cluster,
}

impl Control<'_> {
    /// Serves requests in order until the stream ends.
    pub(super) async fn serve(&self, mut reader: FrameReader) -> Result<(), End> {
        let limit = ("the limit of a control request", MAX_REQUEST_BYTES);
        let mut routing = self.cluster.routing();
        while let Some((head, id)) = self.replies.next_request(&mut reader, limit).await? {
            let outcome = match head.kind {
                kind::CREDIT => self.credit(Credit::decode(&reader.body().await?)?),
                kind::CONTROL => self.answer(&reader.body().await?, &routing).await,
                kind::USE_VIEW => {
                    routing.use_view(read_view(&mut reader, head.len).await?).await;
                    continue;
                }
                other => Err(DecodeError::UnknownKind(other).into()),
            };
            match outcome {
                Ok(reply) => self.replies.send(id, |out| put_json(out, kind::REPLY, id, &reply)),
                Err(error) => self.replies.fail(id, error)?,
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Sends the client each new view of the cluster. Returns only if its key has been revoked.
    pub(super) async fn push_views(&self) -> RequestError {
        let Some(membership) = self.cluster.membership() else {
            return std::future::pending().await;
        };
        let mut changes = membership.changes();
        loop {
            changes.next().await;
            if let Err(revoked) = self.caller.check_live("view") {
                return revoked;
            }
            if let Some(view) = membership.view(self.caller.side()) {
                self.replies.push(|out| put_json(out, kind::NEW_VIEW, NO_REPLY, &view));
            }
        }
    }

    fn credit(&self, credit: Credit) -> Result<Value, RequestError> {
        self.caller.check_live("credit")?;
        self.subscriptions.grant(credit);
        Ok(Value::Null)
    }

    fn check_subscribing(&self, routing: &Routing) -> Result<(), RequestError> {
        routing.check()?;
        let why = || RequestError::refused(Code::Invalid, "only an event connection can subscribe");
        (self.role == Role::Event).then_some(()).ok_or_else(why)
    }

    async fn answer(&self, body: &[u8], routing: &Routing) -> Result<Value, RequestError> {
        let (caller, invalid) = (self.caller, |why| RequestError::refused(Code::Invalid, why));
        Ok(match from_json(body)? {
            Request::Hello { .. } => return Err(invalid("hello was already said")),
            Request::Subscribe { subscription, pattern, from, credit, part, owner } => {
                let allowed =
                    AllowedPattern::new(caller, &pattern)?.acting_for(caller, owner.as_deref())?;
                self.check_subscribing(routing)?;
                json!(self.subscriptions.open(subscription, &allowed, (from, part), credit)?)
            }
            Request::Join { subscription, pattern, group, credit, part, resumes } => {
                let allowed =
                    AllowedPattern::new(caller, &pattern)?.in_group(caller, Some(&group))?;
                self.check_subscribing(routing)?;
                let from =
                    if resumes { Origin::Position(Position::new(0, 0)) } else { Origin::Latest };
                json!(self.subscriptions.open(subscription, &allowed, (from, part), credit)?)
            }
            Request::Drain { subscription } => {
                caller.check_live("drain")?;
                json!(self.subscriptions.drain(subscription))
            }
            Request::Unsubscribe { subscription, taken } => {
                caller.check_live("unsubscribe")?;
                json!(self.subscriptions.close(subscription, taken.unwrap_or(0)))
            }
            Request::ReplyKey { inbox, owner } => {
                json!(self.subscribe.reply_key(caller, &inbox, owner.as_deref())?)
            }
            Request::View => {
                caller.check_live("view")?;
                json!(self.cluster.view(caller.side()))
            }
            Request::Stats => large_json(self.stats.report(caller).await?).await?,
            Request::SetConfig { key, value } => json!(self.store.set(caller, &key, value).await?),
            Request::GetConfig { key } => json!(self.store.get(caller, key).await?),
            Request::ListConfig { prefix } => {
                large_json(self.store.list(caller, prefix).await?).await?
            }
            Request::DeleteConfig { key } => json!(self.store.delete(caller, &key).await?),
        })
    }
}

/// Converts a reply of thousands of rows off the I/O thread, where it would hold events up.
async fn large_json(reply: impl Serialize + Send + 'static) -> Result<Value, RequestError> {
    let converted = tokio::task::spawn_blocking(move || json!(reply)).await;
    converted.map_err(|error| RequestError::unknown(Code::Internal, error.to_string()))
}
