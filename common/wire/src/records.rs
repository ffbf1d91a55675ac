//! A run of events in wire form. Publishes, deliveries and topics share it, so no broker
//! re-encodes an event.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::codec::{DecodeError, Put, Reader, varint_len};
use crate::headers::{self, Headers};

/// The credit that an event costs on top of its bytes.
pub const EVENT_COST: u64 = 16;

/// Well-formed events, back to back.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    count: usize,
    bytes: Bytes,
}

/// The bytes that [`put`] writes.
#[inline]
pub fn encoded_len(headers: &Headers, payload: usize) -> usize {
    let headers = match headers.as_wire().len() {
        0 => 0,
        len => varint_len(len as u64) + len,
    };
    varint_len((payload as u64) << 1) + headers + payload
}

/// Appends one event.
#[inline]
pub fn put(out: &mut BytesMut, headers: &Headers, payload: &[u8]) {
    out.put_varint((payload.len() as u64) << 1 | u64::from(!headers.is_empty()));
    if !headers.is_empty() {
        out.put_sized(headers.as_wire());
    }
    out.put_slice(payload);
}

/// The headers and payload of the event at `reader`.
#[inline]
fn read<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], &'a [u8]), DecodeError> {
    let lead = reader.varint()?;
    let headers = if lead & 1 == 1 { reader.slice()? } else { &[] };
    let len = usize::try_from(lead >> 1).map_err(|_| DecodeError::Truncated)?;
    Ok((headers, reader.take(len)?))
}

/// As [`read`], for bytes that have been checked.
#[inline]
fn next_event<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let lead = headers::next_number(rest)?;
    let headers = if lead & 1 == 1 { headers::next_sized(rest)? } else { &[] };
    Some((headers, rest.split_off(..lead >> 1)?))
}

