//! Field shapes that several frames share: optional values, lists and JSON.

use bytes::{BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

use crate::codec::{DecodeError, Put, Reader};

pub(super) type Decoded<T> = Result<T, DecodeError>;

/// Appends a frame of either direction, whose body starts with a request's id.
pub(super) fn put_frame(out: &mut BytesMut, kind: u8, id: u64, body: &dyn Fn(&mut BytesMut)) {
    crate::frame::put(out, kind, |out| {
        out.put_varint(id);
        body(out);
    });
}

/// An optional number is written as 0, or as the number plus one.
pub(super) fn put_optional(out: &mut BytesMut, value: Option<u64>) {
    out.put_varint(value.map_or(0, |value| value.saturating_add(1)));
}

pub(super) fn optional(reader: &mut Reader) -> Decoded<Option<u64>> {
    Ok(reader.varint()?.checked_sub(1))
}

/// Optional text is written as a sized string that is empty when absent.
pub(super) fn put_text(out: &mut BytesMut, text: Option<&str>) {
    out.put_sized(text.unwrap_or_default().as_bytes());
}

pub(super) fn text(reader: &mut Reader) -> Decoded<Option<String>> {
    Ok(Some(reader.str()?).filter(|text| !text.is_empty()).map(str::to_owned))
}

/// A varint that must fit a narrower type.
pub(super) fn narrow<N: TryFrom<u64>>(reader: &mut Reader, what: &str) -> Decoded<N> {
    let value = reader.varint()?;
    N::try_from(value).map_err(|_| DecodeError::Invalid(format!("{what} {value} is too large")))
}

pub(super) fn put_list<T>(out: &mut BytesMut, items: &[T], put: impl Fn(&T, &mut BytesMut)) {
    out.put_varint(items.len() as u64);
    items.iter().for_each(|item| put(item, out));
}

pub(super) fn list<'a, T>(
    reader: &mut Reader<'a>,
    what: &'static str,
    limit: usize,
    item: impl Fn(&mut Reader<'a>) -> Decoded<T>,
) -> Decoded<Vec<T>> {
    let count = reader.count(what, limit)?;
    let mut items = Vec::with_capacity(count);
    for _ in 0..count {
        items.push(item(reader)?);
    }
    Ok(items)
}

pub(super) fn put_tokens(out: &mut BytesMut, tokens: &[u64]) {
    put_list(out, tokens, |token, out| out.put_u64_le(*token));
}

pub(super) fn tokens(reader: &mut Reader) -> Decoded<Vec<u64>> {
    list(reader, "the number of tokens", super::limits::PREFETCH as usize, Reader::u64)
}

/// JSON always runs to the end of its frame.
pub(super) fn put_json(out: &mut BytesMut, value: &impl Serialize) {
    serde_json::to_writer(out.writer(), value).expect("wire types have only string keys");
}

pub(super) fn json<T: DeserializeOwned>(reader: &mut Reader) -> Decoded<T> {
    serde_json::from_slice(&reader.rest())
        .map_err(|error| DecodeError::Invalid(format!("bad JSON: {error}")))
}

pub(super) fn unknown(what: &str, tag: u8) -> DecodeError {
    DecodeError::Invalid(format!("unknown {what} {tag:#04x}"))
}
