//! Errors as SQS gives them.

use std::fmt::Display;

use axum::http::StatusCode;
use felix_fila_http::Refusal;
use felix_fila_wire::fila::{Code, WireError};
use serde_json::{Value, json};

/// No message repeats more of a request than this.
const MESSAGE_BYTES: usize = 1024;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Error {
    pub(super) kind: Kind,
    pub(super) message: String,
}

/// Declares each kind once: its name, its status, and its code in the Query protocol if that is
/// another. SDKs pick the exception by the first, and report the last as its code.
macro_rules! kinds {
    ($($kind:ident $status:literal $($code:literal)?,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub(super) fn parts(self) -> (&'static str, StatusCode, &'static str) {
                let (name, status, code) = match self {
                    $(Self::$kind => (stringify!($kind), $status, [$($code,)? stringify!($kind)][0]),)*
                };
                (name, StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), code)
            }
        }
    };
}

kinds! {
    AccessDenied 403,
    BatchEntryIdsNotDistinct 400 "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    BatchRequestTooLong 400 "AWS.SimpleQueueService.BatchRequestTooLong",
    EmptyBatchRequest 400 "AWS.SimpleQueueService.EmptyBatchRequest",
    IncompleteSignature 400,
    InternalFailure 500,
    InvalidAction 400,
    InvalidAddress 404,
    InvalidAttributeName 400,
    InvalidAttributeValue 400,
    InvalidBatchEntryId 400 "AWS.SimpleQueueService.InvalidBatchEntryId",
    InvalidClientTokenId 403,
    InvalidMessageContents 400,
    InvalidParameterValue 400,
    MalformedQueryString 404,
    MissingAction 400,
    MissingAuthenticationToken 403,
    MissingParameter 400,
    OverLimit 403,
    QueueDoesNotExist 400 "AWS.SimpleQueueService.NonExistentQueue",
    QueueNameExists 400 "QueueAlreadyExists",
    ReceiptHandleIsInvalid 404,
    RequestThrottled 403,
    ResourceNotFoundException 404,
    SerializationException 400,
    ServiceUnavailable 503,
    SignatureDoesNotMatch 403,
    TooManyEntriesInBatchRequest 400 "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
    UnsupportedOperation 400 "AWS.SimpleQueueService.UnsupportedOperation",
}

impl Kind {
    pub(super) fn because(self, why: impl Display) -> Error {
        let mut message = why.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Error { kind: self, message }
    }
}

pub(super) fn invalid(why: impl Display) -> Error {
    Kind::InvalidParameterValue.because(why)
}

impl Error {
    /// As an entry of a batch's `Failed`.
    pub(super) fn into_entry(self, id: String) -> Value {
        let (_, status, code) = self.kind.parts();
        let is_senders = status.is_client_error() && self.kind != Kind::RequestThrottled;
        json!({ "Id": id, "SenderFault": is_senders, "Code": code, "Message": self.message })
    }

    /// For the operations that name a missing queue by another error.
    pub(super) fn if_missing(self, kind: Kind) -> Self {
        if self.kind == Kind::QueueDoesNotExist { Self { kind, ..self } } else { self }
    }
}

impl From<WireError> for Error {
    fn from(fault: WireError) -> Self {
        let kind = match fault.code {
            Code::INVALID | Code::SCRIPT | Code::CONFLICT => Kind::InvalidParameterValue,
            Code::NOT_FOUND => Kind::QueueDoesNotExist,
            Code::EXISTS => Kind::QueueNameExists,
            Code::LIMIT => Kind::OverLimit,
            // SDKs back off and try again, which is what a full backlog asks of them.
            Code::BACKLOG_FULL => Kind::RequestThrottled,
            Code::UNAUTHENTICATED => Kind::InvalidClientTokenId,
            Code::DENIED => Kind::AccessDenied,
            Code::STORAGE => Kind::InternalFailure,
            _ => Kind::ServiceUnavailable,
        };
        kind.because(fault.message)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.status {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => invalid(refusal.message),
            StatusCode::FORBIDDEN => Kind::AccessDenied.because(refusal.message),
            _ => Kind::ServiceUnavailable.because(refusal.message),
        }
    }
}
