//! Between the protocol's types and the core's.

use felix_fila_wire::fila::{self as wire, Code, WireError, limits};
use fila_core::{Action, Cause, Consumer, Delivery, LeaseKind, Misordered, Reason, Refusal, Side};

use crate::{format::content::Content, queue::Queue};

pub(crate) fn consumer(side: Side, consume: &wire::Consume) -> Consumer {
    let &wire::Consume { prefetch, limit, lease_ms, kind, .. } = consume;
    let kind = match kind {
        wire::LeaseKind::Attached => LeaseKind::Attached,
        wire::LeaseKind::Detached => LeaseKind::Detached,
        wire::LeaseKind::Receive(name) => LeaseKind::Receive(name),
    };
    Consumer { side, prefetch, limit, lease: lease_ms, kind }
}

pub(crate) fn action(action: wire::Action) -> Action<Content> {
    let kept = |error: Option<String>| {
        let cut = |text: String| text[..text.floor_char_boundary(limits::ERROR_BYTES)].to_owned();
        error.filter(|text| !text.is_empty()).map(cut)
    };
    match action {
        wire::Action::Ack => Action::Ack,
        wire::Action::Complete { result, cost } => {
            Action::Complete { result: result.map(|it| Box::new(Content::of_result(it))), cost }
        }
        wire::Action::Nack { delay_ms, error } => {
            Action::Nack { delay: delay_ms, error: kept(error) }
        }
        wire::Action::Reject(error) => Action::Reject(kept(error)),
        wire::Action::Progress(length, done) => Action::Progress(length, done),
        wire::Action::BackOff { hold_ms, throttle } => Action::BackOff(hold_ms, throttle),
        wire::Action::Extend(length) => Action::Extend(length),
        wire::Action::Release => Action::Release,
        wire::Action::Abandon => Action::Abandon,
        wire::Action::Discard => Action::Discard,
        wire::Action::Hide(span) => Action::Hide(span),
    }
}

pub(crate) fn delivery(queue: &Queue, delivery: &Delivery, content: Content) -> wire::Delivery {
    let Delivery { seq, lease, message, at } = delivery;
    wire::Delivery {
        id: queue.id(*seq),
        token: lease.token,
        lease_ms: lease.length,
        attempt: message.attempts.saturating_add(1),
        enqueued_at: message.enqueued_at,
        delivered_at: *at,
        first_leased_at: message.first_leased_at().unwrap_or(lease.given_at()),
        fairness_key: message.key.name().map(str::to_owned),
        cause: message.cause().map(cause),
        headers: content.headers,
        payload: content.payload,
    }
}

pub(crate) fn cause(cause: &Cause) -> wire::Cause {
    let reason = match cause.reason {
        Reason::Nack => wire::Reason::Nack,
        Reason::LeaseExpired => wire::Reason::LeaseExpired,
        Reason::TtlExpired => wire::Reason::TtlExpired,
    };
    wire::Cause { reason, attempts: cause.attempts, at: cause.at, error: cause.error.clone() }
}

/// The fault for a refused message. `detail` is known unless the request is a repeat.
pub(crate) fn refusal(queue: &Queue, refusal: Refusal, detail: Option<String>) -> WireError {
    let (code, message) = match refusal {
        Refusal::Invalid => (Code::INVALID, "one of the message's values is not allowed"),
        Refusal::Script => (Code::SCRIPT, "on_enqueue failed on the message"),
        Refusal::DiskFull => (
            Code::DISK_FULL,
            "the server's disk is nearly full; consume or purge messages, or add space",
        ),
        Refusal::QueueFull => {
            (Code::BACKLOG_FULL, "the queue has as many messages as its max_backlog allows")
        }
        Refusal::KeyFull => (
            Code::BACKLOG_FULL,
            "the fairness key has as many messages as the queue's max_backlog_per_key allows",
        ),
        Refusal::DedupFull => (
            Code::LIMIT,
            "the queue remembers 10 million idempotency keys, which is its limit; shorten its dedup window",
        ),
    };
    let mut message = detail.unwrap_or_else(|| message.to_owned());
    if code == Code::BACKLOG_FULL
        && let dead @ 1.. = queue.read(|ledger| ledger.messages(Side::Dead).len())
    {
        let name = queue.name_of(Side::Dead);
        message += &format!(
            ", counting its dead letters; \"{name}\" holds {dead} in all, so consume or purge that, \
             or redrive it once the failure is fixed"
        );
    }
    WireError::refused(code, message)
}

pub(crate) fn misordered(misordered: Misordered) -> WireError {
    match misordered {
        Misordered::Gap => WireError::refused(
            Code::OUT_OF_SEQUENCE,
            "an earlier enqueue of this producer has not arrived",
        ),
        Misordered::Stale => WireError::unknown(
            Code::INVALID,
            "the producer has already gone past this sequence number",
        ),
        Misordered::TooManyProducers => WireError::refused(
            Code::LIMIT,
            "the queue has had a million producers in 15 minutes, which is its limit; reuse clients",
        ),
    }
}
