//! What can go wrong, one type per operation.

use felix_fila_wire::fila::{Code, Outcome, Response, WireError};

/// A failed call, before it is given its operation's type.
#[derive(Debug, Clone)]
pub(super) enum CallError {
    Refused(Code, String),
    Unavailable(String),
    Unknown(String),
    NotConfigured,
}

impl CallError {
    pub(super) fn invalid(why: impl ToString) -> Self {
        Self::Refused(Code::INVALID, why.to_string())
    }

    pub(super) fn misanswered() -> Self {
        Self::Unknown("the broker's answer does not fit the request".into())
    }

    /// The failure in an answer that is not the expected one.
    pub(super) fn of(response: Response) -> Self {
        match response {
            Response::Error(fault) => fault.into(),
            _ => Self::misanswered(),
        }
    }
}

impl From<WireError> for CallError {
    fn from(fault: WireError) -> Self {
        match fault.outcome {
            Outcome::Unknown => Self::Unknown(fault.message),
            Outcome::Refused => Self::Refused(fault.code, fault.message),
        }
    }
}

/// Why a client could not connect.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// An address or an option is not valid.
    #[error("{0}")]
    Invalid(String),
    /// No address answered. The text has the cause for each.
    #[error("cannot reach Fila at {0}")]
    Unreachable(String),
    /// Something answered, but not a broker that takes this client.
    #[error("{0}")]
    Incompatible(String),
    /// A certificate was not accepted, or only one side speaks TLS.
    #[error("{0}")]
    Tls(String),
    /// The API key or certificate is missing, wrong or revoked.
    #[error("{0}")]
    Unauthenticated(String),
}

/// Declares an operation's error: its own refusals, then the failures that every call has.
macro_rules! operation_error {
    (
        $(#[$doc:meta])* $name:ident, unknown => $unknown:ident,
        codes { $($(#[$code_doc:meta])* $code:ident => $variant:ident,)* }
        $($extra:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum $name {
            /// A name or value is not allowed, or is over its limit.
            #[error("{0}")]
            Invalid(String),
            $($(#[$code_doc])* #[error("{0}")] $variant(String),)*
            /// The client's API key or certificate is no longer accepted. Nothing happened.
            #[error("{0}")]
            Unauthenticated(String),
            /// The client's key lacks a grant. Nothing happened.
            #[error("{0}")]
            Denied(String),
            /// The broker refused for another reason. Nothing happened.
            #[error("{0}")]
            Refused(String),
            /// No broker took the call within the client's timeout. Nothing happened.
            #[error("{0}")]
            Unavailable(String),
            $($extra)*
            /// The [`Client`](crate::Client) was built without an address for Fila.
            #[error("this client has no Fila address: give one with Client::builder().fila(..)")]
            NotConfigured,
        }

        #[doc(hidden)]
        impl From<CallError> for $name {
            fn from(error: CallError) -> Self {
                match error {
                    CallError::Refused(Code::INVALID, why) => Self::Invalid(why),
                    CallError::Refused(Code::UNAUTHENTICATED, why) => Self::Unauthenticated(why),
                    CallError::Refused(Code::DENIED, why) => Self::Denied(why),
                    $(CallError::Refused(Code::$code, why) => Self::$variant(why),)*
                    CallError::Refused(_, why) => Self::Refused(why),
                    CallError::Unavailable(why) => Self::Unavailable(why),
                    CallError::Unknown(why) => Self::$unknown(why),
                    CallError::NotConfigured => Self::NotConfigured,
                }
            }
        }
    };
}

operation_error! {
    /// Why a message was not confirmed. Only after `OutcomeUnknown` may it be in the queue.
    EnqueueError, unknown => OutcomeUnknown,
    codes {
        /// The queue does not exist.
        NOT_FOUND => QueueNotFound,
        /// The backlog of the queue, or of the message's fairness key, is at its cap.
        BACKLOG_FULL => BacklogFull,
        /// The broker's disk is nearly full.
        DISK_FULL => DiskFull,
        /// The queue's `on_enqueue` hook failed.
        SCRIPT => Script,
    }
    /// The message was sent and no answer came. An idempotency key makes it safe to enqueue again.
    #[error("the message may or may not be enqueued: {0}")]
    OutcomeUnknown(String),
}

operation_error! {
    /// Why a consumer or worker did not start, or cannot go on.
    ConsumeError, unknown => Unavailable,
    codes {
        /// The queue does not exist, or was deleted.
        NOT_FOUND => QueueNotFound,
        /// A throttle of the same name is in force with another key.
        CONFLICT => ThrottleConflict,
    }
}

operation_error! {
    /// Why an ack, nack, extension or release was not confirmed.
    SettleError, unknown => OutcomeUnknown,
    codes {
        /// The queue was deleted.
        NOT_FOUND => QueueNotFound,
    }
    /// The lease has run out or was taken back, and another consumer may have the message.
    #[error("the lease is lost, and the message may be delivered again")]
    LeaseLost,
    /// The job was cancelled first, and is not delivered again.
    #[error("the job is cancelled")]
    Cancelled,
    /// The request was sent and no answer came.
    #[error("the message may or may not be delivered again: {0}")]
    OutcomeUnknown(String),
}

operation_error! {
    /// Why a record was not confirmed. Only after `OutcomeUnknown` may it be in the topic.
    PublishError, unknown => OutcomeUnknown,
    codes {
        /// The topic does not exist.
        NOT_FOUND => TopicNotFound,
        /// The topic is at its size limit, and a binding still needs its oldest records.
        BACKLOG_FULL => TopicFull,
        /// The broker's disk is nearly full.
        DISK_FULL => DiskFull,
    }
    /// The record was sent and no answer came. An idempotency key makes it safe to publish again.
    #[error("the record may or may not be published: {0}")]
    OutcomeUnknown(String),
}

operation_error! {
    /// Why a topic cannot be read.
    ReadError, unknown => Unavailable,
    codes {
        /// The topic does not exist, or was deleted.
        NOT_FOUND => TopicNotFound,
    }
}

operation_error! {
    /// Why an admin call failed.
    AdminError, unknown => OutcomeUnknown,
    codes {
        /// The queue, topic, binding, schedule, throttle or key does not exist, or the job is not known.
        NOT_FOUND => NotFound,
        /// The queue, topic, binding, schedule or certificate's key exists already, or another topic
        /// claims the streams.
        EXISTS => AlreadyExists,
        /// The job's state does not allow it, as when it has ended before a cancel.
        WRONG_STATE => WrongState,
        /// A script does not compile, or failed.
        SCRIPT => Script,
        /// A throttle of the same name is in force with another key.
        CONFLICT => ThrottleConflict,
    }
    /// The call was sent and no answer came.
    #[error("the call may or may not have taken effect: {0}")]
    OutcomeUnknown(String),
}
