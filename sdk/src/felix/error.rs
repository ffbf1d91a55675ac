//! Why a call to Felix failed.

use std::time::Duration;

use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::error::{Code, Outcome, RequestError};
use quinn::ConnectionError;

/// A setting that could not be read or is out of range. It names the file and line or the
/// variable.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

impl From<felix_fila_config::Error> for ConfigError {
    fn from(error: felix_fila_config::Error) -> Self {
        Self(error.to_string())
    }
}

/// Why there is no connection to a broker. Nothing was sent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The client was given no address.
    #[error("this client has no Felix address: give one with Client::builder().felix(..)")]
    NotConfigured,
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// No broker answered.
    #[error("cannot reach a Felix broker at {addr}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The address as it was given.
        addr: String,
        /// What happened.
        reason: String,
    },
    /// The broker's certificate could not be verified.
    #[error("cannot trust the Felix broker at {addr}: {reason}")]
    #[non_exhaustive]
    Untrusted {
        /// The address as it was given.
        addr: String,
        /// What is wrong.
        reason: String,
    },
    /// The broker answered and would not have this client.
    #[error("the Felix broker refused the connection: {0}")]
    Refused(Refusal),
    /// The connection was lost, and this client does not reconnect.
    #[error("the connection to the Felix broker was lost: {0}")]
    Lost(String),
    /// The client was closed.
    #[error("the client is closed")]
    Closed,
}

/// A request that had no effect, and why.
///
/// ```no_run
/// # async fn example(client: felix_fila::felix::Client) {
/// use felix_fila::felix::{PublishError, RefusalKind};
///
/// if let Err(PublishError::Refused(refusal)) = client.publish("prices.eur", "1.08").await {
///     match refusal.kind() {
///         RefusalKind::Overloaded => println!("try again later"),
///         RefusalKind::Redirected => println!("ask {:?}", refusal.owner()),
///         _ => println!("{refusal}"),
///     }
/// }
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    kind: RefusalKind,
    message: String,
    owner: Option<String>,
}

/// The reason for a [`Refusal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A name or a value is not allowed.
    Invalid,
    /// The client's API key or certificate is missing, wrong or revoked.
    Unauthenticated,
    /// The client's key lacks a grant, which the message names.
    Denied,
    /// The request can never fit a limit, which the message names.
    TooLarge,
    /// There are already as many streams or subscriptions as a limit allows.
    LimitReached,
    /// The broker had no room in time. It may have later.
    Overloaded,
    /// The stream or cache key is another broker's, which [`Refusal::owner`] names. A
    /// [`ClusterClient`](super::ClusterClient) reports this only after following three.
    Redirected,
    /// The broker, or the change that was asked for, needs a control plane that does not answer.
    Unavailable,
    /// The event is a request, and nobody subscribes to its stream.
    NoResponders,
    /// Anything else.
    Other,
}

impl Refusal {
    /// The reason, for programs.
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// The `HOST:PORT` that a redirect points to, if the broker knew.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    pub(super) fn unauthenticated(message: String) -> Self {
        Self { kind: RefusalKind::Unauthenticated, message, owner: None }
    }
}

/// Any failure, before it is given its operation's type.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum CallError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Refused(Refusal),
    /// The broker said that it does not know the outcome.
    #[error("{0}")]
    Unknown(String),
    /// The connection ended with the request on it.
    #[error("the connection was lost: {0}")]
    Lost(String),
}

impl From<RequestError> for CallError {
    fn from(RequestError { code, outcome, message, owner }: RequestError) -> Self {
        let kind = match code {
            _ if outcome == Outcome::Redirect => RefusalKind::Redirected,
            Code::Unavailable => RefusalKind::Unavailable,
            Code::Invalid => RefusalKind::Invalid,
            Code::Unauthenticated => RefusalKind::Unauthenticated,
            Code::Denied => RefusalKind::Denied,
            Code::TooLarge => RefusalKind::TooLarge,
            Code::LimitReached => RefusalKind::LimitReached,
            Code::Overloaded => RefusalKind::Overloaded,
            Code::NoResponders => RefusalKind::NoResponders,
            _ => RefusalKind::Other,
        };
        match outcome {
            Outcome::Refused | Outcome::Redirect => Self::Refused(Refusal { kind, message, owner }),
            Outcome::Unknown => Self::Unknown(message),
        }
    }
}

