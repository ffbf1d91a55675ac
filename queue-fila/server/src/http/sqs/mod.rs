//! Amazon SQS's API. `docs/fila-sqs.md` says how it maps onto queues, and what is refused.

mod address;
mod attributes;
mod batch;
mod error;
mod form;
mod input;
mod message;
mod moves;
mod policies;
mod protection;
mod protocol;
mod queues;
mod receipt;
mod receive;
mod send;
mod signature;
mod tags;
mod xml;

use axum::{
    Router,
    extract::{Request, State},
    http::{Method, header::AUTHORIZATION},
    response::{IntoResponse, Response},
};
use felix_fila_admission::Room;
use felix_fila_http::{Peer, Refusal};
use fila_broker::{Client, clock::system_time};
use serde_json::Value;

use self::{
    address::Addresses,
    error::{Kind, Result},
    input::Input,
    protocol::Protocol,
    signature::Signature,
};
pub(super) use self::{protection::Protection, protocol::is_sqs};
use super::Current;
use crate::limits;

const RECEIVE: &str = "ReceiveMessage";

/// What an operation knows of its caller.
struct Sqs {
    client: Client,
    addresses: Addresses,
    /// The id of the caller's key, if auth is on.
    sender: Option<String>,
    /// The request's `X-Amzn-Trace-Id`.
    trace: Option<String>,
    protection: Protection,
}

/// A request that has been read and authenticated.
struct Call {
    sqs: Sqs,
    operation: String,
    input: Input,
    /// The memory that its body took.
    room: Room,
}

/// Answers whatever [`is_sqs`], at any path.
pub(super) fn routes(protection: Protection) -> Router<Current> {
    Router::new().fallback(move |State(current), peer: Peer, request: Request| {
        let protocol = Protocol::of(request.headers());
        // A receive may wait for long, and must hold no room meanwhile for the steps before.
        let read = Box::pin(read(current, peer.clone(), request, protection));
        async move {
            answer(read, &peer, &protocol).await.unwrap_or_else(|error| protocol.failure(error))
        }
    })
}

/// Words what the listener refuses. An AWS SDK shows the message only of an error in its own form.
pub(super) fn refuse(request: &Request, refusal: Refusal) -> Response {
    match is_sqs(request) || is_signed(request) {
        true => Protocol::of(request.headers()).failure(refusal.into()),
        false => refusal.into_response(),
    }
}

/// Whether a request is signed as SQS's clients do it, and is not for the JSON API.
pub(super) fn is_signed(request: &Request) -> bool {
    let signature = request.headers().get(AUTHORIZATION);
    signature.is_some_and(|value| value.as_bytes().starts_with(b"AWS4-HMAC-SHA256 "))
        && !request.uri().path().starts_with("/v1/")
}

async fn answer(
    call: impl Future<Output = Result<Box<Call>>>,
    peer: &Peer,
    protocol: &Protocol,
) -> Result<Response> {
    let mut call = call.await?;
    let Call { sqs, operation, input, room } = &mut *call;
    let input = std::mem::take(input);
    if operation != RECEIVE {
        return Ok(protocol.answer(operation, &Box::pin(sqs.run(operation, input)).await?));
    }
    drop(room.take());
    let (messages, room) = sqs.receive(input, protocol.is_query).await?;
    Ok(protocol.label(peer.send(protocol.received(&messages), room)))
}

async fn read(
    current: Current,
    peer: Peer,
    request: Request,
    protection: Protection,
) -> Result<Box<Call>> {
    let (operations, (head, body)) = (current.operations()?, request.into_parts());
    operations.check_fresh()?;
    let signature = Signature::parse(&head);
    let addresses = Addresses::new(&head, &peer, signature.as_ref().ok().map(Signature::region));
    // A stranger's body is not read until it has named a key.
    let (session, proof) = if operations.keyring().is_enabled() {
        let signature = signature?;
        let master = operations.sqs_master_key();
        let signer = operations.keyring().signer(signature.key_id(), master, peer.addr());
        let (secret, session) = signer.map_err(|why| Kind::InvalidClientTokenId.because(why))?;
        (session, Some((signature, secret)))
    } else if head.method == Method::GET && !head.headers.contains_key(AUTHORIZATION) {
        return Err(Kind::MissingAuthenticationToken.because(
            "with auth off, a GET needs an Authorization header, or any link could make it",
        ));
    } else {
        (peer.authenticate(operations.keyring(), &head.headers)?, None)
    };
    let (body, room) = peer.read_body(body, limits::SQS_BODY_BYTES).await?;
    if let Some((signature, secret)) = &proof {
        signature.verify(secret.expose(), &head, &body, system_time()).inspect_err(|why| {
            let key = Some(session.key_id());
            felix_fila_auth::audit::refused(key, peer.addr(), "authenticate", &why.message)
        })?;
        peer.admit()?;
    }
    let ((operation, mut input), length) = (Protocol::read(&head, &body)?, body.len());
    drop(body);
    input.default_queue(address::split_path(head.uri.path()).1);
    let sender = proof.map(|_| session.key_id().to_owned());
    let trace = head.headers.get("x-amzn-trace-id").and_then(|it| Some(it.to_str().ok()?.into()));
    let sqs = Sqs { client: operations.client(session), addresses, sender, trace, protection };
    if operation == RECEIVE && length > limits::SQS_RECEIVE_BYTES {
        let most = limits::SQS_RECEIVE_BYTES;
        return Err(error::invalid(format!("a ReceiveMessage may have {most} bytes")));
    }
    Ok(Box::new(Call { sqs, operation, input, room }))
}

/// For the fuzz target: how many parameters a form has, or none if it is refused.
pub fn fuzz_sqs_form(form: &[u8]) -> Option<usize> {
    form::parse("", form).ok().map(|tree| tree.len())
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
            "AddPermission" => self.add_permission(input).await,
            "RemovePermission" => self.remove_permission(input).await,
            _ => Err(Kind::InvalidAction.because(format!("SQS has no operation {operation:?}"))),
        }
    }
}
