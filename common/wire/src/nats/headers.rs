//! The block of headers in `HPUB` and `HMSG`.

use bytes::{BufMut, BytesMut};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::codec::DecodeError;

/// The first line of a block.
pub const VERSION: &str = "NATS/1.0";
/// What would end a name. A value ends only with its line.
const ENDS_NAME: &AsciiSet = &CONTROLS.add(b':').add(b' ');

/// The names and values of `block`. A status on its first line comes as `Status` and `Description`,
/// which is how clients show it.
pub fn parse(block: &[u8]) -> Result<Vec<(&str, &str)>, DecodeError> {
    let invalid = |why: &str| DecodeError::Invalid(format!("the headers {why}"));
    let mut lines = str::from_utf8(block).map_err(|_| invalid("are not UTF-8"))?.lines();
    let status = lines.next().and_then(|line| line.strip_prefix(VERSION));
    let status = status.ok_or_else(|| invalid("do not start with NATS/1.0"))?.trim_ascii();
    let status = ["Status", "Description"].into_iter().zip(status.splitn(2, ' '));
    let pairs = lines.filter(|line| !line.is_empty()).map(|line| {
        let (name, value) =
            line.split_once(':').ok_or_else(|| invalid("have a line with no colon"))?;
        Ok((name.trim_ascii(), value.trim_ascii()))
    });
    status.filter(|(_, value)| !value.is_empty()).map(Ok).chain(pairs).collect()
}

/// Appends one header's line. What would break that line is percent-encoded.
pub fn put(out: &mut BytesMut, name: &str, value: &str) {
    percent_encode(name.as_bytes(), ENDS_NAME).for_each(|part| out.put_slice(part.as_bytes()));
    out.put_slice(b": ");
    for part in value.as_bytes().split_inclusive(|byte| b"\r\n".contains(byte)) {
        match part {
            [text @ .., b'\r'] => [text, b"%0D"],
            [text @ .., b'\n'] => [text, b"%0A"],
            text => [text, b""],
        }
        .into_iter()
        .for_each(|bytes| out.put_slice(bytes));
    }
    out.put_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_gives_its_status_and_its_headers_in_order() {
        let pairs = parse(b"NATS/1.0 408 Request Timeout\r\nA: 1\r\nA:x:y \r\nB:\r\n\r\n").unwrap();
        let status = [("Status", "408"), ("Description", "Request Timeout")];
        assert_eq!(pairs, [&status[..], &[("A", "1"), ("A", "x:y"), ("B", "")]].concat());
        for bad in [&b"HTTP/1.0\r\n\r\n"[..], b"NATS/1.0\r\nA\r\n\r\n", b"NATS/1.0\r\nA: \xff\r\n"]
        {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn no_name_or_value_can_make_another_header() {
        let mut out = BytesMut::from("NATS/1.0\r\n");
        put(&mut out, "a:\r\nb", "é\r\nFelix-Gap: 1");
        assert_eq!(parse(&out).unwrap(), [("a%3A%0D%0Ab", "é%0D%0AFelix-Gap: 1")]);
    }
}
