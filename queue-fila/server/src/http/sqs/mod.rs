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
    extract::{Request, State},
    http::{
        HeaderValue,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use felix_fila_http::{Peer, Refusal};
use fila_broker::{Client, clock::system_time};
use serde_json::Value;

use self::{
    address::{ACCOUNT, Addresses},
    attempts::Attempts,
    error::{Error, Kind, Result},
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

/// Words what the listener refuses. An AWS SDK shows the message only of an error in its own form.
pub(super) fn refuse(request: &Request, refusal: Refusal) -> Response {
    match request.headers().contains_key(TARGET) {
        true => Error::from(refusal).into_response(),
        false if is_signed(request) => Error::from(refusal).into_xml(),
        false => refusal.into_response(),
    }
}

/// Whether a request is signed as SQS's clients do it, and is not for the JSON API.
pub(super) fn is_signed(request: &Request) -> bool {
    let signature = request.headers().get(AUTHORIZATION);
    signature.is_some_and(|value| value.as_bytes().starts_with(b"AWS4-HMAC-SHA256 "))
        && !request.uri().path().starts_with("/v1/")
}

async fn respond(
    current: Current,
    peer: Peer,
    request: Request,
    attempts: Arc<Attempts>,
) -> Response {
    let target = request.headers().get(TARGET).and_then(|target| target.to_str().ok());
    let mut response = match target.map(str::to_owned) {
        None => error::query_protocol().into_xml(),
        Some(target) => match answer(&current, &peer, &target, request, attempts).await {
            Ok(answer) => ([(CONTENT_TYPE, JSON)], answer).into_response(),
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
) -> Result<Response> {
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
    let operation = target.strip_prefix("AmazonSQS.").unwrap_or_default();
    let is_receive = operation == "ReceiveMessage";
    let limit = if is_receive { limits::SQS_RECEIVE_BYTES } else { limits::SQS_BODY_BYTES };
    let (body, room) = peer.read_body(body, limit).await?;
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
    if is_receive {
        drop(room);
        let (text, room) = sqs.receive(input, peer).await?;
        return Ok(peer.send(text, room));
    }
    Ok(sqs.run(operation, input).await?.to_string().into_response())
}

impl Sqs {
    async fn run(&self, operation: &str, input: Input) -> Result<Value> {
        match operation {
            "SendMessage" => self.send(input).await,
            "SendMessageBatch" => self.send_batch(input).await,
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
