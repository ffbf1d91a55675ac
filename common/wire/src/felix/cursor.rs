//! How far a pattern has come in the topics that it touches.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Position;
use crate::topic::CLAIMS;

/// A place in the durable streams of a pattern: one position for each topic, however many streams
/// there are. Any broker can resume from it. Its text form is for keeping, not for reading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// The digest of the claims that the pattern touched.
    #[doc(hidden)]
    pub claims: u64,
    /// Each topic's epoch, and the position that is read next.
    #[doc(hidden)]
    pub topics: Vec<Position>,
}

impl Cursor {
    /// Notes that the topic of `next`'s epoch goes on from there.
    #[doc(hidden)]
    pub fn advance(&mut self, next: Position) {
        match self.topics.iter_mut().find(|known| known.epoch == next.epoch) {
            Some(known) => *known = next,
            None => self.topics.push(next),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.claims)?;
        self.topics.iter().try_for_each(|topic| write!(f, ".{}:{}", topic.epoch, topic.seq))
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let topic = |text: &str| {
            let (epoch, position) = text.split_once(':')?;
            Some(Position::new(epoch.parse().ok()?, position.parse().ok()?))
        };
        let parse = || {
            let mut parts = text.trim().strip_prefix('t')?.split('.');
            let claims = parts.next()?.parse().ok()?;
            let topics = parts.by_ref().take(CLAIMS).map(topic).collect::<Option<_>>()?;
            parts.next().is_none().then_some(Self { claims, topics })
        };
        parse().ok_or_else(|| "that is not a cursor that a Felix broker gave".into())
    }
}

impl TryFrom<String> for Cursor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}