impl CallError {
    pub(super) fn is_redirect(&self) -> bool {
        matches!(self, Self::Refused(why) if why.kind == RefusalKind::Redirected)
    }

    /// Something that the caller gave is not allowed.
    pub(super) fn invalid(error: DecodeError) -> Self {
        RequestError::from(error).into()
    }

    /// A reply that makes no sense.
    pub(super) fn garbled(error: DecodeError) -> Self {
        Self::Unknown(format!("the broker's reply is malformed: {error}"))
    }
}

macro_rules! request_error {
    ($(#[$doc:meta] $name:ident, $what:literal;)+) => {$(
        #[$doc]
        #[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum $name {
            /// There is no connection, and nothing was sent.
            #[error(transparent)]
            Connect(ConnectError),
            /// It was refused, and had no effect.
            #[error("the {what} was refused: {0}", what = $what)]
            Refused(Refusal),
            /// It may or may not have had its effect.
            #[error("the outcome of the {what} is unknown: {0}", what = $what)]
            OutcomeUnknown(String),
        }

        impl From<CallError> for $name {
            fn from(fault: CallError) -> Self {
                match fault {
                    CallError::Connect(error) => Self::Connect(error),
                    CallError::Refused(refusal) => Self::Refused(refusal),
                    CallError::Unknown(_) | CallError::Lost(_) => {
                        Self::OutcomeUnknown(fault.to_string())
                    }
                }
            }
        }
    )+};
}

request_error! {
    /// Why a publish or a flush failed.
    PublishError, "publish";
    /// Why a cache request failed.
    CacheError, "cache request";
    /// Why an administrative request failed.
    AdminError, "request";
}

/// Why a request has no reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplyError {
    /// There is no connection, and nothing was sent.
    #[error(transparent)]
    Connect(ConnectError),
    /// Nobody subscribes to its stream, so it went nowhere.
    #[error("there is no responder: {0}")]
    NoResponders(Refusal),
    /// It was refused, and went nowhere.
    #[error("the request was refused: {0}")]
    Refused(Refusal),
    /// No reply came in time. A responder may have acted on it, or may yet.
    #[error("no reply came within {0:?}")]
    TimedOut(Duration),
    /// It, or the way for its reply, was lost. A responder may have acted on it.
    #[error("the outcome of the request is unknown: {0}")]
    OutcomeUnknown(String),
}

impl From<PublishError> for ReplyError {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Connect(error) => Self::Connect(error),
            PublishError::Refused(why) if why.kind == RefusalKind::NoResponders => {
                Self::NoResponders(why)
            }
            PublishError::Refused(why) => Self::Refused(why),
            PublishError::OutcomeUnknown(why) => Self::OutcomeUnknown(why),
        }
    }
}

/// Why a subscription could not start, or has ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    /// There is no connection, and the client has given up on making one.
    #[error(transparent)]
    Connect(ConnectError),
    /// The broker, or a limit of the client, refused. A live subscription ends with this when its
    /// key loses the grant for it.
    #[error("the subscription was refused: {0}")]
    Refused(Refusal),
}

impl From<CallError> for SubscribeError {
    fn from(fault: CallError) -> Self {
        match fault {
            CallError::Connect(error) => Self::Connect(error),
            CallError::Refused(refusal) => Self::Refused(refusal),
            CallError::Unknown(reason) | CallError::Lost(reason) => {
                Self::Connect(ConnectError::Lost(reason))
            }
        }
    }
}

impl From<SubscribeError> for ReplyError {
    fn from(error: SubscribeError) -> Self {
        match error {
            SubscribeError::Connect(error) => Self::Connect(error),
            SubscribeError::Refused(why) => Self::Refused(why),
        }
    }
}

/// Why a connection ended, in a user's words.
pub(super) fn describe(error: &ConnectionError) -> String {
    match error {
        ConnectionError::ApplicationClosed(close) if !close.reason.is_empty() => {
            String::from_utf8_lossy(&close.reason).into()
        }
        ConnectionError::TimedOut => "nothing was heard for the idle timeout".into(),
        ConnectionError::Reset => "the broker has restarted, or given up on it".into(),
        ConnectionError::LocallyClosed => "the client closed it".into(),
        other => other.to_string(),
    }
}
