//! Stream names and the patterns that match them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::DecodeError;

/// The longest stream name or pattern, in bytes.
pub const MAX_BYTES: usize = 255;

/// What the name of a reply address starts with.
pub const INBOX_PREFIX: &str = "_INBOX.";

/// For a reply address, or a pattern within one inbox, that inbox: `_INBOX.TOKEN`.
#[inline]
pub fn inbox_of(name: &str) -> Option<&str> {
    inbox_len(name.as_bytes()).map(|len| &name[..len])
}

#[inline]
pub(crate) fn inbox_len(name: &[u8]) -> Option<usize> {
    let token = name.strip_prefix(INBOX_PREFIX.as_bytes())?.split(|byte| *byte == b'.').next()?;
    (!matches!(token, b"*" | b">")).then_some(INBOX_PREFIX.len() + token.len())
}

/// Checks that `name` names one stream.
pub fn check_stream(name: &str) -> Result<(), DecodeError> {
    if check(name)? {
        return Ok(());
    }
    Err(DecodeError::Invalid(format!(
        "{name:?} is a pattern; events are published to one stream, with no `*` or `>`"
    )))
}

/// Checks a name or a pattern, and tells whether it is free of wildcards.
fn check(text: &str) -> Result<bool, DecodeError> {
    if text.len() > MAX_BYTES {
        let (size, limit) = (text.len() as u64, MAX_BYTES as u64);
        return Err(DecodeError::TooLarge { what: "the length of the stream name", size, limit });
    }
    let invalid = |why| Err(DecodeError::Invalid(format!("the stream name {text:?} {why}")));
    let mut exact = true;
    let mut parts = text.split('.').peekable();
    while let Some(part) = parts.next() {
        match part {
            "" => return invalid("has an empty part; write it like `prices.eur`"),
            ">" if parts.peek().is_some() => return invalid("has `>` before its last part"),
            "*" | ">" => exact = false,
            _ if part.contains(['*', '>']) => {
                return invalid("has a wildcard inside a part; write it like `prices.*`");
            }
            _ if part.contains(|c: char| c.is_whitespace() || c.is_control()) => {
                return invalid("has a space or a control character");
            }
            _ => {}
        }
    }
    Ok(exact)
}

/// A stream name in which `*` stands for one part and a final `>` for one or more.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: Arc<str>,
    exact: bool,
}

impl Pattern {
    /// Checks `text`.
    pub fn parse(text: &str) -> Result<Self, DecodeError> {
        Ok(Self { exact: check(text)?, text: text.into() })
    }

    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The one stream that this names, unless it has wildcards.
    pub fn stream(&self) -> Option<&Arc<str>> {
        self.exact.then_some(&self.text)
    }

    /// Whether one broker has all that it matches, since that is one stream or one inbox.
    pub fn has_one_owner(&self) -> bool {
        self.exact || inbox_of(&self.text).is_some()
    }

    /// What comes before the first wildcard. Every match starts with it.
    pub fn prefix(&self) -> &str {
        self.text.split(['*', '>']).next().unwrap_or_default()
    }

    /// Whether `stream` matches.
    pub fn matches(&self, stream: &str) -> bool {
        let mut parts = stream.split('.');
        for wanted in self.text.split('.') {
            match (wanted, parts.next()) {
                (">", Some(_)) => return true,
                (_, Some(part)) if wanted == "*" || wanted == part => {}
                _ => return false,
            }
        }
        parts.next().is_none()
    }

    /// Whether every stream that `other` matches also matches this.
    pub fn covers(&self, other: &Self) -> bool {
        let is_open = |pattern: &Self| pattern.text.ends_with('>');
        self.matches(&other.text) && (is_open(self) || !is_open(other))
    }

    /// Whether some stream matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.text.split('.'), other.text.split('.'));
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
                (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
                _ => return false,
            }
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = DecodeError;

    fn try_from(text: String) -> Result<Self, DecodeError> {
        Self::parse(&text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_if_a_stream_matches_both() {
        for (one, other, expected) in [
            ("a.*", "*.b", true),
            ("a.>", "*.b.c", true),
            ("a.b", "a.b", true),
            ("a.*", "b.*", false),
            ("a.*", "a.b.>", false),
            ("a.>", "a", false),
        ] {
            let [a, b] = [one, other].map(|text| Pattern::parse(text).unwrap());
            assert_eq!([a.overlaps(&b), b.overlaps(&a)], [expected; 2], "{one} and {other}");
        }
    }

    #[test]
    fn wildcards_match_whole_parts() {
        for (pattern, stream, expected) in [
            ("a.b", "a.b", true),
            ("a.b", "a.bc", false),
            ("a.*", "a.b", true),
            ("a.*", "a", false),
            ("a.*", "a.b.c", false),
            ("*.b", "a.b", true),
            ("a.>", "a.b.c", true),
            ("a.>", "a", false),
            (">", "é", true),
        ] {
            let parsed = Pattern::parse(pattern).unwrap();
            assert_eq!(parsed.matches(stream), expected, "{pattern} on {stream}");
            assert!(!expected || stream.starts_with(parsed.prefix()));
        }
    }

    #[test]
    fn a_bad_name_is_refused_with_its_fault() {
        for (name, fault) in [
            ("", "empty part"),
            ("a..b", "empty part"),
            ("a.>.b", "before its last part"),
            ("a*", "inside a part"),
            ("a b", "a space"),
            ("a\u{1b}", "control character"),
            ("a.*", "is a pattern"),
            (&"a".repeat(256), "over the limit of 255"),
        ] {
            let error = check_stream(name).unwrap_err().to_string();
            assert!(error.contains(fault), "{name:?}: {error}");
        }
    }
}