impl Records {
    /// Checks and counts the events in `bytes`, of which there must be one or more.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        Self::survey(bytes, |_, _| ())
    }

    /// As [`decode`](Self::decode), and shows every header of every event to `see`.
    pub(crate) fn survey(
        bytes: Bytes,
        mut see: impl FnMut(&str, &str),
    ) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(&bytes);
        let mut count = 0;
        while count == 0 || reader.remaining() > 0 {
            let (headers, _) = read(&mut reader)?;
            if !headers.is_empty() {
                Headers::survey(&bytes.slice_ref(headers), &mut see)?;
            }
            count += 1;
        }
        Ok(Self { count, bytes })
    }

    /// Encodes one event.
    pub fn of(headers: &Headers, payload: &[u8]) -> Self {
        let mut out = BytesMut::with_capacity(encoded_len(headers, payload.len()));
        put(&mut out, headers, payload);
        Self { count: 1, bytes: out.freeze() }
    }

    /// Encodes `events`.
    pub fn encode<'a>(events: impl IntoIterator<Item = (&'a Headers, &'a [u8])>) -> Self {
        let mut out = BytesMut::new();
        let count = events.into_iter().map(|(headers, body)| put(&mut out, headers, body)).count();
        Self { count, bytes: out.freeze() }
    }

    /// The same events, held by the end of `frame`, which must be a copy of them.
    #[cfg(feature = "felix")]
    pub(crate) fn within(&self, frame: &Bytes) -> Self {
        Self { count: self.count, bytes: frame.slice(frame.len() - self.bytes.len()..) }
    }

    /// The same events, in a buffer of their own.
    pub fn copied(&self) -> Self {
        Self { count: self.count, bytes: Bytes::copy_from_slice(&self.bytes) }
    }

    /// How many events there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The wire form.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The value of the header called `name`, of every event that has one.
    #[inline]
    pub fn header_values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.headers().filter_map(move |wire| headers::find(wire, name))
    }

    /// For each event, the values of the headers with these `names`, in any case.
    pub fn find_headers<const N: usize>(
        &self,
        names: [&str; N],
    ) -> impl Iterator<Item = [Option<&str>; N]> {
        self.headers().map(move |mut wire| {
            let mut values = [None; N];
            while let Some(name) = headers::next_sized(&mut wire) {
                let value = headers::next_sized(&mut wire);
                if let Some(at) =
                    names.iter().position(|it| name.eq_ignore_ascii_case(it.as_bytes()))
                {
                    values[at] = value.and_then(|value| str::from_utf8(value).ok());
                }
            }
            values
        })
    }

    /// Each event's headers, in their wire form, and its payload.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || next_event(&mut rest))
    }

    #[inline]
    fn headers(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|(headers, _)| headers)
    }

    /// For each event that has the header `name`, its value and that of the header `other`.
    #[inline]
    pub fn having<'a>(
        &'a self,
        name: &'a str,
        other: &'a str,
    ) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let text = |wire, name| str::from_utf8(headers::find(wire, name)?).ok();
        self.headers().filter_map(move |wire| Some((text(wire, name)?, text(wire, other))))
    }

    /// The credit that delivering them takes, however they are split into frames.
    #[inline]
    pub fn cost(&self) -> u64 {
        self.bytes.len() as u64 + EVENT_COST * self.count as u64
    }

    /// Takes the first event, and as many more as keep within both limits.
    pub fn split_front(&mut self, max_events: usize, max_bytes: usize) -> Self {
        if self.count <= max_events && self.bytes.len() <= max_bytes {
            return std::mem::take(self);
        }
        let mut reader = Reader::new(&self.bytes);
        let (mut count, mut end) = (0, 0);
        while read(&mut reader).is_ok()
            && (count == 0 || (count < max_events && reader.position() <= max_bytes))
        {
            (count, end) = (count + 1, reader.position());
        }
        self.count -= count;
        Self { count, bytes: self.bytes.split_to(end) }
    }

    /// Drops the first `count` events, or all if there are no more.
    pub fn skip(&mut self, count: usize) {
        if count > 0 {
            self.split_front(count, usize::MAX);
        }
    }

    /// Takes the first event.
    #[inline]
    pub fn pop(&mut self) -> Option<(Headers, Bytes)> {
        let mut rest = &self.bytes[..];
        let (headers, payload) = next_event(&mut rest)?;
        let headers = match headers {
            [] => Headers::default(),
            _ => Headers::from_wire(self.bytes.slice_ref(headers)).ok()?,
        };
        let (start, len) = (self.bytes.len() - rest.len() - payload.len(), payload.len());
        self.count -= 1;
        self.bytes.advance(start);
        Some((headers, self.bytes.split_to(len)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_keeps_within_both_limits_but_never_comes_back_empty() {
        let none = Headers::default();
        let mut records = Records::encode([3, 3, 3, 50, 3].map(|len| (&none, &[7u8; 50][..len])));
        let counts: Vec<_> = (0..4).map(|_| records.split_front(2, 20).count()).collect();
        assert_eq!((counts, records.count()), (vec![2, 1, 1, 1], 0));
    }

    #[test]
    fn a_header_is_found_in_whichever_events_have_it() {
        let pairs: [&[_]; 5] = [&[], &[("a", "1"), ("k", "2")], &[], &[("kk", "3")], &[("k", "")]];
        let headers = pairs.map(|pairs| Headers::from_pairs(pairs.iter().copied()).unwrap());
        let records = Records::encode(headers.iter().map(|headers| (headers, &b"\x01k"[..])));
        assert_eq!(records.header_values("k").collect::<Vec<_>>(), [&b"2"[..], b""]);
    }

    #[test]
    fn events_come_back_as_they_were_put() {
        let (none, some) = (Headers::default(), Headers::from_pairs([("k", "v")]).unwrap());
        let events = [(&some, &b""[..]), (&none, &[1; 64][..])];
        let encoded = Records::encode(events);
        assert_eq!(encoded.bytes().len(), encoded_len(&some, 0) + encoded_len(&none, 64));
        let mut records = Records::decode(encoded.bytes().clone()).unwrap();
        for (headers, payload) in events {
            assert_eq!(records.pop(), Some((headers.clone(), Bytes::copy_from_slice(payload))));
        }
        assert_eq!(records.pop(), None);
    }
}
