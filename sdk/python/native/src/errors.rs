//! The SDK's errors, as the exceptions of `felix_fila.errors`.

use std::fmt::Display;

use felix_fila::felix::{self, RefusalKind};
use felix_fila::fila;
use pyo3::prelude::*;

/// An exception that is yet to be made, so it needs no interpreter.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    class: &'static str,
    message: String,
}

impl Failure {
    pub(crate) fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new("Invalid", message)
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { class, message }: Failure) -> Self {
        Python::attach(|py| {
            let errors = py.import("felix_fila.errors");
            let made = errors.and_then(|errors| errors.getattr(class)?.call1((message,)));
            made.map_or_else(|error| error, Self::from_value)
        })
    }
}

/// Gives the class of each variant of an error. Any other is a plain `Refused`.
macro_rules! classes {
    ($($error:path { $($variant:pat => $class:expr,)* })*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                use $error::*;
                let class = match &error {
                    $($variant => $class,)*
                    _ => "Refused",
                };
                Self::new(class, error)
            }
        }
    )*};
}

/// The same, with the variants that every call to Fila has.
macro_rules! fila_classes {
    ($($error:path { $($own:tt)* })*) => {
        classes! {$($error {
            Invalid(_) => "Invalid",
            Unauthenticated(_) => "Unauthenticated",
            Denied(_) => "Denied",
            Unavailable(_) => "Unavailable",
            $($own)*
        })*}
    };
}

/// The same, for errors of Felix that have only the usual variants.
macro_rules! felix_classes {
    ($($error:path),*) => {
        classes! {$($error {
            Connect(error) => connect_class(error),
            Refused(refusal) => refusal_class(refusal),
            OutcomeUnknown(_) => "OutcomeUnknown",
        })*}
    };
}

fila_classes! {
    fila::EnqueueError {
        QueueNotFound(_) => "NotFound",
        BacklogFull(_) | DiskFull(_) => "Full",
        Script(_) => "ScriptFailed",
        OutcomeUnknown(_) => "OutcomeUnknown",
    }
    fila::ConsumeError {
        QueueNotFound(_) => "NotFound",
        ThrottleConflict(_) => "Conflict",
    }
    fila::SettleError {
        QueueNotFound(_) => "NotFound",
        LeaseLost => "LeaseLost",
        Cancelled => "JobCancelled",
        OutcomeUnknown(_) => "OutcomeUnknown",
    }
    fila::PublishError {
        TopicNotFound(_) => "NotFound",
        TopicFull(_) | DiskFull(_) => "Full",
        OutcomeUnknown(_) => "OutcomeUnknown",
    }
    fila::ReadError {
        TopicNotFound(_) => "NotFound",
    }
    fila::AdminError {
        NotFound(_) => "NotFound",
        AlreadyExists(_) => "AlreadyExists",
        WrongState(_) => "WrongState",
        Script(_) => "ScriptFailed",
        ThrottleConflict(_) => "Conflict",
        OutcomeUnknown(_) => "OutcomeUnknown",
    }
}

felix_classes!(felix::PublishError, felix::CacheError, felix::AdminError);

classes! {
    fila::ConnectError {
        Invalid(_) => "Invalid",
        Unreachable(_) | Incompatible(_) | Tls(_) => "Unavailable",
        Unauthenticated(_) => "Unauthenticated",
    }
    felix::SubscribeError {
        Connect(error) => connect_class(error),
        Refused(refusal) => refusal_class(refusal),
    }
    felix::ReplyError {
        Connect(error) => connect_class(error),
        NoResponders(refusal) | Refused(refusal) => refusal_class(refusal),
        TimedOut(_) => "TimedOut",
        OutcomeUnknown(_) => "OutcomeUnknown",
    }
}

impl From<felix::ConnectError> for Failure {
    fn from(error: felix::ConnectError) -> Self {
        Self::new(connect_class(&error), error)
    }
}

fn connect_class(error: &felix::ConnectError) -> &'static str {
    match error {
        felix::ConnectError::Config(_) => "Invalid",
        felix::ConnectError::Refused(refusal) => refusal_class(refusal),
        _ => "Unavailable",
    }
}

fn refusal_class(refusal: &felix::Refusal) -> &'static str {
    match refusal.kind() {
        RefusalKind::Invalid | RefusalKind::TooLarge => "Invalid",
        RefusalKind::Unauthenticated => "Unauthenticated",
        RefusalKind::Denied => "Denied",
        RefusalKind::LimitReached | RefusalKind::Overloaded => "Full",
        RefusalKind::Unavailable => "Unavailable",
        RefusalKind::NoResponders => "NoResponders",
        _ => "Refused",
    }
}
