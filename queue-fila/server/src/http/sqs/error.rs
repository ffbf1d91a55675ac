//! Errors as SQS gives them.

use std::fmt::Display;

use axum::{
    http::{HeaderName, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use felix_fila_http::Refusal;
use felix_fila_wire::fila::{Code, WireError};
use serde_json::{Value, json};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
/// No message repeats more of a request than this.
const MESSAGE_BYTES: usize = 1024;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Error {
    pub(super) kind: Kind,
    pub(super) message: String,
}

/// Declares each kind once: its name, its status, and its code in SQS's older protocol if that is
/// another. SDKs pick the exception by the first, and report the last as its code.
macro_rules! kinds {
    ($($kind:ident $status:literal $($code:literal)?,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Kind {
            $($kind,)*
        }

        impl Kind {
            fn parts(self) -> (&'static str, u16, &'static str) {
                match self {
                    $(Self::$kind => (stringify!($kind), $status, [$($code,)? stringify!($kind)][0]),)*
                }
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
    MessageNotInflight 400 "AWS.SimpleQueueService.MessageNotInflight",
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

pub(super) fn no_policies() -> Error {
    Kind::UnsupportedOperation.because("Fila has no IAM policies; use `fila auth grant`")
}

/// The refusal of a client that sends forms.
pub(super) fn query_protocol() -> Error {
    Kind::UnsupportedOperation.because(
        "the request has no X-Amz-Target; Fila speaks SQS's JSON protocol, which needs an AWS SDK \
         from 2024 or later",
    )
}

impl Error {
    /// As a client that sends forms expects it.
    pub(super) fn into_xml(self) -> Response {
        let (_, status, code) = self.kind.parts();
        let message = self.message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = format!(
            "<ErrorResponse><Error><Type>Sender</Type><Code>{code}</Code><Message>{message}\
             </Message></Error></ErrorResponse>"
        );
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        (status, [(CONTENT_TYPE, "text/xml")], body).into_response()
    }

    /// As an entry of a batch's `Failed`.
    pub(super) fn into_entry(self, id: String) -> Value {
        let (_, status, code) = self.kind.parts();
        let is_senders = status < 500 && self.kind != Kind::RequestThrottled;
        json!({ "Id": id, "SenderFault": is_senders, "Code": code, "Message": self.message })
    }

    /// For the operations that name a missing queue by another error.
    pub(super) fn if_missing(self, kind: Kind) -> Self {
        if self.kind == Kind::QueueDoesNotExist { Self { kind, ..self } } else { self }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (name, status, code) = self.kind.parts();
        let blame = if status < 500 { "Sender" } else { "Receiver" };
        let body =
            json!({ "__type": format!("com.amazonaws.sqs#{name}"), "message": self.message });
        (
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST),
            [(CONTENT_TYPE, super::JSON)],
            [("x-amzn-query-error", format!("{code};{blame}"))],
            body.to_string(),
        )
            .into_response()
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
