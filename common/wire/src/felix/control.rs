//! Control requests and their replies, which are JSON.

use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

use super::Position;
use super::cluster::{Via, View};
use super::cursor::Cursor;
use super::error::{Code, RequestError};

/// The longest frame that a broker accepts on a control stream.
pub const MAX_REQUEST_BYTES: usize = 1024 * 1024;
/// The longest control reply or error that a client has to accept.
pub const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;

/// The streams that a client may open on a publish or cache connection, besides the control stream.
pub const MAX_REQUEST_STREAMS: usize = 16;

/// What a connection is for. It decides the connection's windows and what its streams carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Role {
    Publish,
    Event,
    Cache,
}

/// Where a subscription begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// With the next event published.
    #[default]
    Latest,
    /// With the oldest event kept.
    Earliest,
    /// With this event.
    Position(Position),
}

/// Which of a pattern's streams a subscription is for. One that does not say is refused if any of
/// them is durable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Those that this broker owns, and keeps in memory.
    Memory,
    /// All that are durable: from the cursor, if there is one.
    Durable(Option<Cursor>),
}

/// The body of a `CONTROL` frame.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Request {
    /// The first frame of a connection. The reply is [`Welcome`].
    Hello {
        version: u32,
        role: Role,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        api_key: Option<ApiKey>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        via: Option<Via>,
    },
    /// The reply is the broker's [`View`], or `null` from a lone broker.
    View,
    /// Opens a subscription under an id that the client has not used on this connection.
    Subscribe {
        subscription: u64,
        pattern: String,
        #[serde(default)]
        from: Origin,
        credit: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        part: Option<Part>,
        /// From a broker that subscribes to an inbox for a client, the id of that client's key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
    },
    /// Opens a subscription that shares its events with the others of `group`. One that `resumes`
    /// starts with a gap.
    Join {
        subscription: u64,
        pattern: String,
        group: String,
        credit: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        part: Option<Part>,
        #[serde(default)]
        resumes: bool,
    },
    /// Has a subscription take no new events, and end once it has been sent those that wait.
    Drain { subscription: u64 },
    /// Ends a subscription. Unless its client has `taken` all that was sent, its group gets a gap.
    Unsubscribe {
        subscription: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        taken: Option<u64>,
    },
    /// Gives the key that proves the addresses of the caller's `inbox`, or `null` with auth off.
    ReplyKey {
        inbox: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
    },
    /// The reply is [`Stats`](super::stats::Stats).
    Stats,
    /// Stores a value in the runtime store.
    SetConfig { key: String, value: String },
    /// The reply is the value, or `null`.
    GetConfig { key: String },
    /// The reply is an object of keys and values.
    ListConfig { prefix: String },
    /// The reply tells whether the key was there.
    DeleteConfig { key: String },
}

/// A secret, which stays out of `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiKey(String);

impl ApiKey {
    /// Wraps `secret`.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The part of a hello that every version of the protocol has.
#[derive(Debug, Deserialize)]
pub struct Versioned {
    /// The client's protocol version.
    pub version: u32,
}

/// The broker's limits, named for its settings, and its view if it is one of a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Welcome {
    pub version: u32,

    pub max_frame_bytes: usize,
    pub pub_inflight_bytes: usize,
    pub pub_conn_inflight_bytes: usize,
    pub event_batch_max_events: usize,
    pub event_batch_max_bytes: usize,
    #[serde(default)]
    pub subscriber_pacing: Pacing,

    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    /// Whether it may have durable streams, and takes `NUMBER` frames.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub topics: bool,
    /// How many threads serve connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io_threads: Option<NonZeroUsize>,
}

/// How long a subscriber that is behind is waited for under `drop_new`. The default is never.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    /// The most that it is waited for in any minute.
    pub ms_per_minute: u32,
    /// How long it may take nothing.
    pub stall_ms: u32,
    /// The slowest that it may read, in credit.
    pub min_bytes_per_sec: u64,
}

impl Welcome {
    /// The settings that bound a publish frame, with their values.
    pub fn publish_limits(&self) -> [(&'static str, usize); 3] {
        [
            ("the broker's max_frame_bytes", self.max_frame_bytes),
            ("the broker's pub_conn_inflight_bytes", self.pub_conn_inflight_bytes),
            ("the broker's pub_inflight_bytes", self.pub_inflight_bytes),
        ]
    }
}

/// Refuses a frame of `len` bytes that is over one of `limits`, naming the smallest.
pub fn check_size(
    what: &str,
    len: usize,
    limits: impl IntoIterator<Item = (&'static str, usize)>,
) -> Result<(), RequestError> {
    match limits.into_iter().min_by_key(|&(_, limit)| limit) {
        Some((setting, limit)) if len > limit => Err(RequestError::refused(
            Code::TooLarge,
            format!("{what} takes {len} bytes, and {setting} is {limit}"),
        )),
        _ => Ok(()),
    }
}
