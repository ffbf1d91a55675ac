//! The operations that a client sends.

use super::Error;

/// The longest line. It has room for a `CONNECT` with a signed token.
pub const LINE_BYTES: usize = 12 * 1024;
/// The longest subscription id, which every message repeats.
pub const SID_BYTES: usize = 64;

/// One operation. Names are as they came, and not yet checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the protocol names and describes them")]
pub enum Op<'a> {
    Connect(&'a [u8]),
    Pub(Message<'a>),
    Sub { subject: &'a [u8], group: Option<&'a [u8]>, sid: &'a [u8] },
    Unsub { sid: &'a [u8], max: Option<u64> },
    Ping,
    Pong,
}

/// A `PUB`, which has no headers, or an `HPUB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the protocol names and describes them")]
pub struct Message<'a> {
    pub subject: &'a [u8],
    pub reply: Option<&'a [u8]>,
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

/// What some bytes start with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// An operation, and how many bytes it takes.
    Whole(Op<'a>, usize),
    /// Part of one. It will take this many bytes, or 0 if its line has yet to end.
    Partial(usize),
}

/// Reads the first operation of `input`. A message may have `max_payload` bytes with its headers.
#[inline]
pub fn parse(input: &[u8], max_payload: usize) -> Result<Parsed<'_>, Error> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(LINE_BYTES)]) else {
        return (input.len() < LINE_BYTES).then_some(Parsed::Partial(0)).ok_or(Error::LongLine);
    };
    let (line, start) = (&input[..end], end + 1);
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let name = words.next().ok_or(Error::UnknownOperation)?;
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    let args = [(); 5].map(|()| words.next());
    let op = match args {
        _ if is("PUB") || is("HPUB") => {
            return message(input, start, is("HPUB"), args, max_payload);
        }
        _ if is("PING") => Op::Ping,
        _ if is("PONG") => Op::Pong,
        [Some(subject), Some(sid), None, ..] if is("SUB") => Op::Sub { subject, group: None, sid },
        [Some(subject), group, Some(sid), None, _] if is("SUB") => Op::Sub { subject, group, sid },
        [Some(sid), max, None, ..] if is("UNSUB") => {
            Op::Unsub { sid, max: max.map(number).transpose()? }
        }
        _ if is("SUB") || is("UNSUB") => return Err(Error::Malformed),
        _ => match line.split_at_checked("CONNECT".len()) {
            Some((name, json)) if name.eq_ignore_ascii_case(b"CONNECT") => Op::Connect(json),
            _ => return Err(Error::UnknownOperation),
        },
    };
    match op {
        Op::Sub { sid, .. } if sid.len() > SID_BYTES => Err(Error::Malformed),
        op => Ok(Parsed::Whole(op, start)),
    }
}

/// The message whose line has `args`, and whose body is at `start`.
#[inline]
fn message<'a>(
    input: &'a [u8],
    start: usize,
    has_headers: bool,
    args: [Option<&'a [u8]>; 5],
    max_payload: usize,
) -> Result<Parsed<'a>, Error> {
    let (subject, reply, head, size) = match (has_headers, args) {
        (false, [Some(subject), Some(size), None, ..]) => (subject, None, 0, size),
        (false, [Some(subject), reply, Some(size), None, _]) => (subject, reply, 0, size),
        (true, [Some(subject), Some(head), Some(size), None, _]) => {
            (subject, None, number(head)?, size)
        }
        (true, [Some(subject), reply, Some(head), Some(size), None]) => {
            (subject, reply, number(head)?, size)
        }
        _ => return Err(Error::Malformed),
    };
    let size = usize::try_from(number(size)?).ok().filter(|size| *size <= max_payload);
    let end = start + size.ok_or(Error::LargePayload)?;
    let Some(ending) = input.get(end..end + 2) else { return Ok(Parsed::Partial(end + 2)) };
    let parts =
        usize::try_from(head).ok().and_then(|head| input[start..end].split_at_checked(head));
    let (headers, payload) = parts.filter(|_| ending == b"\r\n").ok_or(Error::Malformed)?;
    Ok(Parsed::Whole(Op::Pub(Message { subject, reply, headers, payload }), end + 2))
}

#[inline]
fn number(digits: &[u8]) -> Result<u64, Error> {
    let step = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, step).ok_or(Error::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operation_is_read_in_any_case_and_only_once_it_is_whole() {
        let message =
            |reply, headers, payload| Op::Pub(Message { subject: b"a", reply, headers, payload });
        for (text, op) in [
            ("PUB a 2\r\nhi\r\n", message(None, b"", b"hi")),
            ("pub\ta  r 0\r\n\r\n", message(Some(b"r"), b"", b"")),
            ("HPUB a 1 3\r\nh\r\n\r\n", message(None, b"h", b"\r\n")),
            ("HPUB a r 1 1\r\nh\r\n", message(Some(b"r"), b"h", b"")),
            ("SUB a.* 1\r\n", Op::Sub { subject: b"a.*", group: None, sid: b"1" }),
            ("SUB a g x\n", Op::Sub { subject: b"a", group: Some(b"g"), sid: b"x" }),
            ("UNSUB 1 \r\n", Op::Unsub { sid: b"1", max: None }),
            ("UNSUB 1 5\r\n", Op::Unsub { sid: b"1", max: Some(5) }),
            ("CONNECT{ }\r\n", Op::Connect(b"{ }\r")),
            ("Ping\r\n", Op::Ping),
            ("PONG\r\n", Op::Pong),
        ] {
            let followed = format!("{text}PING");
            assert_eq!(parse(followed.as_bytes(), 3), Ok(Parsed::Whole(op, text.len())));
            for part in (0..text.len()).map(|len| &text.as_bytes()[..len]) {
                let Ok(Parsed::Partial(need)) = parse(part, 3) else { panic!("{part:?}") };
                assert!(need == 0 || need == text.len());
            }
        }
    }

    #[test]
    fn each_fault_has_the_error_that_clients_know() {
        for (text, error) in [
            ("POST / HTTP/1.1\r\n", Error::UnknownOperation),
            ("\r\n", Error::UnknownOperation),
            (&"x".repeat(LINE_BYTES), Error::LongLine),
            ("PUB a 4\r\n", Error::LargePayload),
            ("PUB a 99999999999999999999\r\n", Error::Malformed),
            ("PUB a -1\r\n", Error::Malformed),
            ("PUB a\r\n", Error::Malformed),
            ("PUB a b c 1\r\n", Error::Malformed),
            ("PUB a 1\r\nxy\r\n", Error::Malformed),
            ("HPUB a 2 1\r\nx\r\n", Error::Malformed),
            ("SUB a\r\n", Error::Malformed),
            (&format!("SUB a {}\r\n", "1".repeat(SID_BYTES + 1)), Error::Malformed),
            ("UNSUB 1 x\r\n", Error::Malformed),
        ] {
            assert_eq!(parse(text.as_bytes(), 3), Err(error), "{text:.30?}");
        }
    }
}
