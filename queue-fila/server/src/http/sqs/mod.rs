//! Amazon SQS's JSON protocol. `docs/fila-sqs.md` says how it maps onto queues, and what is refused.

mod address;
mod attempts;
mod attributes;
mod batch;
mod error;
mod input;
mod message;
mod moves;
mod policies;
mod queues;
mod receipt;
mod receive;
mod send;
mod signature;
mod tags;

use std::sync::Arc;

use axum::{
    Router,
    body::HttpBody,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use felix_fila_auth::Remote;
use felix_fila_http::{Peer, Refusal, read_body};
use fila_broker::{Client, clock::system_time};
use serde_json::Value;

use self::{
    address::{ACCOUNT, Addresses},
    attempts::Attempts,
    error::{Kind, Result},
    input::Input,
    signature::Signature,
};
use super::Current;
use crate::limits;

const JSON: HeaderValue = HeaderValue::from_static("application/x-amz-json-1.0");
/// The header that names the operation.
const TARGET: &str = "x-amz-target";

/// What an operation knows of its caller.
struct Sqs {
    client: Client,
    addresses: Addresses,
    /// The id of the caller's key, if auth is on.
    sender: Option<String>,
    attempts: Arc<Attempts>,
}

/// Some SDKs post to the endpoint, and some to the queue's URL.
pub(super) fn routes() -> Router<Current> {
    let attempts = Arc::new(Attempts::default());
    let handler = post(move |State(current), peer, request| {
        respond(current, peer, request, attempts.clone())
    });
    Router::new().route(&format!("/{ACCOUNT}/{{queue}}"), handler.clone()).route("/", handler)
}

/// Refuses another host. An AWS SDK shows the message only of an error in its own form.
pub(super) fn refuse_remote(headers: &HeaderMap, remote: Remote) -> Response {
    match headers.contains_key(TARGET) {
        true => Kind::AccessDenied.because(remote).into_response(),
        false => Refusal::from(remote).into_response(),
    }
}

async fn respond(
    current: Current,
    peer: Peer,
    request: Request,
    attempts: Arc<Attempts>,
) -> Response {
    let target = request.headers().get(TARGET).and_then(|target| target.to_str().ok());
    let mut response = match target.map(str::to_owned) {
        None => error::query_protocol(),
        Some(target) => match answer(&current, &peer, &target, request, attempts).await {
            Ok(result) => ([(CONTENT_TYPE, JSON)], result.to_string()).into_response(),
            Err(error) => error.into_response(),
        },
    };
    let id = address::uuid(fastrand::u64(..), fastrand::u64(..));
    response.headers_mut().extend(id.parse().map(|id| (error::REQUEST_ID, id)));
    response
}

async fn answer(
    current: &Current,
    peer: &Peer,
    target: &str,
    request: Request,
    attempts: Arc<Attempts>,
) -> Result<Value> {
    let (operations, (head, body)) = (current.operations()?, request.into_parts());
    operations.check_fresh()?;
    let signature = Signature::parse(&head.headers);
    let addresses = Addresses::new(&head, peer, signature.as_ref().ok().map(Signature::region));
    // A stranger's body is not read until it has named a key.
    let (session, proof) = if operations.keyring().is_enabled() {
        let signature = signature?;
        let master = operations.sqs_master_key();
        let signer = operations.keyring().signer(signature.key_id(), master, peer.addr());
        let (secret, session) = signer.map_err(|why| Kind::InvalidClientTokenId.because(why))?;
        (session, Some((signature, secret)))
    } else {
        (peer.authenticate(operations.keyring(), &head.headers)?, None)
    };
    let size = body.size_hint().upper().map_or(limits::SQS_BODY_BYTES, |size| size as usize);
    let mut room = operations.reserve_body(size.min(limits::SQS_BODY_BYTES)).await;
    let body = read_body(body, limits::SQS_BODY_BYTES).await?;
    // If its size was not declared, a long poll must not keep room for the largest.
    drop(room.split(room.bytes().saturating_sub(body.len())));
    if let Some((signature, secret)) = &proof {
        signature.verify(secret.expose(), &head, &body, system_time()).inspect_err(|why| {
            let key = Some(session.key_id());
            felix_fila_auth::audit::refused(key, peer.addr(), "authenticate", &why.message)
        })?;
        peer.admit()?;
    }
    let input = Input::parse(&body)?;
    drop(body);
    let sender = proof.map(|_| session.key_id().to_owned());
    let sqs = Sqs { client: operations.client(session), addresses, sender, attempts };
    sqs.run(target.strip_prefix("AmazonSQS.").unwrap_or_default(), input).await
}

impl Sqs {
    async fn run(&self, operation: &str, input: Input) -> Result<Value> {
        match operation {
            "SendMessage" => self.send(input).await,
            "SendMessageBatch" => self.send_batch(input).await,
            "ReceiveMessage" => self.receive(input).await,
            "DeleteMessage" => self.settle(input, receipt::deletion).await,
            "DeleteMessageBatch" => self.settle_batch(input, receipt::deletion).await,
            "ChangeMessageVisibility" => self.settle(input, receipt::visibility).await,
            "ChangeMessageVisibilityBatch" => self.settle_batch(input, receipt::visibility).await,
            _ => Box::pin(self.administer(operation, input)).await,
        }
    }

    async fn administer(&self, operation: &str, input: Input) -> Result<Value> {
        match operation {
            "CreateQueue" => self.create_queue(input).await,
            "GetQueueUrl" => self.queue_url(input).await,
            "ListQueues" => self.list_queues(input).await,
            "ListDeadLetterSourceQueues" => self.list_sources(input).await,
            "GetQueueAttributes" => self.attributes(input).await,
            "SetQueueAttributes" => self.set_attributes(input).await,
            "PurgeQueue" => self.purge_queue(input).await,
            "DeleteQueue" => self.delete_queue(input).await,
            "ListQueueTags" => self.tags(input).await,
            "TagQueue" => self.tag(input).await,
            "UntagQueue" => self.untag(input).await,
            "StartMessageMoveTask" => self.start_move(input).await,
            "CancelMessageMoveTask" => self.cancel_move(input).await,
            "ListMessageMoveTasks" => self.list_moves(input).await,
            "AddPermission" | "RemovePermission" => Err(error::no_policies()),
            _ => Err(Kind::InvalidAction.because("X-Amz-Target names no operation of SQS")),
        }
    }
}
