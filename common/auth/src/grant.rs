//! A grant: one kind of access to the names that a pattern matches.

use std::fmt;
use std::str::FromStr;

use felix_fila_config::parse_choice;
use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES;
use crate::{Invalid, pattern};

/// A kind of access. No kind implies another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Enqueueing to a queue.
    Produce,
    /// Consuming from a queue.
    Consume,
    /// Managing a queue. Server-wide calls need it for `*`.
    Admin,
    /// Declaring a throttle.
    Throttle,
    /// Publishing to a stream.
    Publish,
    /// Subscribing to streams.
    Subscribe,
    /// Reading and writing cache keys.
    Cache,
    /// Reading and writing runtime-store keys.
    Config,
    /// Joining the control plane as a Felix broker.
    Broker,
    /// Reading the metrics of a queue or throttle.
    Metrics,
    /// Joining a group of subscribers.
    Group,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 11] = {
        use Kind::*;
        [
            Produce, Consume, Admin, Throttle, Publish, Subscribe, Cache, Config, Broker, Metrics,
            Group,
        ]
    };

    /// The kind as a grant spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::Admin => "admin",
            Self::Throttle => "throttle",
            Self::Publish => "publish",
            Self::Subscribe => "subscribe",
            Self::Cache => "cache",
            Self::Config => "config",
            Self::Broker => "broker",
            Self::Metrics => "metrics",
            Self::Group => "group",
        }
    }

    /// Whether release 0.1.0 knows it. That cannot read a key with any other.
    pub fn is_original(self) -> bool {
        !matches!(self, Self::Metrics | Self::Group)
    }

    fn names_streams(self) -> bool {
        matches!(self, Self::Publish | Self::Subscribe)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// `KIND:PATTERN`, which is also how it is stored.
///
/// `*` alone matches everything. Otherwise `publish` and `subscribe` take the patterns that
/// subscriptions take, and in the other kinds `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Grant {
    kind: Kind,
    pattern: Box<str>,
}

impl Grant {
    /// What a superadmin holds.
    pub fn everything() -> Vec<Self> {
        Kind::ALL.map(|kind| Self { kind, pattern: "*".into() }).into()
    }

    /// The kind of access.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The pattern as written.
    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    /// Whether this gives `kind` of access to `name`. If `name` is a pattern, such as that of a
    /// subscription, it must lie wholly within the grant.
    pub fn allows(&self, kind: Kind, name: impl AsRef<[u8]>) -> bool {
        let matches = if kind.names_streams() { pattern::stream } else { pattern::glob };
        self.kind == kind && matches(self.reach(), name.as_ref())
    }

    /// Whether this allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.allows(other.kind, other.reach())
    }

    /// The pattern in its own language, where a lone `*` would be a single part of a stream name.
    fn reach(&self) -> &str {
        if self.kind.names_streams() && &*self.pattern == "*" { ">" } else { &self.pattern }
    }
}

impl FromStr for Grant {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is not quoted before it looks like a grant: it may be a misplaced secret.
        let Some((kind, pattern)) = text.split_once(':') else {
            return Err(Invalid("a grant is KIND:PATTERN, such as consume:emails".into()));
        };
        let kind = parse_choice(kind, &Kind::ALL.map(|kind| (kind.as_str(), kind)))
            .map_err(|why| Invalid(format!("a grant has an unknown kind: {why}")))?;
        let pattern = pattern.trim();
        if pattern.is_empty() || pattern.len() > NAME_BYTES {
            return Err(Invalid(format!(
                "the pattern of a {kind} grant has 1 to {NAME_BYTES} bytes; {kind}:* matches all"
            )));
        }
        let fault = if pattern.contains(char::is_control) {
            Some("has a control character".into())
        } else if kind.names_streams() {
            pattern::stream_fault(pattern)
                .map(|why| format!("{why}; write it like prices.eur, prices.* or prices.>"))
        } else {
            (pattern == ">" || pattern.ends_with(".>"))
                .then(|| "ends in `>`, which is for streams; here `*` matches the rest".into())
        };
        match fault {
            Some(fault) => Err(Invalid(format!("the {kind} pattern {pattern:?} {fault}"))),
            None => Ok(Self { kind, pattern: pattern.into() }),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.pattern)
    }
}

impl TryFrom<String> for Grant {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.to_string()
    }
}
