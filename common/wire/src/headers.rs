//! The headers of an event or a message, kept in their wire form.

use std::fmt;

use bytes::Bytes;
use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};

use crate::codec::{DecodeError, Put, Reader};

/// The most headers on one event or message.
pub const MAX_COUNT: usize = 128;
/// The longest header name, in bytes.
pub const MAX_NAME_BYTES: usize = 256;
/// The most bytes that all headers of one event or message take on the wire.
pub const MAX_BYTES: usize = 64 * 1024;
/// The same for a message that was sent through SQS, whose attributes may have 1 MiB before base64.
pub const MAX_LARGE_BYTES: usize = 1536 * 1024;

/// The header that makes an event a request. It has the stream or reply address to answer on.
pub const REPLY_TO: &str = "Felix-Reply-To";
/// The header of a request, and then of its replies, that lets those into its sender's inbox.
pub const REPLY_PROOF: &str = "Felix-Reply-Proof";

/// Text names with text values, in the order given. Cloning is cheap.
///
/// On the wire this is a run of sized strings, a name and a value in turn.
///
/// ```
/// # use felix_fila_wire::headers::Headers;
/// let headers = Headers::from_pairs([("to", "ada"), ("to", "grace")])?;
/// assert_eq!(headers.get("to"), Some("grace"));
/// assert_eq!(headers.iter().count(), 2);
/// assert!(!headers.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Bytes);

impl Headers {
    /// Encodes `pairs` and checks them against the limits.
    pub fn from_pairs<N: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, DecodeError> {
        Self::from_wire(encode(pairs))
    }

    /// As [`from_pairs`](Self::from_pairs), up to [`MAX_LARGE_BYTES`].
    #[doc(hidden)]
    pub fn large_from_pairs<N: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, DecodeError> {
        Self::large_from_wire(encode(pairs))
    }

    /// Checks that `bytes` are well-formed headers within the limits.
    #[doc(hidden)]
    #[inline]
    pub fn from_wire(bytes: Bytes) -> Result<Self, DecodeError> {
        Self::survey(&bytes, |_, _| ()).map(|()| Self(bytes))
    }

    /// As [`from_wire`](Self::from_wire), up to [`MAX_LARGE_BYTES`].
    #[doc(hidden)]
    #[inline]
    pub fn large_from_wire(bytes: Bytes) -> Result<Self, DecodeError> {
        Self::survey_within(&bytes, MAX_LARGE_BYTES, |_, _| ()).map(|()| Self(bytes))
    }

    /// Refuses headers that only a message from SQS may have.
    #[doc(hidden)]
    pub fn check_size(&self) -> Result<(), DecodeError> {
        within(SIZE, self.0.len(), MAX_BYTES)
    }

    /// Makes the checks of [`from_wire`](Self::from_wire), and shows each header to `see`.
    #[inline]
    pub(crate) fn survey(bytes: &Bytes, see: impl FnMut(&str, &str)) -> Result<(), DecodeError> {
        Self::survey_within(bytes, MAX_BYTES, see)
    }

    #[inline]
    fn survey_within(
        bytes: &Bytes,
        most_bytes: usize,
        mut see: impl FnMut(&str, &str),
    ) -> Result<(), DecodeError> {
        within(SIZE, bytes.len(), most_bytes)?;
        let mut reader = Reader::new(bytes);
        let mut count = 0;
        while reader.remaining() > 0 {
            let name = reader.str()?;
            if name.is_empty() {
                return Err(DecodeError::Invalid("a header's name is empty".into()));
            }
            within("the length of a header's name", name.len(), MAX_NAME_BYTES)?;
            see(name, reader.str()?);
            count += 1;
        }
        within("the number of headers", count, MAX_COUNT)
    }

    /// The wire form.
    #[doc(hidden)]
    pub fn as_wire(&self) -> &Bytes {
        &self.0
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of the last header called `name`. Names are case-sensitive.
    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    /// As [`get`](Self::get), without checking again that the value is text.
    #[doc(hidden)]
    #[inline]
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        find(&self.0, name)
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut reader = Reader::new(&self.0);
        std::iter::from_fn(move || Some((reader.str().ok()?, reader.str().ok()?)))
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The last value called `name` in headers that have been checked. Every message of a traced
/// broker passes through here, so it builds no errors.
#[inline]
pub(crate) fn find<'a>(mut wire: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut last = None;
    while let Some(found) = next_sized(&mut wire) {
        let value = next_sized(&mut wire);
        if found == name.as_bytes() {
            last = value;
        }
    }
    last
}

/// The next sized field of bytes that have been checked.
#[inline]
pub(crate) fn next_sized<'a>(wire: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = next_number(wire)?;
    wire.split_off(..length)
}

/// The next varint of bytes that have been checked.
#[inline]
pub(crate) fn next_number(wire: &mut &[u8]) -> Option<usize> {
    let (mut byte, mut shift) = (*wire.split_off_first()?, 0);
    let mut number = usize::from(byte & 0x7f);
    while byte >= 0x80 {
        (byte, shift) = (*wire.split_off_first()?, shift + 7);
        number |= usize::from(byte & 0x7f).wrapping_shl(shift);
    }
    Some(number)
}

const SIZE: &str = "the size of the headers";

fn encode<N: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (N, V)>) -> Bytes {
    let mut out = Vec::new();
    for (name, value) in pairs {
        out.put_sized(name.as_ref().as_bytes());
        out.put_sized(value.as_ref().as_bytes());
    }
    out.into()
}

fn within(what: &'static str, size: usize, limit: usize) -> Result<(), DecodeError> {
    if size > limit {
        return Err(DecodeError::TooLarge { what, size: size as u64, limit: limit as u64 });
    }
    Ok(())
}

/// Reads headers from an object, in its own order, and no further than the most headers allowed.
pub fn from_object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Headers;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("headers, as an object of strings")
        }

        fn visit_unit<E: Error>(self) -> Result<Headers, E> {
            Ok(Headers::default())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Headers, A::Error> {
            let pairs = std::iter::from_fn(|| object.next_entry::<String, String>().transpose());
            let pairs: Vec<_> = pairs.take(MAX_COUNT + 1).collect::<Result<_, _>>()?;
            Headers::from_pairs(pairs).map_err(A::Error::custom)
        }
    }

    deserializer.deserialize_any(Pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_a_repeated_name_wins() {
        let headers = Headers::from_pairs([("a", "1"), ("b", ""), ("a", "2")]).unwrap();
        assert_eq!(
            (headers.get("a"), headers.get("b"), headers.get("A")),
            (Some("2"), Some(""), None)
        );
    }

    #[test]
    fn each_limit_is_named() {
        let error =
            |pairs: Vec<(String, String)>| Headers::from_pairs(pairs).unwrap_err().to_string();
        assert!(error(vec![("a".into(), String::new()); 129]).contains("number of headers"));
        assert!(error(vec![("a".repeat(257), String::new())]).contains("header's name"));
        assert!(error(vec![("a".into(), "v".repeat(MAX_BYTES))]).contains("size of the headers"));
    }
}
